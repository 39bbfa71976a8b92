"""How the 3-D viewer dresses a world: the colours of its ground, its water and trees, the light and the sky."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from panda3d import core

import streamer
from streamer.engines import panda3d
from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.terrain import Colours
from streamer.model.grid import Array
from streamer.tools.island import landscape, models
from streamer.tools.viewer.imagery import Drape
from streamer.tools.viewer.survey import Site

HAZE = (0.78, 0.87, 0.95)
_ZENITH, _SEA, _ROCK, _MARKER = (0.25, 0.5, 0.88), (0.1, 0.46, 0.66, 0.62), (0.53, 0.49, 0.45), (0.95, 0.5, 0.15)
_LAND = {0: (0.5, 0.65, 0.33), 0.2: (0.36, 0.56, 0.25), 0.5: (0.42, 0.52, 0.28), 0.66: (0.56, 0.52, 0.42)}
_PEAKS = {0.76: (0.62, 0.6, 0.58), 0.84: (0.96, 0.97, 1)}
_SHORE = {-0.12: (0.02, 0.16, 0.36), -0.03: (0.3, 0.72, 0.7), 0: (0.88, 0.84, 0.64), 0.012: (0.9, 0.83, 0.6)}
_SNOWY_RELIEF_M = 100


def chunk_decoders(site: Site, drape: Drape | None) -> dict[str, Callable[[streamer.Chunk], object]]:
    decoders: dict[str, Callable[[streamer.Chunk], object]] = {}
    if site.ground:
        colours = _ground_colours(site)
        decode = _surface(drape.under(colours) if drape else colours, site.squash)
        decoders[site.ground] = drape.over(decode) if drape else decode
    if site.water:
        decoders[site.water] = _surface(_SEA, site.squash)
    for name in site.forests:
        decoders[name] = partial(_forest, kinds=[_vertices(models.shapes()[kind]) for kind in landscape.PLANT_KINDS])
    return decoders


def light(root: core.NodePath, radius_m: float, heading: float) -> None:
    """The sun stands to one side of the first view, where it shows the most relief."""
    sky, sun = core.AmbientLight("sky"), core.DirectionalLight("sun")
    sky.color, sun.color = (0.46, 0.5, 0.6, 1), (0.82, 0.74, 0.56, 1)
    root.set_light(root.attach_new_node(sky))
    root.set_light(sun_path := root.attach_new_node(sun))
    sun_path.set_hpr(heading - 65, -40, 0)
    haze = core.Fog("haze")
    haze.set_color(*HAZE)
    haze.set_linear_range(0.45 * radius_m, 0.86 * radius_m)  # Fog goes by depth, which is least at the picture's sides.
    root.set_fog(haze)


def suit_software_renderer(root: core.NodePath) -> None:
    """Without a material, it applies a vertex's colour twice."""
    white = core.Material("white")
    white.ambient = white.diffuse = (1, 1, 1, 1)
    root.set_material(white)


def sky() -> core.NodePath:
    """A dome to keep around the camera, behind everything."""
    rise, turn = np.meshgrid(np.radians([-90, 0, 3, 8, 16, 30, 55, 90]), np.linspace(0, 2 * np.pi, 25), indexing="ij")
    vertices = np.zeros(rise.shape, meshes.VERTEX)
    vertices["position"] = np.stack([np.cos(rise) * np.sin(turn), np.cos(rise) * np.cos(turn), np.sin(rise)], axis=-1)
    blue = 1 - np.exp(-3.5 * rise.clip(0)[..., None])
    vertices["colour"] = np.add((*HAZE, 1), np.subtract((*_ZENITH, 1), (*HAZE, 1)) * blue) * 255 + 0.5
    row = rise.shape[1]
    corners = np.arange(rise.size).reshape(rise.shape)[:-1, :-1, None] + [0, 1, row + 1, 0, row + 1, row]
    dome = meshes.mesh("sky", vertices, corners)
    dome.set_two_sided(True)
    dome.set_bin("background", 0)
    dome.set_depth_write(False)
    return dome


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


def _surface(colours: Colours | ArrayLike, squash: float) -> Callable[[streamer.Chunk], panda3d.Model]:
    decode = panda3d.terrain_decoder(colours, written_only=True)
    return decode if squash == 1 else lambda chunk: decode(replace(chunk, padded=chunk.padded * squash))


def _ground_colours(site: Site) -> Colours:
    low, high = site.heights
    relief_m = max(high - low, _SNOWY_RELIEF_M)
    stops = _LAND | _PEAKS
    if site.water:
        stops = _SHORE | {max(share, 0.024): colour for share, colour in stops.items()}
    table = np.stack(
        [np.interp(np.linspace(-1, 1, 2001), list(stops), each) for each in zip(*stops.values(), strict=True)], -1
    )

    def colours(x: Array, y: Array, z: Array, slope: Array) -> Array:
        patches = np.sin(x / 23 + 2 * np.sin(z / 31)) * np.sin(z / 19 + 2 * np.sin(x / 37))
        share = (y - low) / relief_m * (1 + 0.08 * patches)
        soil = table[(share.clip(-1, 1) * 1000 + 1000).astype(int)] * (1 + 0.05 * patches[..., None])
        bare = ((slope - 0.65) / 0.45).clip(0, 0.85)[..., None] * (4.8 - 5 * share).clip(0.2, 1)[..., None]
        blended: Array = soil + (_ROCK - soil) * bare
        return blended

    return colours


def _forest(chunk: streamer.Chunk, kinds: list[Array]) -> panda3d.Model:
    """One mesh for a chunk's trees, since it is the number of meshes that costs."""
    stands = []
    for kind, shape in enumerate(kinds):
        plants = chunk.data[chunk.data["kind"] == kind, None]
        stand = np.tile(shape, (len(plants), 1))
        places = np.stack([plants["x"] - chunk.origin[0], plants["z"] - chunk.origin[1], plants["y"]], axis=-1)
        stand["position"] = stand["position"] * plants["scale"][..., None] + places
        tint = 0.86 + 0.14 * np.sin(plants["x"][..., None] * (91, 57, 57) + plants["z"][..., None] * 33)
        stand["colour"][..., :3] = stand["colour"][..., :3] * tint ** (1.3, 0.7, 1)
        stands.append(stand.ravel())
    path = meshes.mesh("forest", np.concatenate(stands))
    path.set_pos(*chunk.origin, 0)
    return panda3d.Model(path)


def _vertices(parts: list[models.Part]) -> Array:
    pieces = []
    for part in parts:
        positions, normals = part.facets()
        piece = np.empty(len(positions), meshes.VERTEX)
        piece["position"], piece["normal"] = (each[:, [0, 2, 1]] * (-1, 1, 1) for each in (positions, normals))
        piece["colour"] = np.multiply((*part.colour, 1), 255)
        pieces.append(piece)
    return np.concatenate(pieces)
