"""Real Panda3D, drawing in software with no window."""

import numpy as np
import pytest
from panda3d import core

import streamer
from streamer.engines import panda3d

BACKGROUND, PIXELS = (255, 0, 255), 128
PIPES = core.GraphicsPipeSelection.get_global_ptr()


class Studio:
    def __init__(self, pipe=None, host=None):
        """With another as `host` it shares that one's OpenGL context, in which shaders are already compiled."""
        pipe = pipe or PIPES.make_pipe("TinyOffscreenGraphicsPipe", "p3tinydisplay")
        self.engine, self.root, self.worlds = host.engine if host else core.GraphicsEngine(), core.NodePath("root"), []
        self.buffer = self.engine.make_output(
            pipe,
            "studio",
            0,
            host.buffer.get_fb_properties() if host else core.FrameBufferProperties.get_default(),
            core.WindowProperties.size(PIXELS, PIXELS),
            core.GraphicsPipe.BF_refuse_window,
            *((host.buffer.get_gsg(), host.buffer) if host else ()),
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

    def from_the_front(self, draft, **options):
        """A picture of a model alone, indexed [y, x] in glTF's axes, 4 m wide around its origin."""
        (model := load(draft, **options)).reparent_to(self.scene)
        picture = self._picture((0, 500, 0), (180, 0, 0), 4)
        model.detach_node()
        return picture

    def close(self):
        for world in self.worlds:
            world.close()
        self.engine.remove_window(self.buffer)

    def _picture(self, position, hpr, side_m):
        self.camera.set_pos_hpr(position, hpr)
        self.camera.node().get_lens().set_film_size(side_m, side_m)
        self.camera.node().get_lens().set_near_far(1, 1000)
        return self.picture()

    def picture(self):
        self.engine.render_frame()
        return np.frombuffer(self.buffer.get_screenshot().get_ram_image_as("RGB"), "u1").reshape(PIXELS, PIXELS, 3)


def is_colour(picture, colour):
    return (np.abs(picture.astype(int) - colour) < 12).all(axis=-1)


def colour_at(picture, x, y):
    """Of a picture from the front, with the studio's tolerance."""
    return pytest.approx(picture[int(PIXELS / 2 + 32 * y), int(PIXELS / 2 + 32 * x)].tolist(), abs=12)


def load(draft, **options):
    return panda3d.asset_decoders(**options)[".glb"](streamer.AssetFile("model.glb", draft.glb(), None))


def drawn_corners(model, column="vertex"):
    """Every corner of every primitive as it is now posed, in glTF's axes."""
    for character in model.find_all_matches("**/+Character"):
        character.node().force_update()
    found = []
    for path in model.find_all_matches("**/+GeomNode"):
        matrix = path.get_net_transform().get_mat()
        for geom in path.node().get_geoms():
            reader = core.GeomVertexReader(geom.get_animated_vertex_data(True), column)
            for vertex in geom.get_primitive(0).get_vertex_list():
                reader.set_row(vertex)
                x, y, z = (matrix.xform_point if column == "vertex" else matrix.xform_vec)(reader.get_data3())
                found.append((-x, z, y))
    return np.array(found)
