"""The parts of a glTF document that we read, with the specification's defaults. All else is passed over."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from streamer.model import limits

Index: TypeAlias = Annotated[int, Meta(ge=0)]
Number: TypeAlias = Annotated[float, Meta(ge=-limits.COORDINATE_M, le=limits.COORDINATE_M)]
Vector3: TypeAlias = tuple[Number, Number, Number]
Vector4: TypeAlias = tuple[Number, Number, Number, Number]
Attributes: TypeAlias = dict[str, Index]

REPEAT = 10497


class _Object(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Named(_Object, frozen=True, kw_only=True):
    name: str | None = None
    extras: Any = None


class Buffer(_Object, frozen=True):
    uri: str | None = None


class BufferView(_Object, frozen=True):
    buffer: Index
    byte_length: Index
    byte_offset: Index = 0
    byte_stride: Annotated[int, Meta(ge=0, le=2**16)] = 0


class SparseValues(_Object, frozen=True):
    buffer_view: Index
    byte_offset: Index = 0


class SparseIndices(_Object, frozen=True):
    buffer_view: Index
    component_type: Literal[5121, 5123, 5125]
    byte_offset: Index = 0


class Sparse(_Object, frozen=True):
    count: Index
    indices: SparseIndices
    values: SparseValues


class Accessor(_Object, frozen=True):
    component_type: int
    count: Index
    type: str
    buffer_view: Index | None = None
    byte_offset: Index = 0
    normalized: bool = False
    sparse: Sparse | None = None


class Primitive(_Object, frozen=True):
    attributes: Attributes
    indices: Index | None = None
    material: Index | None = None
    mode: Literal[0, 1, 2, 3, 4, 5, 6] = 4
    targets: list[Attributes] = field(default_factory=list)
    extensions: dict[str, Any] | None = None


class Mesh(Named, frozen=True):
    primitives: list[Primitive] = field(default_factory=list)
    weights: list[Number] | None = None


class Image(Named, frozen=True):
    uri: str | None = None
    buffer_view: Index | None = None


class Sampler(_Object, frozen=True):
    """OpenGL's numbers."""

    mag_filter: int | None = None
    min_filter: int | None = None
    wrap_s: int = REPEAT
    wrap_t: int = REPEAT


class _Source(_Object, frozen=True):
    source: Index | None = None


class _TextureExtensions(_Object, frozen=True):
    webp: _Source = field(default=_Source(), name="EXT_texture_webp")


class Texture(_Object, frozen=True):
    source: Index | None = None
    sampler: Index | None = None
    extensions: _TextureExtensions = _TextureExtensions()


class TextureTransform(_Object, frozen=True):
    offset: tuple[Number, Number] = (0, 0)
    rotation: Number = 0
    scale: tuple[Number, Number] = (1, 1)
    tex_coord: Index | None = None


class _TextureInfoExtensions(_Object, frozen=True):
    transform: TextureTransform = field(default=TextureTransform(), name="KHR_texture_transform")


class TextureInfo(_Object, frozen=True):
    index: Index
    tex_coord: Index = 0
    scale: Number = 1
    extensions: _TextureInfoExtensions = _TextureInfoExtensions()


class MetallicRoughness(_Object, frozen=True):
    base_color_factor: Vector4 = (1, 1, 1, 1)
    base_color_texture: TextureInfo | None = None
    metallic_factor: Number = 1
    roughness_factor: Number = 1
    metallic_roughness_texture: TextureInfo | None = None


class SpecularGlossiness(_Object, frozen=True):
    diffuse_factor: Vector4 = (1, 1, 1, 1)
    diffuse_texture: TextureInfo | None = None
    specular_factor: Vector3 = (1, 1, 1)
    glossiness_factor: Number = 1
    specular_glossiness_texture: TextureInfo | None = None


class _EmissiveStrength(_Object, frozen=True):
    emissive_strength: Number = 1


class _Ior(_Object, frozen=True):
    ior: Number = 1.5


class _MaterialExtensions(_Object, frozen=True):
    glossy: SpecularGlossiness | None = field(default=None, name="KHR_materials_pbrSpecularGlossiness")
    unlit: _Object | None = field(default=None, name="KHR_materials_unlit")
    emission: _EmissiveStrength = field(default=_EmissiveStrength(), name="KHR_materials_emissive_strength")
    refraction: _Ior = field(default=_Ior(), name="KHR_materials_ior")


