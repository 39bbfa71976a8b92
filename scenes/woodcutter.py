"""Walk through an endless forest, 1,000 km from zero. What you fell and dig is still so when you come back.

Run `python scenes/woodcutter.py [FOLDER]`. Arrow keys walk, F fells the nearest tree, a click digs, and Esc quits.
"""

import itertools
import math
import sys
from pathlib import Path

import numpy as np
from direct.gui.OnscreenText import OnscreenText
from direct.showbase.ShowBase import ShowBase
from panda3d import bullet, core

import streamer
from streamer.engines import panda3d

SKY, BLOCK_M, CHUNK_BLOCKS, REACH_M, START = (0.72, 0.82, 0.93), 4, 8, 8, (1_003_200, 0, 2600)
TREE = np.dtype([("x", "<f8"), ("z", "<f8"), ("scale", "<f4"), ("last_level", "u1")])
CHANNELS = [streamer.Raster("height", "f4", border=2), streamer.Records("trees", TREE)]


def height_at(x, z):
    waves = [(900, 2300, 0.3), (420, 1100, 2.1), (110, 370, 4.0), (22, 120, 0.9), (4, 37, 5.2), (0.6, 9, 2.6)]
    x, total = x - 1_000_000, 0
    for height, length, turn in waves:
        u, v = (x * math.cos(turn) + z * math.sin(turn)) / length, (z * math.cos(turn) - x * math.sin(turn)) / length
        total = total + height * (np.sin(u + 0.6 * np.sin(v)) * np.sin(v + 0.6 * np.sin(1.3 * u))) ** 2
    return total


def ground(region, step=1):
    z, x = np.ogrid[: region.depth, : region.width]
    return height_at(region.sx + x * step, region.sz + z * step)


