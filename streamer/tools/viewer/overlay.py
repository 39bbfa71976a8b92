"""What the 3-D viewer writes over the picture: a map of the loaded chunks, memory and frame time."""

from collections import deque

import numpy as np
from direct.showbase.ShowBase import ShowBase
from panda3d import core

from streamer.tools.viewer.outlook import Outlook, Windows
from streamer.tools.viewer.survey import Site
from streamer.tools.viewer.tally import Tally

_MAP_PIXELS = 128
_LEVELS = [(255, 226, 120), (150, 214, 120), (84, 190, 150), (70, 160, 190), (96, 124, 204), (140, 104, 190)]
_PANEL = (0.05, 0.08, 0.13, 0.6)


class Overlay:
    def __init__(self, base: ShowBase, tally: Tally, site: Site, outlook: Outlook) -> None:
        self._tally, self._mapped, self._squash = tally, site.ground, site.squash
        self._pixel_m = min(outlook.distance_m, 16 * (outlook.detail_m or outlook.distance_m)) / _MAP_PIXELS
        self.frames_s: deque[float] = deque(maxlen=120)
        self._figures = _label(base.a2dTopLeft, 0.05, -0.08)
        self._help = _label(base.a2dBottomLeft, 0.05, 0.05)
        self._map = core.Texture("chunks")
        self._map.setup_2d_texture(_MAP_PIXELS, _MAP_PIXELS, core.Texture.T_unsigned_byte, core.Texture.F_rgba)
        self._map.magfilter = core.SamplerState.FT_nearest
        if site.ground is not None:
            card = core.CardMaker("map")
            card.set_frame(-0.36, -0.03, -0.36, -0.03)
            panel = base.a2dTopRight.attach_new_node(card.generate())
            panel.set_texture(self._map)
            panel.set_transparency(core.TransparencyAttrib.M_alpha)

    def show_help(self, text: str) -> None:
        self._help.text = text

    def refresh(self, eye: core.LPoint3, view: Windows) -> None:
        lines = [f"x {eye.x:z,.0f}   y {eye.z / self._squash:z,.0f}   z {eye.y:z,.0f}"]
        if self._squash != 1:
            lines.append(f"heights drawn at 1/{1 / self._squash:.0f}")
        self._figures.text = "\n".join(lines + self._tally.lines(view, self.frames_s))
        if self._mapped is not None:
            self._draw_map(eye, self._tally.chunk_m(self._mapped))

    def _draw_map(self, eye: core.LPoint3, chunk_m: float) -> None:
        """The ground's chunks from above, with a colour for each level."""
        middle = _MAP_PIXELS // 2
        loaded = [(key.cx, key.cz, key.level) for key in self._tally.chunks if key.channel == self._mapped]
        cx, cz, levels = np.array(loaded, int).reshape(-1, 3).T
        x, z = (np.arange(-middle, middle) * self._pixel_m + np.array(eye.xy)[:, None]) // chunk_m
        pixels = np.full((_MAP_PIXELS, _MAP_PIXELS, 4), np.multiply(_PANEL, 255), np.uint8)
        for level in np.unique(levels).tolist():
            (columns, across), (rows, along) = (np.unique(each // 2**level, return_inverse=True) for each in (x, z))
            cells = columns + 1j * rows[:, None]
            shades = np.isin(cells, (cx + 1j * cz)[levels == level]) * np.where((columns + rows[:, None]) % 2, 1, 0.86)
            shown = shades[along][:, across]
            pixels[shown > 0] = shown[shown > 0, None] * (*_LEVELS[level % len(_LEVELS)], 0) + (0, 0, 0, 230)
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
