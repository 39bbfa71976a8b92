"""glTF's kinds of material, brought to the metallic-roughness one, and their textures decoded."""

import math
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from streamer.formats import images
from streamer.formats.gltf import schema
from streamer.formats.gltf.document import Document, item, name_of
from streamer.model.grid import Array

Role: TypeAlias = Literal["colour", "metal_rough", "normal", "emission"]

_GLOSSY = "KHR_materials_pbrSpecularGlossiness"
_MAG_FILTERS = (None, 9728, 9729)
_MIN_FILTERS = (*_MAG_FILTERS, 9984, 9985, 9986, 9987)
_WRAPS = (schema.REPEAT, 33071, 33648)
_BLACK = 0.04  # Less than any real surface reflects.


class Texture(Struct, frozen=True, eq=False):
    """Materials that use the same one share the object."""

    name: str
    pixels: Array
    """As `images.decode` gives them."""
    is_srgb: bool
    sampler: schema.Sampler


class Slot(Struct, frozen=True):
    texture: Texture
    uv_name: str
    uv_matrix: Array | None
    """3 × 3, for coordinates that count from the image's top left."""


class Material(Struct, frozen=True, eq=False):
    name: str
    colour: tuple[float, ...]
    """Linear RGBA."""
    metallic: float
    roughness: float
    emission: tuple[float, ...]
    refractive_index: float
    slots: dict[Role, Slot]
    alpha_mode: str
    """MASK, BLEND, or anything else for opaque."""
    alpha_cutoff: float
    is_two_sided: bool
    is_unlit: bool


class Materials:
    """Reads each material and image once. Without `pbr`, only colour textures are read."""

    def __init__(self, document: Document, pbr: bool) -> None:
        self._document = document
        self._pbr = pbr
        self._materials: dict[int | None, Material] = {}
        self._textures: dict[tuple[int, schema.Sampler, bool], Texture] = {}
        self._pixels: dict[int, Array] = {}

    def get(self, index: int | None) -> Material:
        if index not in self._materials:
            stored = self._document.root.materials
            given = schema.Material() if index is None else item(stored, index, "material")
            self._materials[index] = self._read(given, name_of(given, f"mat{len(stored) if index is None else index}"))
        return self._materials[index]

    def _read(self, given: schema.Material, name: str) -> Material:
        surface, extensions, warn = self._surface(given), given.extensions, self._document.warn
        is_unlit = extensions.unlit is not None
        emission = tuple(max(each * extensions.emission.emissive_strength, 0) for each in given.emissive_factor[:3])
        wanted: dict[Role, schema.TextureInfo | None] = {"colour": surface.base_color_texture}
        if self._pbr and not is_unlit:
            wanted["metal_rough"] = surface.metallic_roughness_texture
            wanted["normal"], wanted["emission"] = given.normal_texture, given.emissive_texture
            if given.normal_texture and given.normal_texture.scale != 1:
                warn("the scale of a normalTexture is not supported, so it is drawn at full strength")
            if given.occlusion_texture and self._image(given.occlusion_texture) != self._image(wanted["metal_rough"]):
                warn("an occlusionTexture is drawn only if it shares the image of the metallicRoughnessTexture")
        elif any(emission) and not is_unlit:
            warn("emissive materials glow only with pbr=True")
        if given.alpha_mode not in ("OPAQUE", "MASK", "BLEND"):
            warn(f"the alphaMode {given.alpha_mode} is not one of glTF's, so the material is opaque")
        return Material(
            name,
            tuple(map(_share, surface.base_color_factor)),
            _share(surface.metallic_factor),
            _share(surface.roughness_factor),
            emission,
            extensions.refraction.ior,
            {role: slot for role, info in wanted.items() if info and (slot := self._slot(info, role))},
            given.alpha_mode,
            _share(given.alpha_cutoff),
            given.double_sided,
            is_unlit,
        )

    def _surface(self, given: schema.Material) -> schema.MetallicRoughness:
        """An exporter's own conversion of a specular-glossiness material is better than ours, where it made one."""
        own, glossy = given.pbr_metallic_roughness, given.extensions.glossy
        has_colour = own.base_color_texture is not None or own.base_color_factor != (1, 1, 1, 1)
        if glossy is None or (has_colour and _GLOSSY not in self._document.root.extensions_required):
            return own
        roughness = 1 - glossy.glossiness_factor
        if glossy.specular_glossiness_texture is not None:
            roughness = max(roughness, 0.5)  # The factor is only the most that the texture can give.
            if self._pbr:
                self._document.warn(f"the specularGlossinessTexture of {_GLOSSY} is left out")
        elif max(glossy.diffuse_factor[:3]) < _BLACK and max(glossy.specular_factor) > 0.5:  # A metal.
            return schema.MetallicRoughness((*glossy.specular_factor, glossy.diffuse_factor[3]), None, 1, roughness)
        return schema.MetallicRoughness(glossy.diffuse_factor, glossy.diffuse_texture, 0, roughness)

    def _image(self, info: schema.TextureInfo | None) -> int | None:
        if info is None:
            return None
        texture = item(self._document.root.textures, info.index, "texture")
        return texture.source if texture.extensions.webp.source is None else texture.extensions.webp.source

    def _slot(self, info: schema.TextureInfo, role: Role) -> Slot | None:
        document = self._document
        if (image := self._image(info)) is None:
            document.warn(f"texture {info.index} has no PNG, JPEG or WebP image, and is left out")
            return None
        if image not in self._pixels:
            data = document.image(image)
            self._pixels[image] = images.decode(data, f"its image {image}", with_alpha=False, spend=document.spend)
        key = image, self._sampler(document.root.textures[info.index].sampler), role in ("colour", "emission")
        name = name_of(document.root.images[image], f"gltf-embedded-{info.index}")
        texture = self._textures.setdefault(key, Texture(name, self._pixels[image], key[2], key[1]))
        transform = info.extensions.transform
        uv_set = info.tex_coord if transform.tex_coord is None else transform.tex_coord
        return Slot(texture, f"TEXCOORD_{uv_set}", _uv_matrix(transform))

    def _sampler(self, index: int | None) -> schema.Sampler:
        given = schema.Sampler() if index is None else item(self._document.root.samplers, index, "sampler")
        known = schema.Sampler(
            given.mag_filter if given.mag_filter in _MAG_FILTERS else None,
            given.min_filter if given.min_filter in _MIN_FILTERS else None,
            *(wrap if wrap in _WRAPS else schema.REPEAT for wrap in (given.wrap_s, given.wrap_t)),
        )
        if known != given:
            self._document.warn(f"sampler {index} has a filter or a wrap that is not glTF's, so the default is used")
        return known


def _uv_matrix(transform: schema.TextureTransform) -> Array | None:
    (wide, high), cos, sin = transform.scale, math.cos(transform.rotation), math.sin(transform.rotation)
    matrix = np.array([[wide * cos, -wide * sin, 0], [high * sin, high * cos, 0], [*transform.offset, 1]])
    return None if (matrix == np.eye(3)).all() else matrix


def _share(value: float) -> float:
    return min(max(value, 0), 1)
