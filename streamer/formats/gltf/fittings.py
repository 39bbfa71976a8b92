"""The cameras and lights that a glTF node carries."""

import math

from streamer.formats.gltf import baked, schema
from streamer.formats.gltf.document import Document, item, name_of

_FAR_M = 1e9  # For a lens that has no end.
_LEAST = 1e-6


def of_node(document: Document, node: schema.Node, pbr: bool) -> tuple[baked.Camera | baked.Light, ...]:
    light = node.extensions.lighting.light
    if light is not None and not pbr:  # In physical units, it would burn everything white.
        document.warn("the lights of KHR_lights_punctual shine only with pbr=True")
    found = (
        None if node.camera is None else _camera(document, node.camera),
        _light(document, light) if pbr and light is not None else None,
    )
    return tuple(each for each in found if each is not None)


def _camera(document: Document, index: int) -> baked.Camera | None:
    given = item(document.root.cameras, index, "camera")
    lens = given.perspective or given.orthographic or schema.Lens()
    is_orthographic, far = given.perspective is None, min(lens.zfar or _FAR_M, _FAR_M)
    if is_orthographic:
        height, aspect_ratio = 2 * abs(lens.ymag), abs(lens.xmag / (lens.ymag or 1))
        is_sound = _LEAST < height < _FAR_M and lens.znear >= 0
    else:
        height, aspect_ratio = math.degrees(lens.yfov), lens.aspect_ratio or 1
        is_sound = _LEAST < height < 180 and lens.znear > _LEAST
    if not (is_sound and lens.znear < far and _LEAST < aspect_ratio < 1 / _LEAST):
        document.warn(f"camera {index} has no lens that can be used, and is left out")
        return None
    stated = aspect_ratio if is_orthographic or lens.aspect_ratio else None
    return baked.Camera(name_of(given, f"cam{index}"), lens.znear, far, is_orthographic, height, stated)


def _light(document: Document, index: int) -> baked.Light | None:
    given = item(document.root.extensions.lighting.lights, index, "light")
    match given.type:
        case "point" | "directional" | "spot" as kind:
            colour = tuple(max(each * given.intensity, 0) for each in given.color)
            outer = min(max(given.spot.outer_cone_angle, 0.001), math.pi / 2 - 0.001)
            range_m = given.range if given.range and 0 < given.range < _FAR_M else math.inf
            cone = given.spot.inner_cone_angle, outer
            return baked.Light(name_of(given, f"light{index}"), kind, colour, range_m, cone)
    document.warn(f'light {index} is of the type "{given.type}", which is not one of glTF\'s, and is left out')
    return None
