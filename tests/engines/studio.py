"""Real Panda3D, drawing in software with no window."""

import numpy as np
from panda3d import core

import streamer
from streamer.engines import panda3d

BACKGROUND, PIXELS = (255, 0, 255), 128
PIPES = core.GraphicsPipeSelection.get_global_ptr()


class Studio:
    def __init__(self, pipe=None):
        pipe = pipe or PIPES.make_pipe("TinyOffscreenGraphicsPipe", "p3tinydisplay")
        self.engine, self.root, self.worlds = core.GraphicsEngine(), core.NodePath("root"), []
        self.buffer = self.engine.make_output(
            pipe,
            "studio",
            0,
            core.FrameBufferProperties.get_default(),
            core.WindowProperties.size(PIXELS, PIXELS),
            core.GraphicsPipe.BF_refuse_window,
        )
        self.buffer.set_clear_color_active(True)
        self.buffer.set_clear_color((1, 0, 1, 1))
        self.camera = self.root.attach_new_node(core.Camera("camera", core.OrthographicLens()))
        self.buffer.make_display_region().set_camera(self.camera)
        self.scene = self.root.attach_new_node("scene")
        self.stage = panda3d.Stage(self.scene)

    def open(self, source, radius=100, **settings):
        settings.setdefault("asset_decoders", panda3d.asset_decoders())
        self.world = streamer.open(source, **settings)
        self.worlds.append(self.world)
        self.view = self.world.add_window(streamer.Circle(0, 0, radius))
        return self.settle()

    def settle(self):
        events = []
        for event in self.world.poll_until_settled(30):
            self.stage.handle(event)
            events.append(event)
        return events

    def from_above(self, x, z, side_m):
        """A picture of a square of the ground, indexed [z, x]."""
        return self._picture((x, z, 500), (0, -90, 0), side_m)

    def from_the_south(self, x, y, side_m):
        """Indexed [y, x]."""
        return self._picture((x, -500, y), (0, 0, 0), side_m)

    def close(self):
        for world in self.worlds:
            world.close()
        self.engine.remove_all_windows()

    def _picture(self, position, hpr, side_m):
        self.camera.set_pos_hpr(position, hpr)
        self.camera.node().get_lens().set_film_size(side_m, side_m)
        self.camera.node().get_lens().set_near_far(1, 1000)
        self.engine.render_frame()
        return np.frombuffer(self.buffer.get_screenshot().get_ram_image_as("RGB"), "u1").reshape(PIXELS, PIXELS, 3)


def is_colour(picture, colour):
    return (np.abs(picture.astype(int) - colour) < 12).all(axis=-1)
