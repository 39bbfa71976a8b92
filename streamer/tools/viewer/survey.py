"""A first look at a world: what there is to draw, how high it goes, and where to stand to see it."""

import math
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from panda3d import core

import streamer
from streamer.engines import panda3d
from streamer.model.channels import chunk_side
from streamer.model.grid import Array
from streamer.model.transforms import Vector
from streamer.runtime import opening
from streamer.sources.reader import open_reader
from streamer.sources.requests import Listing
from streamer.tools import outline
from streamer.tools.island.landscape import PLANT
from streamer.tools.viewer import imagery

_MOST_CHUNKS_OUT, _MOST_SAMPLES_OUT = 20, 560  # How far the terrain is drawn.
_SCENE_RADIUS_M, _GROUP_M = 512, 64
_PAGES, _PROBES, _BEARINGS = 256, 96, 36


class Site(Struct, frozen=True, kw_only=True):
    """Points are in Panda3D's axes."""

    ground: str | None = None
    water: str | None
    imagery: streamer.Raster | None
    scenes: list[str]
    forests: list[str]
    """Channels of the demo's plants. What other records mean, only their game knows."""
    heights: tuple[float, float]
    """The lowest and highest of the dry land. With no terrain, the first is the floor under the nodes."""
    squash: float = 1
    """What heights are multiplied by, where a heightmap in arbitrary units would be a bed of nails."""
    radius_m: float
    eye: Vector
    target: Vector
    has_models: bool


def survey(settings: opening.Settings, start: tuple[float, float] | None) -> Site:
    """`start` is the place to look at. Without it, it finds one."""
    overview = outline.outline(settings)
    ground = overview.ground if overview.ground and overview.ground.bands == 1 else None
    places = _node_places(settings)
    if start:
        places = places[:, np.hypot(places[0] - start[0], places[1] - start[1]) < _GROUP_M]
    x, z = start or (_busiest(places) if places.size else _most_central(overview.places))
    with opening.start(replace(settings, asset_decoders=panda3d.asset_decoders())) as world:
        channels = world.channels.values()
        scenes = [each.name for each in channels if isinstance(each, streamer.Scene)]
        forests = [each.name for each in channels if isinstance(each, streamer.Records) and each.dtype == PLANT]
        sea = world.channels.get("water")
        water = sea.name if isinstance(sea, streamer.Raster) and sea.bands == 1 and sea != ground else None
        low, high, has_models = _bounds_of_nodes(world, scenes, x, z)
        target, size_m = (low + high) / 2, max(float(np.linalg.norm(high - low)), 0.1)
        site = Site(
            scenes=scenes,
            forests=forests,
            water=water,
            imagery=imagery.channel_in(world),
            heights=(low[2], high[2]),
            radius_m=max(_SCENE_RADIUS_M, 4 * size_m),
            eye=_point(target + np.array([0.45, -0.9, 0.45]) * size_m),
            target=_point(target),
            has_models=has_models,
        )
        if ground is None or (heights := _height_range(world, ground.name, water, overview.places)) is None:
            return site
        chunk_m = world.block_size * ground.chunk_blocks
        radius_m = chunk_m * max(1.5, min(_MOST_CHUNKS_OUT, _MOST_SAMPLES_OUT / chunk_side(ground)))
        across_m = float(np.ptp(overview.places, axis=1).max()) + chunk_m
        back_m = max(size_m * 2, 8) if places.size else min(radius_m * 0.3, across_m * 0.8)
        world.add_window(streamer.Circle(x, z, radius_m), channels=[ground.name])
        _settle(world)
        squash = 1 if places.size else _squash(world, ground, x, z, radius_m)
        underfoot = np.nan_to_num(world.sample(ground.name, x, z), nan=heights[0]) * squash
        target[2] = max(target[2], underfoot) if places.size else underfoot
        eye = _point(_best_eye(lambda x, z: world.sample(ground.name, x, z) * squash, target, back_m, radius_m))
        radius_m = max(radius_m, 2.5 * back_m)
        return replace(
            site,
            ground=ground.name,
            heights=(heights[0] * squash, heights[1] * squash),
            squash=squash,
            radius_m=radius_m,
            eye=eye,
            target=_point(target),
        )


def _node_places(settings: opening.Settings) -> Array:
    with ExitStack() as cleanup:
        reader = open_reader(settings.source, settings.order(), cleanup)
        scenes = [each for each in reader.manifest.channels.values() if isinstance(each, streamer.Scene)]
        pages = [page for scene in scenes for page in outline.listings(reader, scene, _PAGES)]
    boxes = [page.nodes.ground() for page in pages if isinstance(page, Listing) and page.nodes is not None]
    joined = np.concatenate([np.empty((4, 0)), *boxes], axis=1)
    middles: Array = (joined[:2] + joined[2:]) / 2
    return middles


