"""The 3-D viewer, for terrain and scenes."""

import math
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from direct.showbase.ShowBase import ShowBase
from msgspec.structs import replace
from panda3d import core
from PIL import Image

import streamer
from streamer.engines import panda3d
from streamer.errors import StreamerError, os_errors
from streamer.runtime import opening
from streamer.tools.viewer import scenery
from streamer.tools.viewer.outlook import Outlook, Windows, outlook_of
from streamer.tools.viewer.overlay import Overlay
from streamer.tools.viewer.pilot import Pilot
from streamer.tools.viewer.survey import Site, survey
from streamer.tools.viewer.tally import Tally

_SETTINGS = """
window-title streamer view
depth-bits 24
audio-library-name null
model-cache-dir
print-pipe-types false
notify-level fatal
default-directnotify-level error
"""
_LIVE = "win-size 1280 720\nframebuffer-multisample true\nmultisamples 4"
_STILL = "win-size 2560 1440"  # To be halved, since renderers that need no display seldom smooth edges.
_STILL_SHARPNESS = 2
_NO_WINDOW = "there is no display with OpenGL to open a window on; --screenshot FILE.png needs none"
_FRAME_S, _REFRESH_S, _LONGEST_STEP_S = 1 / 60, 0.25, 0.25


def show(settings: opening.Settings, screenshot: Path | None, start: tuple[float, float] | None) -> None:
    if not screenshot and not _may_have_display():
        raise StreamerError(_NO_WINDOW)
    site = survey(settings, start)
    with ExitStack() as cleanup:
        base = cleanup.enter_context(_engine(is_offscreen=bool(screenshot)))
        shaders = panda3d.Shaders(base.win)
        outlook, decoders = Outlook(site.radius_m), {}
        if site.ground or site.water or site.forests:  # A scene alone needs no map.
            with streamer.open_map(settings.source, encryption_key=settings.encryption_key) as opened:
                outlook = outlook_of(opened, site, _STILL_SHARPNESS if screenshot and shaders.supported else 1)
                decoders = scenery.chunk_decoders(opened, site, shaders)
        settings = replace(settings, chunk_decoders=decoders, asset_decoders=panda3d.asset_decoders())
        viewer = _Viewer(base, cleanup.enter_context(opening.start(settings)), site, outlook, shaders)
        if screenshot:
            viewer.photograph(screenshot)
        else:
            viewer.run()


def _may_have_display() -> bool:
    return sys.platform in ("win32", "darwin") or bool(os.environ.get("DISPLAY"))


@contextmanager
def _engine(is_offscreen: bool) -> Iterator[ShowBase]:
    page = core.load_prc_file_data("streamer view", _SETTINGS + (_STILL if is_offscreen else _LIVE))
    base = ShowBase(windowType="none")
    try:
        if not any(_open_window(base, pipe, is_offscreen) for pipe in _pipes(is_offscreen)):
            raise StreamerError("Panda3D found no way to draw on this machine" if is_offscreen else _NO_WINDOW)
        yield base
    finally:
        base.destroy()
        core.unload_prc_file(page)


def _pipes(is_offscreen: bool) -> Iterator[core.GraphicsPipe | None]:
    """Ways to draw, best first. The last needs no driver, and has no fog."""
    selection = core.GraphicsPipeSelection.get_global_ptr()
    if _may_have_display():
        yield selection.make_module_pipe("pandagl")
    if is_offscreen:
        yield selection.make_module_pipe("p3headlessgl")
        yield selection.make_pipe("TinyOffscreenGraphicsPipe", "p3tinydisplay")


def _open_window(base: ShowBase, pipe: core.GraphicsPipe | None, is_offscreen: bool) -> bool:
    if pipe is None or not pipe.is_valid():
        return False
    base.pipe = pipe
    kind = "offscreen" if is_offscreen else "onscreen"
    return bool(base.open_default_window(pipe=pipe, type=kind, requireWindow=False))


