"""Textures and render states. Their names and modes are those that simplepbr and Panda3D's own loaders use."""

from panda3d import core

from streamer.engines.panda3d import gil
from streamer.formats.gltf import baked
from streamer.formats.gltf.materials import Material, Role, Slot, Texture
from streamer.model.grid import Array

_STAGES: dict[Role, tuple[str, int]] = {
    "colour": ("Base Color", core.TextureStage.M_modulate),
    "metal_rough": ("Metal Rough", core.TextureStage.M_selector),
    "normal": ("Normal", core.TextureStage.M_normal),
    "emission": ("Emissive", core.TextureStage.M_emission),
}
_FILTERS = {
    None: core.SamplerState.FT_default,
    9728: core.SamplerState.FT_nearest,
    9729: core.SamplerState.FT_linear,
    9984: core.SamplerState.FT_nearest_mipmap_nearest,
    9985: core.SamplerState.FT_linear_mipmap_nearest,
    9986: core.SamplerState.FT_nearest_mipmap_linear,
    9987: core.SamplerState.FT_linear_mipmap_linear,
}
_WRAPS = {10497: core.SamplerState.WM_repeat, 33071: core.SamplerState.WM_clamp, 33648: core.SamplerState.WM_mirror}


def load_pixels(texture: core.Texture, pixels: Array) -> core.Texture:
    height, width, channels = pixels.shape
    kind = core.Texture.F_rgba if channels == 4 else core.Texture.F_rgb
    texture.setup_2d_texture(width, height, core.Texture.T_unsigned_byte, kind)
    gil.fill(texture, pixels)
    return texture


def column_name(attribute: str) -> str:
    """Panda3D's name for one of glTF's."""
    kind, _, number = attribute.partition("_")
    if kind == "TEXCOORD":
        return f"texcoord.{number}"
    if kind == "COLOR":
        return "color" if number == "0" else f"color.{number}"
    return {"POSITION": "vertex", "NORMAL": "normal", "TANGENT": "tangent"}.get(attribute, attribute)


class States:
    """Those of one model. Its materials share their textures."""

    def __init__(self, pbr: bool) -> None:
        self._pbr = pbr
        self._states: dict[tuple[Material, bool], core.RenderState] = {}
        self._stages: dict[tuple[Role, str], core.TextureStage] = {}
        self._textures: dict[Texture, core.Texture] = {}
        self._images: dict[int, core.Texture] = {}

    @property
    def nbytes(self) -> int:
        return sum(each.estimate_texture_memory() for each in self._textures.values())

    def get(self, material: Material, is_lit: bool) -> core.RenderState:
        if (material, is_lit) not in self._states:
            state = core.RenderState.make_empty()
            for attrib in self._shading(material, is_lit) + self._texturing(material) + _coverage(material):
                state = state.set_attrib(attrib)
            self._states[material, is_lit] = state
        return self._states[material, is_lit]

    def _shading(self, material: Material, is_lit: bool) -> list[core.RenderAttrib]:
        if not is_lit:
            unlit = [core.ColorAttrib.make_vertex(), core.LightAttrib.make_all_off()]
            return [*unlit, core.ShaderAttrib.make_off()] if self._pbr else unlit
        if not self._pbr:  # A `Material` would hide the vertices' colours.
            return [core.ColorAttrib.make_vertex()]
        made = core.Material(material.name)
        made.base_color, made.emission = material.colour, (*material.emission, 0)
        made.metallic, made.roughness = material.metallic, material.roughness
        made.refractive_index, made.twoside = material.refractive_index, material.is_two_sided
        return [core.MaterialAttrib.make(made)]

    def _texturing(self, material: Material) -> list[core.RenderAttrib]:
        textures, matrices = core.TextureAttrib.make(), core.TexMatrixAttrib.make()
        for role, slot in material.slots.items():
            textures = textures.add_on_stage(stage := self._stage(role, slot), self._texture(slot.texture))
            if slot.uv_matrix is not None:
                matrix = core.LMatrix3(*baked.flat(baked.FLIP_V @ slot.uv_matrix @ baked.FLIP_V))
                matrices = matrices.add_stage(stage, core.TransformState.make_mat3(matrix))
        return [textures] if matrices.is_empty() else [textures, matrices]

    def _stage(self, role: Role, slot: Slot) -> core.TextureStage:
        if (role, slot.uv_name) not in self._stages:
            name, mode = _STAGES[role]
            stage = self._stages[role, slot.uv_name] = core.TextureStage(name)
            stage.set_mode(mode)
            stage.set_texcoord_name(core.InternalName.make(column_name(slot.uv_name)))
        return self._stages[role, slot.uv_name]

    def _texture(self, given: Texture) -> core.Texture:
        if given not in self._textures:
            if id(given.pixels) not in self._images:
                self._images[id(given.pixels)] = load_pixels(core.Texture(), given.pixels)
            texture = self._textures[given] = self._images[id(given.pixels)].make_copy()  # It shares the pixels.
            texture.set_name(given.name)
            if self._pbr and given.is_srgb:
                texture.set_format(core.Texture.F_srgb_alpha if given.pixels.shape[2] == 4 else core.Texture.F_srgb)
            sampler = given.sampler
            texture.magfilter, texture.minfilter = _FILTERS[sampler.mag_filter], _FILTERS[sampler.min_filter]
            texture.wrap_u, texture.wrap_v = _WRAPS[sampler.wrap_s], _WRAPS[sampler.wrap_t]
        return self._textures[given]


def _coverage(material: Material) -> list[core.RenderAttrib]:
    attribs = [core.CullFaceAttrib.make(core.CullFaceAttrib.M_cull_none)] if material.is_two_sided else []
    if material.alpha_mode == "MASK":
        attribs.append(core.AlphaTestAttrib.make(core.AlphaTestAttrib.M_greater_equal, material.alpha_cutoff))
    elif material.alpha_mode == "BLEND":
        attribs.append(core.TransparencyAttrib.make(core.TransparencyAttrib.M_alpha))
    return attribs
