"""Terrain at many levels, against a magenta sky."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from panda3d import core

import streamer
from streamer.engines.panda3d import Shaders, split_depth, terrain_decoder
from streamer.tools.island import landscape, models
from tests.engines.studio import BACKGROUND, is_colour
from tests.engines.test_lamplighter import LOOK, OFFSCREEN
from tests.worlds import write_files

SIDE = 8


def crags(x, z):
    """Steep, and rough at every scale."""
    waves = [(0.61**n * 150, 0.004 * 1.9**n, 2.4 * n) for n in range(9)]
    return sum(high * np.sin(fast * (x * np.cos(turn) + z * np.sin(turn)) + turn) for high, fast, turn in waves)


def by_height(x, y, z, slope):
    return np.stack([0.2 + 0 * y, 0.6 + 0.3 * np.sin(y / 20), (slope / 4).clip(0, 0.3)], axis=-1)


def loaded(decode, border, level, cx, cz):
    at = np.arange(-border, SIDE + border)
    padded = crags((cx * SIDE + at) << level, (cz * SIDE + at[:, None]) << level).astype("f4")
    key, size, inner = streamer.ChunkKey("height", cx, cz, level), SIDE << level, slice(border, border + SIDE)
    chunk = streamer.Chunk(key, (cx * size, cz * size), size, padded[inner, inner], padded, np.ones((2, 2), bool))
    return streamer.ChunkLoaded(key, chunk, decode(chunk))


def quarters(level, cx, cz):
    return [(level - 1, 2 * cx + dx, 2 * cz + dz) for dz in (0, 1) for dx in (0, 1)]


class Quadtree:
    """Splits and merges as it is told, so that neighbours can differ by more than any window would let them."""

    def __init__(self, stage, decode, border, level):
        self.stage, self.decode, self.border, self.shown, self.cached = stage, decode, border, {}, {}
        self.swap([], [(level, cx, cz) for cx in (-1, 0) for cz in (-1, 0)])

    def swap(self, old, new):
        for event in map(self.shown.pop, old):
            self.stage.handle(streamer.ChunkUnloaded(event.key, event.chunk, event.value, replaced=True))
        for cell in new:
            self.shown[cell] = self.cached[cell] = self.cached.get(cell) or loaded(self.decode, self.border, *cell)
            self.stage.handle(self.shown[cell])

    def covering(self, x, z):
        return next(cell for cell in self.shown if cell[1:] == (x // SIDE >> cell[0], z // SIDE >> cell[0]))

    def shuffle(self, rng, changes):
        for _ in range(changes):
            level, cx, cz = cell = self.covering(*rng.normal(0, 60, 2).clip(-500, 500).astype(int).tolist())
            parent = level + 1, cx >> 1, cz >> 1
            if rng.random() < 0.3 and all(each in self.shown for each in quarters(*parent)):
                self.swap(quarters(*parent), [parent])
            elif level:
                self.swap([cell], quarters(*cell))

    def rims(self):
        """A row for each whole metre along each tile's edges: x, z, height, normal and colour."""
        found = []
        for (level, _, _), event in self.shown.items():
            data = event.value.node().get_geom(0).get_vertex_data().get_array(0).get_handle().get_data()
            words = np.frombuffer(data, "f4").reshape(-1, 7)[: (SIDE + 1) ** 2].reshape(SIDE + 1, SIDE + 1, 7)
            numbers = np.concatenate([words[..., :6], words.view("u1")[..., 24:] / 255], axis=-1)
            shares = (1 - np.abs(np.arange((SIDE << level) + 1)[:, None] / 2**level - np.arange(SIDE + 1))).clip(0)
            found += [shares @ edge for edge in (numbers[0], numbers[-1], numbers[:, 0], numbers[:, -1])]
        return np.concatenate(found)


