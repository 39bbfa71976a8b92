"""Panda3D with OpenGL and no display, in a process of its own.

A machine with no graphics card draws in software, which takes so long that it would hide all else. So most rows use
Mesa's null driver: Panda3D culls, uploads and makes every call, and the work that a card would do is left out.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from bench.game import FRAME_S

SIZE = "1280×720"
_SETTINGS = """
load-display p3headlessgl
window-type offscreen
win-size 1280 720
depth-bits 24
audio-library-name null
print-pipe-types false
notify-level fatal
textures-power-2 none
"""


def in_child(function: Callable[..., Any], *arguments: object, is_drawn: bool = False) -> Any:
    """Its arguments and result go as JSON, and paths as text."""
    script = (
        f"import json, sys; from {function.__module__} import {function.__name__} as function; "
        "print(json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", script, json.dumps(arguments, default=str)]
    return json.loads(subprocess.check_output(command, env=os.environ | ({} if is_drawn else {"GALLIUM_NOOP": "1"})))


def opened(far_m: float) -> Any:
    """A `ShowBase` with a sun."""
    from direct.showbase.ShowBase import ShowBase
    from panda3d import core

    import streamer.engines.panda3d  # noqa: F401  So that the peers' processes hold the same code.

    core.load_prc_file_data("bench", _SETTINGS)
    base = ShowBase()
    base.disable_mouse()
    base.camLens.set_fov(60)
    base.camLens.set_near_far(1, far_m)
    sun = base.render.attach_new_node(core.DirectionalLight("sun"))
    sun.set_hpr(40, -40, 0)
    base.render.set_light(sun)
    base.graphics_engine.render_frame()
    return base


def paced(frames: Iterable[Any]) -> Iterable[Any]:
    """At 60 Hz, or as near as they allow."""
    due = time.perf_counter()
    for each in frames:
        yield each
        due = max(due + FRAME_S, time.perf_counter())
        time.sleep(max(0, due - time.perf_counter()))
