"""Image files as the pixels that a graphics card takes."""

import io
from collections.abc import Callable

import numpy as np
from msgspec import Struct
from PIL import Image

from streamer.errors import InvalidInputError, LimitError
from streamer.formats.asset_file import File
from streamer.model import limits
from streamer.model.grid import Array

_FORMATS = ["PNG", "JPEG", "BMP", "TGA", "WEBP"]


class Picture(Struct, frozen=True):
    path: str
    pixels: Array


def read(file: File) -> Picture:
    return Picture(file.path, decode(file.data, "it", with_alpha=True))


def decode(data: bytes, name: str, *, with_alpha: bool, spend: Callable[[int], None] = lambda size: None) -> Array:
    """Bytes indexed [row, column, channel]: rows from the bottom, and channels blue, green, red and alpha.

    Without `with_alpha`, an image that has no alpha is given none. `spend` hears of its size before it is decoded.
    """
    too_large = LimitError(f"{name} has more than the limit of {limits.IMAGE_PIXELS:,} pixels")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as opened:
            if opened.width * opened.height > limits.IMAGE_PIXELS:
                raise too_large
            mode, order = ("RGBA", "BGRA") if with_alpha or opened.has_transparency_data else ("RGB", "BGR")
            spend(opened.width * opened.height * len(mode))
            picture = (_narrowed(opened) if opened.mode == "I;16" else opened).convert(mode)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError):  # Pillow's plugins raise all three.
        raise InvalidInputError(f"{name} is not a whole PNG, JPEG, WebP, BMP or TGA image") from None
    return np.ndarray((picture.height, picture.width, len(mode)), np.uint8, picture.tobytes("raw", order, 0, -1))


def _narrowed(grey: Image.Image) -> Image.Image:
    """Pillow scales 16-bit colour down to 8 bits, but clips 16-bit grey."""
    levels = np.asarray(grey)
    narrow = Image.fromarray((levels >> 8).astype(np.uint8))
    if "transparency" in grey.info:
        narrow.putalpha(Image.fromarray(levels != grey.info["transparency"]))
    return narrow