def _busiest(places: Array) -> tuple[float, float]:
    """The middle of a large group of nodes. Of those, the outermost, so that the rest of the world is behind it."""
    some = places[:, :: places.shape[1] // 1000 + 1]
    is_near = np.hypot(*(some[:, :, None] - some[:, None])) < _GROUP_M
    crowds = is_near.sum(axis=1)
    remoteness = np.hypot(*(some - some.mean(axis=1, keepdims=True)))
    chosen = np.where(crowds >= 0.75 * crowds.max(), remoteness, -1).argmax()
    return _most_central(some[:, is_near[chosen]])


def _most_central(places: Array) -> tuple[float, float]:
    """One of the places, since the middle of a ring or of two islands is empty."""
    x, z = places[:, np.hypot(*(places - np.median(places, axis=1, keepdims=True))).argmin()].tolist()
    return x, z


def _bounds_of_nodes(world: streamer.World, scenes: list[str], x: float, z: float) -> tuple[Array, Array, bool]:
    """The box around the nodes near a place, and whether any has a model."""
    root = core.NodePath("survey")
    stage, points, has_models = panda3d.Stage(root), [], False
    world.add_window(streamer.Circle(x, z, _GROUP_M), channels=scenes)
    for event in world.poll_until_settled():
        # Not ancestors from far away, which come with their children.
        if isinstance(event, streamer.NodeLoaded) and math.dist(event.node.position[::2], (x, z)) < 1.5 * _GROUP_M:
            stage.handle(event)
            points.append(event.node.transform("panda3d").position)
            has_models |= isinstance(event.asset, core.NodePath)
    corners = np.array([*(points or [(x, z, 0)]), *map(tuple, root.get_tight_bounds() or ())], float)
    margin = np.array([0, 0, 0] if has_models else [2, 2, 0])
    return corners.min(axis=0) - margin, corners.max(axis=0) + margin, has_models


def _height_range(world: streamer.World, ground: str, water: str | None, places: Array) -> tuple[float, float] | None:
    """From chunks all over the world, so that the colours suit more than the first view."""
    for x, z in np.random.default_rng(0).permutation(places.T)[:_PROBES].tolist():
        world.add_window(streamer.Circle(x, z, 0), channels=[ground, water] if water else [ground])
    found: dict[str | None, list[Array]] = {ground: [np.empty(0)], water: [np.empty(0)]}
    for event in world.poll_until_settled():
        if isinstance(event, streamer.ChunkLoaded):
            blocks = np.arange(side := len(event.chunk.data)) * len(event.chunk.present) // side
            written = event.chunk.data[event.chunk.present[blocks[:, None], blocks]]
            found[event.key.channel].append(written[np.isfinite(written)])
    heights, levels = np.concatenate(found[ground]), np.concatenate(found[water])
    if not heights.size:
        return None
    low, high = np.percentile(heights, [0.5, 100]).tolist()
    return (float(np.percentile(levels, 10)) if levels.size else low), high


def _squash(world: streamer.World, ground: streamer.Raster, x: float, z: float, radius_m: float) -> float:
    xs, zs = np.random.default_rng(0).normal((x, z), radius_m / 4, (2000, 2)).T
    step_m = world.block_size / ground.samples
    slopes = np.abs(world.sample(ground.name, xs + step_m, zs) - world.sample(ground.name, xs, zs)) / step_m
    slopes = slopes[(slopes > 0) & np.isfinite(slopes)]
    usual = float(np.median(slopes)) if slopes.size else 0
    return 1 / math.ceil(usual / 0.25) if usual > 1.5 else 1


def _best_eye(height_at: Callable[[Array, Array], Array], target: Array, back_m: float, radius_m: float) -> Array:
    """Above the lowest ground around the target, with the highest as a backdrop, and with nothing in the way."""
    angles = np.arange(_BEARINGS) * math.tau / _BEARINGS
    outward = np.stack([np.sin(angles), -np.cos(angles)], axis=1)

    def rises(metres: Array) -> Array:
        points = target[:2] + outward[:, None] * metres[:, None]
        above: Array = np.nan_to_num(height_at(points[..., 0], points[..., 1]) - target[2], neginf=0, posinf=0)
        return above

    shares = np.linspace(0.3, 1, 12)
    lifts = np.maximum((rises(shares * back_m) / shares).max(axis=1) + 0.15 * back_m, 0.24 * back_m)
    backdrop = rises(np.linspace(0, -0.5 * radius_m, 12)).mean(axis=1)
    widely = np.mean([np.roll(backdrop, turn) for turn in range(-3, 4)], axis=0)
    best = (widely - lifts).argmax()
    eye: Array = target + np.append(outward[best] * back_m, lifts[best])
    return eye


def _settle(world: streamer.World) -> None:
    for _ in world.poll_until_settled():
        pass


def _point(values: Array) -> Vector:
    x, y, z = values.tolist()
    return x, y, z
