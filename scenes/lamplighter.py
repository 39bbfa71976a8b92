"""Ride over the demo's island and gather the lamps from its tables. Arrow keys steer, and T teleports.

Run `streamer demo`, then `python scenes/lamplighter.py demo-world`.
"""

import itertools
import math
import sys
from contextlib import suppress

import numpy as np
from direct.gui.OnscreenText import OnscreenText
from direct.showbase.ShowBase import ShowBase
from panda3d.core import AmbientLight, DirectionalLight, Fog

import streamer
from streamer.engines.panda3d import Stage, asset_decoders, forest_decoder, terrain_decoder

SKY, RADIUS_M, REACH_M = (0.7, 0.83, 0.95), 256, 4
TREES, ISLAND = ["models/oak.glb", "models/pine.glb"], "scenes/island.json"


def ground_colours(x, y, z, slope):
    sand_grass_rock = np.array([(0.88, 0.82, 0.6), (0.45, 0.63, 0.3), (0.55, 0.52, 0.48)])
    return sand_grass_rock[np.where(y < 2, 0, np.where(slope < 0.8, 1, 2))]


class Game(ShowBase):
    speed_m_per_s = 25

    def __init__(self, source):
        super().__init__()
        decoders = {"height": terrain_decoder(ground_colours), "water": terrain_decoder((0.1, 0.45, 0.65, 0.8))}
        self.trees = {}
        decoders["plants"] = forest_decoder(self.trees)
        self.world = streamer.open(source, chunk_decoders=decoders, asset_decoders=asset_decoders())
        self.stage = Stage(self.render)
        self.lamps, self.gathered = {}, set()
        self.load_assets()
        self.set_the_scene()
        self.view = self.world.add_window(streamer.Circle(0, 0, RADIUS_M))
        self.teleport()
        self.accept("t", self.teleport)
        self.accept("escape", sys.exit)
        self.task_mgr.add(self.update, "update")

    def load_assets(self):
        self.holds = [self.world.hold_asset(path) for path in (*TREES, ISLAND)]
        assets = {}
        for event in self.world.poll_until_settled():
            if isinstance(event, streamer.LoadFailed):
                raise event.error
            assets[event.key.path] = event.value
        self.trees.update(enumerate(assets[path] for path in TREES))
        self.villages = itertools.cycle(each for each in assets[ISLAND]["AssetList"] if "AssetList" in each)

    def set_the_scene(self):
        sky, sun, haze = AmbientLight("sky"), DirectionalLight("sun"), Fog("haze")
        sky.color, sun.color, sun.direction = (0.5, 0.52, 0.6, 1), (0.8, 0.72, 0.55, 1), (1, 0.6, -1)
        for light in (sky, sun):
            self.render.set_light(self.render.attach_new_node(light))
        haze.set_color(*SKY)
        haze.set_linear_range(RADIUS_M * 0.3, RADIUS_M * 0.85)
        self.render.set_fog(haze)
        self.set_background_color(*SKY)
        self.disable_mouse()
        self.camLens.set_min_fov(50)
        self.camLens.set_far(RADIUS_M * 0.85)
        self.caption = OnscreenText(pos=(0, 0.88), fg=(1, 1, 1, 1), shadow=(0, 0, 0, 1), mayChange=True)

    def teleport(self):
        self.village = next(self.villages)
        x, _, z = self.village["Position"]
        self.camera.set_pos_hpr((x, z - 48, 0), (0, -4, 0))
        self.render.hide()

    def update(self, task):
        x, z = self.camera.get_x(), self.camera.get_y()
        self.view.move_to(x, z)
        self.receive()
        ground = self.world.sample("height", x, z)
        if math.isnan(ground) or (self.render.is_hidden() and not self.view.ready):
            self.render.hide()
            self.caption.text = f"Loading... {self.view.progress:.0%}"
        else:
            self.render.show()
            self.caption.text = f"Lamps: {len(self.gathered)}    T: next village"
            self.camera.set_z(max(ground, 0) + 2.4)
            self.ride(min(self.clock.dt, 0.1))
        return task.cont

    def events(self):
        if self.render.is_hidden():
            with suppress(TimeoutError):
                yield from self.world.poll_until_settled(timeout_s=0.04)
        else:
            yield from self.world.poll(budget_ms=1)

    def receive(self):
        for event in self.events():
            path = self.stage.handle(event)
            match event:
                case streamer.NodeLoaded() if event.key in self.gathered:
                    path.hide()
                case streamer.NodeLoaded() if event.node.source == "models/lamp.glb":
                    self.lamps[event.key] = event.node.transform("panda3d").position
                case streamer.NodeUnloaded():
                    self.lamps.pop(event.key, None)
                case streamer.LoadFailed():
                    print(event.error, file=sys.stderr)

    def ride(self, seconds):
        self.camera.set_h(self.camera.get_h() + (self.held("arrow_left") - self.held("arrow_right")) * 90 * seconds)
        self.camera.set_y(self.camera, (self.held("arrow_up") - self.held("arrow_down")) * self.speed_m_per_s * seconds)
        here = tuple(self.camera.get_pos())
        for key in [key for key, position in self.lamps.items() if math.dist(position, here) < REACH_M]:
            self.stage.shown[key].hide()
            self.gathered.add(key)
            del self.lamps[key]

    def held(self, key):
        return self.mouseWatcherNode.is_button_down(key)


if __name__ == "__main__":
    Game(sys.argv[1] if len(sys.argv) > 1 else "demo-world").run()