class _Viewer:
    def __init__(
        self, base: ShowBase, world: streamer.World, site: Site, outlook: Outlook, shaders: panda3d.Shaders
    ) -> None:
        self._base, self._world, self._site = base, world, site
        self._distance_m = math.dist(site.eye, site.target)
        near_m = min(self._distance_m / 50, site.radius_m / 1000)
        base.disable_mouse()
        base.set_background_color(*scenery.HAZE)
        base.camLens.set_min_fov(45)
        base.camLens.set_near_far(near_m, outlook.distance_m * 4)
        panda3d.split_depth(base.cam)
        base.camera.set_pos(site.eye)
        base.camera.look_at(site.target)
        if site.ground:
            base.camera.set_p(base.camera.get_p() + 8)  # To bring in the skyline.
        self._sky = scenery.sky()
        self._sky.set_scale(outlook.distance_m)
        self._sky.reparent_to(base.render)
        base.render.set_antialias(core.AntialiasAttrib.M_multisample)
        scene = base.render.attach_new_node("world")
        scenery.light(scene, outlook, base.camera.get_h())
        if base.pipe.get_interface_name() == "TinyPanda":
            scenery.suit_software_renderer(scene)
        if not site.ground:
            scenery.floor(site).reparent_to(scene)
        self._stage, self._marker = panda3d.Stage(scene), scenery.marker()
        self._view = Windows(world, site, outlook, shaders)
        self._height_m = 0.0
        self._tally = Tally(world)
        self._overlay = Overlay(base, self._tally, site, outlook)

    def run(self) -> None:
        """Until Esc is pressed or the window is closed, both of which raise `SystemExit`."""
        base, pilot = self._base, Pilot(self._base, self._distance_m / 2)
        base.accept("escape", sys.exit)
        self._overlay.show_help(pilot.HELP)
        last = refresh_at = time.perf_counter()
        while True:
            begun = time.perf_counter()
            pilot.fly(min(begun - last, _LONGEST_STEP_S))
            self._follow_camera()
            # Where frames are slow anyway, a fixed budget would leave the world loading for minutes.
            self._receive(self._world.poll(budget_ms=max(3, min(begun - last, _LONGEST_STEP_S) * 200)))
            if begun >= refresh_at:
                self._overlay.refresh(base.camera.get_pos(), self._view)
                refresh_at = begun + _REFRESH_S
            self._draw(begun)
            time.sleep(max(0, begun + _FRAME_S - 0.001 - time.perf_counter()))  # In case nothing waits for the display.
            last = begun

    def photograph(self, file: Path) -> None:
        for _ in range(2):  # How high the camera is, it learns from the ground.
            self._follow_camera()
            self._receive(self._world.poll_until_settled())
        for _ in range(3):  # The first uploads everything, and the second gives the overlay a frame time.
            self._overlay.refresh(self._base.camera.get_pos(), self._view)
            self._overlay.frames_s.clear()
            self._draw(time.perf_counter())
        shot = self._base.win.get_screenshot()
        picture = Image.frombytes("RGB", (shot.x_size, shot.y_size), bytes(shot.get_ram_image_as("RGB")))
        with os_errors(file):
            picture.reduce(2).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(file, "PNG")

    def _draw(self, begun: float) -> None:
        self._sky.set_pos(self._base.camera.get_pos())
        self._base.task_mgr.step()
        self._overlay.frames_s.append(time.perf_counter() - begun)

    def _follow_camera(self) -> None:
        """It also keeps the camera above the ground."""
        camera, site = self._base.camera, self._site
        x, z = camera.get_pos().xy
        if site.ground and math.isfinite(ground := self._world.sample(site.ground, x, z) * site.squash):
            # Coarse ground may lie far above the true, and would lift the camera for good.
            if math.isfinite(self._world.sample(site.ground, x, z, max_level=0)):
                camera.set_z(max(camera.get_z(), ground + 2 * self._base.camLens.get_near()))
            self._height_m = max(camera.get_z() - ground, 0)
        heading = math.radians(camera.get_h())
        self._view.move_to(x, z, self._height_m, (-math.sin(heading), math.cos(heading)))

    def _receive(self, events: Iterable[streamer.Event]) -> None:
        for event in events:
            path = self._stage.handle(event)
            self._tally.note(event)
            match event:
                case streamer.NodeLoaded() if not isinstance(event.asset, core.NodePath):
                    if event.node.source or not self._site.has_models:  # Among models, the others are mere groups.
                        self._marker.instance_to(path)
