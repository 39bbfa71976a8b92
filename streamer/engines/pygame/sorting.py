"""Sprites among tiles and objects: what stands further down the screen is in front."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pygame

from streamer.engines.pygame.canvas import Blit, Canvas, Pieces, Shot
from streamer.errors import InvalidInputError


class Sprite(Protocol):
    """Such as a `pygame.sprite.Sprite`."""

    @property
    def image(self) -> Any: ...

    @property
    def rect(self) -> Any: ...


def draw(target: pygame.Surface, canvases: Sequence[Canvas], sprites: Sequence[Sprite], shot: Shot) -> None:
    """Of two that are level, that of the later layer is in front, and a sprite before either."""
    clip = target.get_clip()
    parts = [*(part for canvas in canvases for part in canvas.pieces(clip, shot)), _pieces_of(sprites, clip, shot)]
    blits: list[Blit] = []
    for part in parts:
        blits += part.blits
    order = np.argsort(np.concatenate([part.feet for part in parts]), kind="stable")
    target.fblits(map(blits.__getitem__, order.tolist()))


def _pieces_of(sprites: Sequence[Sprite], clip: pygame.Rect, shot: Shot) -> Pieces:
    blits, feet = [], []
    for sprite in sprites:
        image, rect = getattr(sprite, "image", None), getattr(sprite, "rect", None)
        if not (isinstance(image, pygame.Surface) and isinstance(rect, pygame.Rect | pygame.FRect)):
            raise InvalidInputError(
                f"the sprite {sprite!r} needs a Surface as its image and a Rect or FRect as its rect"
            )
        x, y = math.floor(rect.x * shot.zoom + 0.5) - shot.left, math.floor(rect.y * shot.zoom + 0.5) - shot.top
        width, height = math.ceil(image.get_width() * shot.zoom), math.ceil(image.get_height() * shot.zoom)
        if clip.left - width < x < clip.right and clip.top - height < y < clip.bottom:
            blits.append((image if shot.zoom == 1 else pygame.transform.scale(image, (width, height)), (x, y)))
            feet.append(rect.bottom)
    return Pieces(blits, np.array(feet, float))