class Material(Named, frozen=True):
    pbr_metallic_roughness: MetallicRoughness = MetallicRoughness()
    normal_texture: TextureInfo | None = None
    occlusion_texture: TextureInfo | None = None
    emissive_texture: TextureInfo | None = None
    emissive_factor: Annotated[tuple[Number, ...], Meta(min_length=3, max_length=4)] = (0, 0, 0)
    alpha_mode: str = "OPAQUE"
    alpha_cutoff: Number = 0.5
    double_sided: bool = False
    extensions: _MaterialExtensions = _MaterialExtensions()


class _Instancing(_Object, frozen=True):
    attributes: Attributes = field(default_factory=dict)


class _LightReference(_Object, frozen=True):
    light: Index | None = None


class _Visibility(_Object, frozen=True):
    visible: bool = True


class _NodeExtensions(_Object, frozen=True):
    instancing: _Instancing | None = field(default=None, name="EXT_mesh_gpu_instancing")
    lighting: _LightReference = field(default=_LightReference(), name="KHR_lights_punctual")
    visibility: _Visibility = field(default=_Visibility(), name="KHR_node_visibility")


class Node(Named, frozen=True):
    children: tuple[Index, ...] = ()
    matrix: Annotated[tuple[Number, ...], Meta(min_length=16, max_length=16)] | None = None
    translation: Vector3 = (0, 0, 0)
    rotation: Vector4 = (0, 0, 0, 1)
    scale: Vector3 = (1, 1, 1)
    mesh: Index | None = None
    skin: Index | None = None
    camera: Index | None = None
    weights: list[Number] | None = None
    extensions: _NodeExtensions = _NodeExtensions()


class Scene(Named, frozen=True):
    nodes: tuple[Index, ...] = ()


class Skin(_Object, frozen=True):
    joints: tuple[Index, ...] = ()
    inverse_bind_matrices: Index | None = None


class _Target(_Object, frozen=True):
    path: str
    node: Index | None = None


class Channel(_Object, frozen=True):
    sampler: Index
    target: _Target


class AnimationSampler(_Object, frozen=True):
    input: Index
    output: Index
    interpolation: str = "LINEAR"


class Animation(Named, frozen=True):
    channels: tuple[Channel, ...] = ()
    samplers: tuple[AnimationSampler, ...] = ()


class Lens(_Object, frozen=True):
    """A perspective one has `yfov`, and an orthographic one `xmag` and `ymag`."""

    znear: float = 0
    zfar: float | None = None
    yfov: float = 0
    aspect_ratio: float | None = None
    xmag: float = 0
    ymag: float = 0


class Camera(Named, frozen=True):
    perspective: Lens | None = None
    orthographic: Lens | None = None


class _Spot(_Object, frozen=True):
    inner_cone_angle: Number = 0
    outer_cone_angle: Number = 0.7853981633974483


class Light(Named, frozen=True):
    type: str = ""
    color: Vector3 = (1, 1, 1)
    intensity: Number = 1
    range: float | None = None
    spot: _Spot = _Spot()


class _Lights(_Object, frozen=True):
    lights: tuple[Light, ...] = ()


class _RootExtensions(_Object, frozen=True):
    lighting: _Lights = field(default=_Lights(), name="KHR_lights_punctual")


class _Asset(_Object, frozen=True):
    version: str | float = "2.0"
    min_version: str = "2.0"


class Header(_Object, frozen=True):
    """What says whether the rest can be read."""

    asset: _Asset = _Asset()
    extensions_used: tuple[str, ...] = ()
    extensions_required: tuple[str, ...] = ()


class Root(Header, frozen=True):
    scene: Index = 0
    scenes: tuple[Scene, ...] = ()
    nodes: tuple[Node, ...] = ()
    meshes: tuple[Mesh, ...] = ()
    materials: tuple[Material, ...] = ()
    textures: tuple[Texture, ...] = ()
    images: tuple[Image, ...] = ()
    samplers: tuple[Sampler, ...] = ()
    skins: tuple[Skin, ...] = ()
    animations: tuple[Animation, ...] = ()
    cameras: tuple[Camera, ...] = ()
    accessors: tuple[Accessor, ...] = ()
    buffer_views: tuple[BufferView, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    extensions: _RootExtensions = _RootExtensions()
