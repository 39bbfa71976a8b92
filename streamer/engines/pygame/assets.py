"""Decoders for the files that pygame takes. They run off the game's thread."""

import io
from collections.abc import Callable
from functools import cache
from typing import Any

import pygame

from streamer.engines import texts
from streamer.runtime.asset_file import AssetFile


class _Image(pygame.Surface):
    @property
    def nbytes(self) -> int:
        """For the memory limit, which would otherwise count the compressed file."""
        return self.get_pitch() * self.get_height()


class _Sound(pygame.mixer.Sound):
    @property
    def nbytes(self) -> int:
        return memoryview(self).nbytes  # type: ignore[arg-type]  # Its stub declares the buffer only from Python 3.12.


def asset_decoders() -> dict[str, Callable[[AssetFile], Any]]:
    """For `streamer.open`. Images become `Surface`s, sounds `Sound`s, and fonts functions from a size to a `Font`."""
    return {
        **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tga", ".webp"), _image),
        **dict.fromkeys((".wav", ".ogg", ".mp3", ".flac", ".opus"), _sound),
        **dict.fromkeys((".ttf", ".otf"), _font),
        ".txt": texts.decode_text,
        ".json": texts.decode_json,
    }


def _image(file: AssetFile) -> pygame.Surface:
    loaded = pygame.image.load(io.BytesIO(file.data), file.path)
    # The layout that `convert_alpha` would give, without its need for a display.
    image = _Image(loaded.get_size(), pygame.SRCALPHA, 32)
    image.blit(loaded, (0, 0))
    return image


def _sound(file: AssetFile) -> pygame.mixer.Sound:
    return _Sound(file=io.BytesIO(file.data))


def _font(file: AssetFile) -> Callable[[int], pygame.font.Font]:
    """FreeType is not safe across threads, so each size is opened by the game, when it first asks."""
    data = file.data
    if not data.startswith((b"\0\1\0\0", b"OTTO", b"true", b"ttcf")):
        raise ValueError("this is not a TrueType or OpenType font")
    return cache(lambda size: pygame.font.Font(io.BytesIO(data), size))
