"""Heights that were saved as a picture: as grey, or packed into its colours."""

from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from streamer.errors import InvalidInputError
from streamer.model.grid import Array, Mask

Encoding: TypeAlias = Literal["terrarium", "terrain-rgb"]


def heights_of(file: Path, pixels: Array, is_void: Mask | None, encoding: Encoding | None) -> Array:
    """From [row, column, band] pixels of one band or three."""
    if encoding is not None:
        if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
            raise InvalidInputError(f"{file}: --encoding is for pictures with three bands of 8 bits")
        return _decoded(pixels, encoding)
    if pixels.shape[2] == 1:
        return pixels[:, :, 0]
    red, green, blue = np.moveaxis(pixels, 2, 0)
    highest, lowest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    is_coloured = highest - lowest > (1 if pixels.dtype.kind != "f" else 0)  # Painting programs dither by one step.
    is_red_alone = pixels.itemsize > 1 and not (green.any() or blue.any())  # As engines save a single channel.
    if (is_coloured if is_void is None else is_coloured & ~is_void).any() and not is_red_alone:
        raise InvalidInputError(
            f"{file}: the picture is coloured, so its heights are ambiguous; "
            "give --encoding terrarium or --encoding terrain-rgb, or save it as grey"
        )
    return np.asarray(red)


def _decoded(colours: Array, encoding: Encoding) -> Array:
    metres = np.empty(colours.shape[:2], np.float32)
    for row, pixels in zip(metres, colours, strict=True):
        packed = pixels @ np.array([65536.0, 256, 1])
        row[:] = packed / 256 - 32768 if encoding == "terrarium" else packed / 10 - 10000
    return metres