def forest(region, step=1):
    """Each level sows a few trees in each of its chunks. A chunk has its own, and those of the levels above it."""
    blocks = {}
    for level in range(step.bit_length() - 1, 5):
        side = CHUNK_BLOCKS << level
        cx, cz = region.sx // side, region.sz // side
        for u, v, size in np.random.default_rng([level, cx % 2**32, cz % 2**32]).random((7, 3)):
            x, z = (cx + u) * side * BLOCK_M, (cz + v) * side * BLOCK_M
            bx, bz = int(x // BLOCK_M), int(z // BLOCK_M)
            if 0 <= bx - region.sx < region.width and 0 <= bz - region.sz < region.depth:
                blocks.setdefault((bx, bz), []).append((x, z, 0.7 + 0.6 * size, level))
    return {block: np.array(trees, TREE) for block, trees in blocks.items()}


def colours(x, y, z, slope):
    paint = np.array((0.4, 0.56, 0.26))
    rock, snow, earth = (slope - 0.5) * 4, (y - 800) / 150, (height_at(x, z) - y - 0.05) * 5
    for share, colour in (rock, (0.5, 0.48, 0.46)), (snow, (0.95, 0.96, 1)), (earth, (0.45, 0.33, 0.2)):
        paint = paint + share.clip(0, 1)[..., None] * (colour - paint)
    return paint


def pine():
    data = core.GeomVertexData("pine", core.GeomVertexFormat.get_v3n3c4(), core.Geom.UH_static)
    vertex, normal, colour = (core.GeomVertexWriter(data, name) for name in ("vertex", "normal", "color"))
    bark, needles = (0.35, 0.24, 0.15, 1), (0.13, 0.34, 0.18, 1)
    cones = [(0.3, -1, 6, bark), (2, 2.2, 6.5, needles), (1.4, 4.6, 9, needles)]
    for (radius, low, high, paint), side in itertools.product(cones, range(6)):
        for turn, out, up in (side, radius, low), (side + 1, radius, low), (side + 0.5, 0, high):
            x, y = math.cos(turn * math.tau / 6), math.sin(turn * math.tau / 6)
            vertex.add_data3(x * out, y * out, up)
            normal.add_data3(0.8 * x, 0.8 * y, 0.6)
            colour.add_data4(paint)
    (triangles := core.GeomTriangles(core.Geom.UH_static)).add_next_vertices(data.get_num_rows())
    (geom := core.Geom(data)).add_primitive(triangles)
    (node := core.GeomNode("pine")).add_geom(geom, core.RenderState.make(core.ColorAttrib.make_vertex()))
    return core.NodePath(node)


class Game(ShowBase):
    def __init__(self, folder, horizon_m=12_000, detail=128):
        super().__init__()
        if not (folder / "world").exists():
            streamer.create(folder / "world", CHANNELS, block_size=BLOCK_M).close()
        (shaders := panda3d.Shaders(self.win)).follow(detail)
        decoders = {"height": panda3d.terrain_decoder(colours, shaders=shaders)}
        decoders["trees"] = panda3d.forest_decoder([pine()], shaders=shaders, ground="height")
        generators = {"height": ground, "trees": forest}
        self.world = streamer.open(
            folder / "world", save=folder / "save", generators=generators, chunk_decoders=decoders
        )
        self.stage, self.physics = panda3d.Stage(self.render, floating_origin=True), bullet.BulletWorld()
        self.physics.set_gravity((0, 0, -9.81))
        self.colliders = panda3d.Colliders(self.stage, self.world, self.physics)
        x, y, z = self.world.changes.get("place", START)
        self.view = self.world.add_window(streamer.Circle(x, z, horizon_m), detail=detail)
        self.stage.move_origin(x, z)
        self.add_player(self.stage.from_world(x, y, z))
        self.set_the_scene(horizon_m)
        self.accept("f", self.fell)
        self.accept("mouse1", lambda: self.mouseWatcherNode.has_mouse() and self.dig(self.mouseWatcherNode.get_mouse()))
        self.accept("escape", self.userExit)
        self.exitFunc = self.quit
        self.task_mgr.add(self.update, "update")

    def add_player(self, point):
        body = bullet.BulletRigidBodyNode("player")
        body.add_shape(bullet.BulletCapsuleShape(0.4, 1, bullet.Z_up))
        body.mass, body.angular_factor, body.deactivation_enabled = 80, (0, 0, 0), False
        self.player = self.render.attach_new_node(body)
        self.player.set_pos(point)
        self.physics.attach(body)
        self.colliders.follow(self.player)
        self.disable_mouse()
        self.camera.reparent_to(self.player)
        self.camera.set_pos_hpr((0, 0, 0.8), (self.world.changes.get("heading", 0), -6, 0))

    def set_the_scene(self, horizon_m):
        sky, sun, haze = core.AmbientLight("sky"), core.DirectionalLight("sun"), core.Fog("haze")
        sky.color, sun.color, sun.direction = (0.5, 0.52, 0.6, 1), (0.8, 0.72, 0.55, 1), (1, 0.6, -0.8)
        for light in (sky, sun):
            self.render.set_light(self.render.attach_new_node(light))
        haze.color, haze.exp_density = (*SKY, 1), 2 / horizon_m
        self.render.set_fog(haze)
        self.set_background_color(*SKY)
        self.camLens.set_min_fov(55)
        self.camLens.set_near_far(0.2, horizon_m)
        panda3d.split_depth(self.cam)
        self.caption = OnscreenText(pos=(0, 0.9), fg=(1, 1, 1, 1), shadow=(0, 0, 0, 1), mayChange=True)

    def update(self, task):
        seconds = min(self.clock.dt, 0.1)
        self.stage.recenter(self.player)
        x, _, z = self.stage.to_world(self.player)
        self.view.move_to(x, z)
        for event in self.world.poll(budget_ms=3):
            self.stage.handle(event)
            self.colliders.handle(event)
            if isinstance(event, streamer.LoadFailed):
                print(event.error, file=sys.stderr)
        self.camera.set_h(self.camera.get_h() + (self.held("arrow_left") - self.held("arrow_right")) * 90 * seconds)
        speed, heading = 6 * (self.held("arrow_up") - self.held("arrow_down")), math.radians(self.camera.get_h())
        body = self.player.node()
        body.friction = 0 if speed else 3
        body.linear_velocity = (-speed * math.sin(heading), speed * math.cos(heading), body.linear_velocity.z)
        self.colliders.update()
        self.physics.do_physics(seconds, 6)
        is_loading = self.colliders.is_held(self.player)
        self.caption.text = "Loading..." if is_loading else f"Logs: {self.world.changes.get('logs', 0)}"
        return task.cont

    def trees_in_reach(self):
        """The nearest first."""
        x, _, z = self.stage.to_world(self.player)
        xs, zs = (range(int((at - REACH_M) // BLOCK_M), int((at + REACH_M) // BLOCK_M) + 1) for at in (x, z))
        blocks = (self.world.changes.read_block("trees", bx, bz) for bx in xs for bz in zs)
        trees = np.concatenate([np.empty(0, TREE), *(each for each in blocks if each is not None)])
        distances = np.hypot(trees["x"] - x, trees["z"] - z)
        return trees[distances.argsort()[: (distances < REACH_M).sum()]]

    def fell(self):
        changes = self.world.changes
        try:
            trees = self.trees_in_reach()
        except streamer.InvalidInputError:  # They are still loading.
            return
        if len(trees):
            with changes.batch():  # So that a crash cannot leave both the tree and the log.
                changes.remove_records("trees", int(trees["x"][0] // BLOCK_M), int(trees["z"][0] // BLOCK_M), trees[:1])
                changes.put("logs", changes.get("logs", 0) + 1)

    def dig(self, point):
        hit = panda3d.pick(self.stage, self.world, self.cam, point, max_distance=REACH_M)
        if hit and not self.colliders.is_held(self.player):
            sx, sz = round(hit.position[0]) - 2, round(hit.position[2]) - 2
            bowl = np.maximum(0, 1 - np.hypot(*np.ogrid[-2:3, -2:3]) / 2.8)
            changes = self.world.changes
            changes.write_samples("height", sx, sz, changes.read_samples("height", sx, sz, 5, 5) - bowl)

    def held(self, key):
        return self.mouseWatcherNode.is_button_down(key)

    def quit(self):
        self.world.changes.put("place", list(self.stage.to_world(self.player)))
        self.world.changes.put("heading", self.camera.get_h())
        self.world.close()


if __name__ == "__main__":
    Game(Path(sys.argv[1] if len(sys.argv) > 1 else "woodcutter")).run()