@pytest.mark.parametrize("border", [0, 1, 2])
def test_tiles_of_any_levels_agree_on_height_light_and_colour_along_their_edges(studio, border):
    tree, rng = Quadtree(studio.stage, terrain_decoder(by_height), border, 6), np.random.default_rng(border)
    for changes in (8, 30, 60):
        tree.shuffle(rng, changes)
        rows = (rims := tree.rims())[np.abs(rims[:, :2]).max(axis=1) < 512]
        _, firsts, places = np.unique(rows[:, 0] + 1j * rows[:, 1], return_index=True, return_inverse=True)
        assert len(rows) >= 2 * len(firsts) and np.abs(rows - rows[firsts[places]]).max() < 0.005
    assert len({cell[0] for cell in tree.shown}) > 4


def look(studio, x, z, y, heading, pitch=0, far_m=100_000):
    lens = core.PerspectiveLens()
    lens.set_fov(90, 90)
    lens.set_near_far(0.1, far_m)
    studio.camera.node().set_lens(lens)
    studio.camera.set_pos_hpr((x, z, y), (heading, pitch, 0))
    return studio.picture()


def sky_below_the_skyline(picture):
    """Looking level, ground never overhangs, so in each column all sky is above all ground. Rows run upwards."""
    is_sky = is_colour(picture, BACKGROUND)
    return int((is_sky & np.logical_or.accumulate(~is_sky[::-1])[::-1]).sum())


@pytest.mark.parametrize("border", [0, 1, 2])
def test_no_sky_shows_between_tiles_of_any_levels(card, border):
    shaders = Shaders(card.buffer)
    shaders.follow(4 * SIDE)
    tree = Quadtree(card.stage, terrain_decoder(by_height, shaders=shaders), border, 8)
    tree.shuffle(np.random.default_rng(border), 120)
    for heading in range(0, 360, 90):
        picture = look(card, 3, 5, 400, heading)
        assert sky_below_the_skyline(picture) == 0 and not is_colour(picture[0], BACKGROUND).any()
    assert not is_colour(look(card, 3, 5, 400, 0, -90), BACKGROUND).any()


def test_no_sky_shows_where_fine_ground_lies_behind_far_coarser_ground_that_is_blending(card):
    shaders, rng = Shaders(card.buffer), np.random.default_rng(3)
    shaders.follow(4 * SIDE, 20)
    Quadtree(card.stage, terrain_decoder(by_height, shaders=shaders), 0, 8).shuffle(rng, 60)
    card.camera.node().set_lens(lens := core.PerspectiveLens())
    lens.set_fov(25, 25)
    for reach in (400, 1800) * 15:
        card.camera.set_pos(*rng.uniform(-reach, reach, 2), 400)
        card.camera.look_at(0, 0, 0)
        assert sky_below_the_skyline(card.picture()) == 0


@pytest.mark.parametrize(("border", "share"), [(1, 0.5), (2, 0.15), (3, 0.01)])
def test_with_shaders_a_split_at_its_distance_hardly_changes_the_picture(card, border, share):
    """A narrow border hides some of the parent's normals on a tile's rim, and these tiles are nearly half rim."""
    sun = core.DirectionalLight("sun")
    sun.direction = (0.4, 0.1, -1)
    card.scene.set_light(card.root.attach_new_node(sun))
    shaders = Shaders(card.buffer)
    tree, cell = Quadtree(card.stage, terrain_decoder(by_height, shaders=shaders), border, 4), (4, 0, 0)

    def pixels_changed_by_a_split():
        """The chunk is 128 m wide, and splits 512 m from the eye."""
        card.camera.node().set_lens(lens := core.PerspectiveLens())
        lens.set_fov(16, 16)
        card.camera.set_pos(64, -400, 320)
        card.camera.look_at(64, 64, crags(64, 64))
        before = card.picture()
        tree.swap([cell], quarters(*cell))
        after = card.picture()
        tree.swap(quarters(*cell), [cell])
        return int((~is_colour(after, before)).sum())

    popping = pixels_changed_by_a_split()
    shaders.follow(64, height=320)
    assert popping > 1000 and pixels_changed_by_a_split() < popping * share


