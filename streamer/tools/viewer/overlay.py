"""What the 3-D viewer writes over the picture: a map of the loaded chunks, memory and frame time."""

import math
from collections import deque

import numpy as np
from direct.showbase.ShowBase import ShowBase
from panda3d import core

import streamer
from streamer.tools.viewer.survey import Site
from streamer.tools.viewer.tally import Tally

_MAP_CHUNKS = 64
_PANEL = (0.05, 0.08, 0.13, 0.6)


class Overlay:
    def __init__(self, base: ShowBase, tally: Tally, site: Site) -> None:
        self._tally, self._mapped, self._squash = tally, site.ground, site.squash
        self.frames_s: deque[float] = deque(maxlen=120)
        self._figures = _label(base.a2dTopLeft, 0.05, -0.08)
        self._help = _label(base.a2dBottomLeft, 0.05, 0.05)
        self._map = core.Texture("chunks")
        self._map.setup_2d_texture(_MAP_CHUNKS, _MAP_CHUNKS, core.Texture.T_unsigned_byte, core.Texture.F_rgba)
        self._map.magfilter = core.SamplerState.FT_nearest
        if site.ground is not None:
            card = core.CardMaker("map")
            card.set_frame(-0.36, -0.03, -0.36, -0.03)
            panel = base.a2dTopRight.attach_new_node(card.generate())
            panel.set_texture(self._map)
            panel.set_transparency(core.TransparencyAttrib.M_alpha)

    def show_help(self, text: str) -> None:
        self._help.text = text

    def refresh(self, eye: core.LPoint3, view: streamer.Window) -> None:
        lines = [f"x {eye.x:z,.0f}   y {eye.z / self._squash:z,.0f}   z {eye.y:z,.0f}"]
        if self._squash != 1:
            lines.append(f"heights drawn at 1/{1 / self._squash:.0f}")
        self._figures.text = "\n".join(lines + self._tally.lines(view, self.frames_s))
        if self._mapped is not None:
            self._draw_map(eye, self._tally.chunk_m(self._mapped))

    def _draw_map(self, eye: core.LPoint3, chunk_m: float) -> None:
        middle = _MAP_CHUNKS // 2
        loaded = [(key.cx, key.cz) for key in self._tally.chunks if key.channel == self._mapped]
        cells = np.array(loaded, int).reshape(-1, 2)
        cells += middle - math.floor(eye.x / chunk_m), middle - math.floor(eye.y / chunk_m)
        columns, rows = cells[((cells >= 0) & (cells < _MAP_CHUNKS)).all(axis=1)].T
        pixels = np.full((_MAP_CHUNKS, _MAP_CHUNKS, 4), np.multiply(_PANEL, 255), np.uint8)
        pixels[rows, columns] = np.where((rows + columns)[:, None] % 2, (120, 200, 130, 230), (96, 172, 112, 230))
        pixels[middle - 1 : middle + 1, middle - 1 : middle + 1] = 255
        self._map.set_ram_image_as(pixels.tobytes(), "RGBA")


def _label(corner: core.NodePath, x: float, y: float) -> core.TextNode:
    label = core.TextNode("label")
    label.set_card_color(_PANEL)
    label.set_card_as_margin(0.5, 0.5, 0.3, 0.3)
    path = corner.attach_new_node(label)
    path.set_scale(0.042)
    path.set_pos(x, 0, y)
    return label
