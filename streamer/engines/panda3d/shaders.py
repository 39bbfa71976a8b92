"""The GLSL that instances trees, blends levels and mixes the ground's textures.

It lights and fogs as Panda3D's fixed pipeline does, so that what it draws matches the rest of a scene.

A chunk of level L joins its parent when that is `detail × 2^L` away. So as a vertex nears that distance it slides onto
the parent's surface, and a tree that the parent lacks shrinks away. When the swap comes, the picture does not change.
"""

from functools import lru_cache
from typing import Any

from panda3d import core

from streamer.errors import InvalidInputError
from streamer.model import checks

_NEVER_M = 1e18
_NEW = "#version 150\n#define texture2D texture\n"
_VERSIONS = {
    True: (_NEW + "#define attribute in\n#define varying out\n", _NEW + "#define varying in\nout vec4 pixel;\n"),
    False: ("#version 120\n", "#version 120\n#define pixel gl_FragColor\n"),
}
_SHARED = """
varying vec4 shade;
varying vec2 uv, map_uv;
varying float depth, blend;
"""
_VERTEX = """
uniform mat4 p3d_ModelViewProjectionMatrix, p3d_ModelViewMatrix;
uniform mat3 p3d_NormalMatrix;
uniform vec4 p3d_ColorScale;
uniform struct { vec4 ambient; } p3d_LightModel;
uniform struct {
    vec4 color, position;
    vec3 attenuation, spotDirection;
    float spotCosCutoff, spotExponent;
} p3d_LightSource[4];
uniform vec2 eye;  // The window's detail and height.
uniform float finest_side;
attribute vec4 p3d_Vertex, p3d_Color;
attribute vec3 p3d_Normal;
attribute vec2 p3d_MultiTexCoord0;

// From 0 to 1: how far a point of a chunk of that side has become its parent's.
float blend_at(vec3 point, float side) {
    vec3 seen = (p3d_ModelViewMatrix * vec4(point, 1)).xyz, up = normalize(p3d_ModelViewMatrix[2].xyz);
    float level = length(seen - up * dot(seen, up)) / length(p3d_ModelViewMatrix[0].xyz);
    float sides = max(eye.x / finest_side, 4.0);
    // Not before the far corner of a chunk that is about to split, nor as late as the swap itself.
    float start = min(0.5 + 1.42 / sides, 0.75);
    return smoothstep(start, 0.98, length(vec2(level, eye.y)) / (sides * side));
}

vec3 light_on(vec3 seen, vec3 normal) {
    vec3 total = p3d_LightModel.ambient.rgb;
    for (int i = 0; i < 4; ++i) {
        vec3 way = p3d_LightSource[i].position.xyz - seen * p3d_LightSource[i].position.w;
        float far = max(length(way), 1e-6), share = max(dot(normal, way / far), 0.0);
        if (p3d_LightSource[i].position.w != 0.0) {
            share /= max(dot(p3d_LightSource[i].attenuation, vec3(1, far, far * far)), 1e-6);
            float aim = dot(normalize(p3d_LightSource[i].spotDirection), -way / far);
            if (p3d_LightSource[i].spotCosCutoff > -1.0)
                share *= aim < p3d_LightSource[i].spotCosCutoff ? 0.0 : pow(aim, p3d_LightSource[i].spotExponent);
        }
        total += p3d_LightSource[i].color.rgb * share;
    }
    return total;
}

void emit(vec3 point, vec3 normal, vec4 colour) {
    vec3 seen = (p3d_ModelViewMatrix * vec4(point, 1)).xyz;
    normal = normalize(p3d_NormalMatrix * normal) * length(normal);  // Half way between two, it is as lit as they are.
    shade = min(colour * p3d_ColorScale * vec4(light_on(seen, normal), 1), 1.0);
    depth = -seen.z;
    gl_Position = p3d_ModelViewProjectionMatrix * vec4(point, 1);
}
"""
_TREE = """
attribute vec4 place, pose;  // (x, y, z, the parent's z) and (cosine, sine, scale, side: negative if it is the last).

void main() {
    blend = blend_at(place.xyz, abs(pose.w));
    mat3 turn = mat3(pose.x, pose.y, 0, -pose.y, pose.x, 0, 0, 0, 1);
    vec3 foot = vec3(place.xy, mix(place.z, place.w, blend));
    uv = map_uv = p3d_MultiTexCoord0;
    emit(foot + turn * p3d_Vertex.xyz * pose.z * (pose.w < 0.0 ? 1.0 - blend : 1.0), turn * p3d_Normal, p3d_Color);
}
"""
_GROUND = """
attribute vec4 parent, parent_colour;  // The first is its height and its normal.
attribute float side;
attribute vec2 map;

void main() {
    blend = blend_at(p3d_Vertex.xyz, side);
    uv = p3d_MultiTexCoord0;
    map_uv = map;
    emit(
        vec3(p3d_Vertex.xy, mix(p3d_Vertex.z, parent.x, blend)),
        mix(p3d_Normal, parent.yzw, blend),
        mix(p3d_Color, parent_colour, blend)
    );
}
"""
_FRAGMENT = """
uniform struct { vec4 color; float density, end, scale; } p3d_Fog;
uniform sampler2D p3d_Texture0, painting, layer0, layer1, layer2, layer3;

vec4 paint() {
    vec2 own = map_uv * vec2(1, 0.5);
    return mix(texture2D(painting, own), texture2D(painting, vec2(own.x, 1.0 - own.y)), blend);
}

void main() {
    pixel = shade * (SURFACE);
    // Panda3D does not tell a shader the fog's mode. A linear fog keeps the default density, which no other would use.
    float clear = p3d_Fog.density == 0.5 ? (p3d_Fog.end - depth) * p3d_Fog.scale : exp(-p3d_Fog.density * depth);
    pixel.rgb = mix(p3d_Fog.color.rgb, pixel.rgb, clamp(clear, 0.0, 1.0));
}
"""
_TEXTURED = "texture2D(p3d_Texture0, uv)"
_LAYERS = ", ".join(f"texture2D(layer{number}, uv)" for number in range(4))
_PROGRAMS = {
    "tree": (_TREE, _TEXTURED),
    "ground": (_GROUND, _TEXTURED),
    "painted": (_GROUND, f"{_TEXTURED} * paint()"),
    "splat": (_GROUND, f"vec4((mat4({_LAYERS}) * paint()).rgb, 1)"),
}


