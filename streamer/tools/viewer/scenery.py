"""How the 3-D viewer dresses a world: the colours of its ground, its water and trees, the light and the sky."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from panda3d import core

import streamer
from streamer.engines import panda3d
from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.paints import Paint
from streamer.engines.panda3d.terrain import Colours
from streamer.model.grid import Array
from streamer.tools.island import landscape, models, relief
from streamer.tools.viewer import imagery
from streamer.tools.viewer.outlook import Outlook
from streamer.tools.viewer.survey import Site

HAZE = (0.72, 0.82, 0.94)
_ZENITH, _SEA, _ROCK, _MARKER = (0.16, 0.4, 0.82), (0.08, 0.44, 0.62, 0.62), (0.46, 0.42, 0.4), (0.95, 0.5, 0.15)
_WOODS = (0.19, 0.37, 0.19)
_LAND = {0: (0.5, 0.66, 0.3), 0.14: (0.38, 0.57, 0.25), 0.32: (0.42, 0.53, 0.28), 0.43: (0.53, 0.51, 0.4)}
_PEAKS = {0.5: (0.56, 0.54, 0.52), 0.53: (0.97, 0.98, 1)}
_SHORE_M = {-22: (0.02, 0.17, 0.36), -5: (0.26, 0.7, 0.68), 0: (0.88, 0.84, 0.64), 1.5: (0.9, 0.83, 0.6)}
_SNOWY_RELIEF_M = 150
_TINTS = ((1, 1, 1, 1), (0.74, 0.86, 0.9, 1), (1.22, 1.04, 0.8, 1))

Decoder = Callable[[streamer.Chunk], object]


def chunk_decoders(opened: streamer.Map, site: Site, shaders: panda3d.Shaders) -> dict[str, Decoder]:
    def is_like_ground(name: str) -> bool:
        """So that the ground's decoder can read it."""
        channels = opened.channels
        return site.ground is not None and channels[name].chunk_blocks == channels[site.ground].chunk_blocks

    decoders: dict[str, Decoder] = {}
    paint: Paint | None = None
    if site.imagery and is_like_ground(site.imagery.name):
        paint = imagery.paint_for(opened, site.imagery, *site.target[:2])
    elif site.forests and landscape.WOODS in opened.channels and is_like_ground(landscape.WOODS):
        paint = panda3d.Cover(landscape.WOODS, {1: _WOODS})
    if site.ground:
        decoders[site.ground] = _surface(_ground_colours(site), site.squash, shaders, paint)
    if site.water:
        decoders[site.water] = _surface(_SEA, site.squash, shaders, None)
    for name in site.forests:
        decoders[name] = panda3d.forest_decoder(_trees(), shaders=shaders, fields=_varied)
    return decoders


def light(root: core.NodePath, outlook: Outlook, heading: float) -> None:
    """The sun stands to one side of the first view, where it shows the most relief."""
    sky, sun = core.AmbientLight("sky"), core.DirectionalLight("sun")
    sky.color, sun.color = (0.38, 0.44, 0.58, 1), (1, 0.87, 0.62, 1)
    root.set_light(root.attach_new_node(sky))
    root.set_light(sun_path := root.attach_new_node(sun))
    sun_path.set_hpr(heading - 70, -34, 0)
    haze, far_m = core.Fog("haze"), outlook.distance_m
    haze.set_color(*HAZE)
    if outlook.detail_m:
        haze.set_exp_density((2 if outlook.is_whole else 3.5) / far_m)
    else:
        haze.set_linear_range(0.45 * far_m, 0.86 * far_m)  # Fog goes by depth, which is least at the picture's sides.
    root.set_fog(haze)


def suit_software_renderer(root: core.NodePath) -> None:
    """Without a material, it applies a vertex's colour twice."""
    white = core.Material("white")
    white.ambient = white.diffuse = (1, 1, 1, 1)
    root.set_material(white)


def sky() -> core.NodePath:
    """A dome to keep around the camera, behind everything."""
    rises = np.radians([-90, *(90 * np.linspace(0, 1, 70) ** 2)])
    rise, turn = np.meshgrid(rises, np.linspace(0, 2 * np.pi, 481), indexing="ij")
    vertices = np.zeros(rise.shape, meshes.VERTEX)
    vertices["position"] = np.stack([np.cos(rise) * np.sin(turn), np.cos(rise) * np.cos(turn), np.sin(rise)], axis=-1)
    blue = 1 - np.exp(-3.5 * rise.clip(0)[..., None])
    clear = np.add((*HAZE, 1), np.subtract((*_ZENITH, 1), (*HAZE, 1)) * blue)
    vertices["colour"] = (clear + (1 - clear) * _clouds(vertices["position"])[..., None]) * 255 + 0.5
    row = rise.shape[1]
    corners = np.arange(rise.size).reshape(rise.shape)[:-1, :-1, None] + [0, 1, row + 1, 0, row + 1, row]
    dome = meshes.mesh("sky", vertices, corners)
    dome.set_two_sided(True)
    dome.set_bin("background", 0)
    dome.set_depth_write(False)
    return dome