@pytest.mark.parametrize(("border", "is_shaded"), [(0, False), (1, True), (2, True)])
def test_no_sky_shows_below_the_skyline_in_flight_or_just_after_a_teleport(card, tmp_path, border, is_shaded):
    def generate(region, step=1):
        x, z = region.sx + step * np.arange(region.width), region.sz + step * np.arange(region.depth)
        return crags(x, z[:, None])

    channel, shaders = streamer.Raster("height", "f4", border=border, chunk_blocks=2), Shaders(card.buffer)
    streamer.create(tmp_path / "w", [channel]).close()
    decoders = {"height": terrain_decoder(by_height, shaders=shaders if is_shaded else None)}
    with streamer.open(
        tmp_path / "w", chunk_decoders=decoders, generators={"height": generate}, worker="thread"
    ) as world:
        view = world.add_window(streamer.Circle(0, 0, 3000), detail=32)
        shaders.follow(view.detail, 20)
        look(card, 0, 0, 0, 0)
        split_depth(card.camera)
        for x in (0, 9, 18, 900, 909, -2500):
            view.move_to(x, 3, height=20)
            for _ in range(10):  # So that the ground is caught at every stage of getting finer.
                for event in world.poll(budget_ms=1):
                    card.stage.handle(event)
            while not view.covered:
                for event in world.poll():
                    card.stage.handle(event)
            picture = look(card, x, 3, 390, x * 7, far_m=2000)
            assert sky_below_the_skyline(picture) == 0 and not is_colour(picture[0], BACKGROUND).any()


def test_a_coarse_chunk_draws_an_island_that_fills_none_of_its_cells(studio, tmp_path):
    with streamer.create(tmp_path / "w", [streamer.Raster("height", "f4", border=2, fill=-500)]) as editor:
        editor.write_samples("height", 5200, 20, np.full((100, 100), 3))
    with streamer.open(tmp_path / "w", chunk_decoders={"height": terrain_decoder()}, worker="thread") as world:
        world.add_window(streamer.Circle(0, 0, 9000), detail=128)
        for event in world.poll_until_settled(30):
            studio.stage.handle(event)
    low, high = studio.scene.get_tight_bounds()
    assert event.key.level == 5 and (low.x, high.x, high.z) == (5216, 5280, 3) and low.z > -100


def test_split_depth_tells_near_things_apart_and_far_things_too(card):
    """Each pair is a green card just in front of a red one. The lens changes after the call."""
    card.camera.node().set_lens(lens := core.PerspectiveLens())
    for column, (distance, gap) in enumerate([(0.2, 0.001), (99, 0.1), (101, 0.1), (50_000, 20)]):
        for colour, away in (((1, 0, 0, 1), distance + gap), ((0, 1, 0, 1), distance)):
            (maker := core.CardMaker("card")).set_frame(column / 2 - 1, column / 2 - 0.5, -1, 1)
            path = card.scene.attach_new_node(maker.generate())
            path.set_pos_hpr_scale((0, away, 0), (0, 0, 0), away)
            path.set_color(colour)
            path.set_bin("fixed", -int(away * 1000))

    def green_share():
        lens.set_fov(90, 90)
        lens.set_near_far(0.1, 100_000)
        return is_colour(card.picture(), (0, 255, 0)).mean()

    assert green_share() < 0.8
    lens.set_fov(10, 10)
    lens.set_near_far(1, 10)
    split_depth(card.camera)
    assert green_share() == 1 and (lens.near, lens.far) == pytest.approx((0.1, 100_000))


def test_the_manuals_horizon_runs(tmp_path):
    channels = [streamer.Raster("height", "f4", samples=1, border=2), streamer.Records("plants", landscape.PLANT)]
    with streamer.create(tmp_path / "demo-world", channels, block_size=64) as editor:
        editor.write_samples("height", -32, -32, np.ones((64, 64)))
        editor.add_records("plants", [0], [300], np.array([(0, 1, 300, 1, 1)], landscape.PLANT))
    write_files(tmp_path / "demo-world", {f"models/{name}.glb": data for name, data in models.catalogue().items()})
    page = (Path(__file__).parents[2] / "docs/panda3d.md").read_text("utf-8")
    (program,) = re.findall(r"```python\n(from direct.*?)```", page, re.DOTALL)
    command = [sys.executable, "-c", OFFSCREEN + LOOK + program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=80)
    assert done.stdout.endswith("played\n"), done.stderr