class Shaders:
    """Lets decoders use the graphics card of `window`, such as `base.win`. Make it and call it on the game's thread.

    `supported` is false for the software renderer and for drivers with no GLSL or no instancing. Decoders then do
    without, so a game needs no second path.
    """

    def __init__(self, window: core.GraphicsOutput) -> None:
        if not isinstance(window, core.GraphicsOutput):
            raise InvalidInputError(f"Shaders needs an open window, such as base.win, not {window!r}")
        card = window.get_gsg()
        self.supported: bool = card.supports_glsl and card.supports_geometry_instancing
        self._is_new = (card.driver_shader_version_major, card.driver_shader_version_minor) >= (1, 50)
        self._eye = core.PTA_LVecBase2f.empty_array(1)  # Writing to it changes no render state.
        self.follow(None)

    def follow(self, detail: float | None, height: float = 0.0) -> None:
        """Blend levels for a window that moves with the camera and has this `detail` and `height`. None stops that."""
        detail = _NEVER_M if detail is None else checks.number(detail, "detail", 0, float("inf"))
        self._eye[0] = core.LVecBase2f(min(detail, _NEVER_M), checks.number(height, "height"))

    def _attrib(self, program: str, finest_side: float, **inputs: Any) -> core.ShaderAttrib:
        attrib = core.ShaderAttrib.make(_compiled(program, self._is_new))
        return attrib.set_shader_inputs(eye=self._eye, finest_side=finest_side, **inputs)


def usable(shaders: Shaders | None) -> Shaders | None:
    if shaders is not None and not isinstance(shaders, Shaders):
        raise InvalidInputError(f"shaders must be a Shaders, such as Shaders(base.win), not {shaders!r}")
    return shaders if shaders and shaders.supported else None


@lru_cache
def _compiled(program: str, is_new: bool) -> core.Shader:
    (main, surface), (vertex, fragment) = _PROGRAMS[program], _VERSIONS[is_new]
    fragment += _SHARED + _FRAGMENT.replace("SURFACE", surface)
    return core.Shader.make(core.Shader.SL_GLSL, vertex + _SHARED + _VERTEX + main, fragment)