def _clouds(ways: Array) -> Array:
    """How much of the sky they hide in each direction. They are a level sheet, which thins towards the horizon."""
    sheet, up = relief.fractal(np.random.default_rng(5), 1024, 30, 4), ways[..., 2].clip(0)
    x, z = (np.moveaxis(ways[..., :2], -1, 0) / (up + 0.1) * 50 + 512).astype(int)
    shares: Array = ((sheet[z, x] - 0.12) * 1.0).clip(0, 0.85) * (up * 9 - 0.3).clip(0, 1)
    return shares


def floor(site: Site) -> core.NodePath:
    """A grid, so that a world with no terrain still has a down and a scale."""
    step = 10.0 ** np.floor(np.log10(np.linalg.norm(np.subtract(site.eye, site.target)) / 3))
    lines, reach = core.LineSegs("floor"), 60
    lines.set_color(0.62, 0.72, 0.84)
    for across in range(-reach, reach + 1):
        for ends in (((across, -reach), (across, reach)), ((-reach, across), (reach, across))):
            lines.move_to(*ends[0], 0)
            lines.draw_to(*ends[1], 0)
    grid = core.NodePath(lines.create())
    grid.set_light_off()
    grid.set_scale(step)
    grid.set_pos(site.target[0] // step * step, site.target[1] // step * step, site.heights[0] - step / 100)
    return grid


def marker() -> core.NodePath:
    """Stands for a node that has nothing to draw."""
    return meshes.mesh("marker", _vertices([models.Part(_MARKER, (0, 0, 0), 1.5, (0, 0), (0.5, 0.5))]))


def _surface(colours: Colours | ArrayLike, squash: float, shaders: panda3d.Shaders, paint: Paint | None) -> Decoder:
    decode = panda3d.terrain_decoder(colours, written_only=True, shaders=shaders, paint=paint)
    return decode if squash == 1 else lambda chunk: decode(replace(chunk, padded=chunk.padded * squash))


def _ground_colours(site: Site) -> Colours:
    low, high = site.heights
    relief_m = max(high - low, _SNOWY_RELIEF_M)
    stops: dict[float, tuple[float, ...]] = {share * relief_m: colour for share, colour in (_LAND | _PEAKS).items()}
    if site.water:
        stops = _SHORE_M | {max(metres, 3): colour for metres, colour in stops.items()}
    heights, bands = list(stops), np.transpose(list(stops.values()))

    def colours(x: Array, y: Array, z: Array, slope: Array) -> Array:
        patches = np.sin(x / 23 + 2 * np.sin(z / 31)) * np.sin(z / 19 + 2 * np.sin(x / 37))
        above = (y - low) * (1 + 0.06 * patches)
        light, bare = 1 + 0.04 * patches, ((slope - 0.75 - 0.5 * (above > 0.52 * relief_m)) / 0.45).clip(0, 0.9)
        soils = (np.interp(above, heights, band) * light for band in bands)
        return np.stack([soil + (rock - soil) * bare for soil, rock in zip(soils, _ROCK, strict=True)], axis=-1)

    return colours


def _trees() -> list[core.NodePath]:
    """Each of the demo's kinds in each tint."""
    trees = []
    for kind in landscape.PLANT_KINDS:
        for tint in _TINTS:
            trees.append(meshes.mesh(kind, _vertices(models.shapes()[kind])))
            trees[-1].set_color_scale(tint)
    return trees


def _varied(chunk: streamer.Chunk) -> Mapping[str, ArrayLike]:
    chance = (chunk.data["x"].astype(float) * 91 + chunk.data["z"] * 33.0) % 1
    tints = (chance**2 * len(_TINTS)).astype(int)
    return {"kind": chunk.data["kind"].astype(int) * len(_TINTS) + tints, "heading": chance * 3600}


def _vertices(parts: list[models.Part]) -> Array:
    pieces = []
    for part in parts:
        positions, normals = part.facets()
        piece = np.empty(len(positions), meshes.VERTEX)
        piece["position"], piece["normal"] = (each[:, [0, 2, 1]] * (-1, 1, 1) for each in (positions, normals))
        piece["colour"] = np.multiply((*part.colour, 1), 255)
        pieces.append(piece)
    return np.concatenate(pieces)
