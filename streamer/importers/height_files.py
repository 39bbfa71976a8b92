"""Heightmap files as arrays whose first row is the southern one."""

import math
import warnings
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from streamer.errors import InvalidInputError, LimitError, os_errors
from streamer.model import limits
from streamer.model.grid import Array

Encoding: TypeAlias = Literal["terrarium", "terrain-rgb"]

_PNG_BIT_DEPTH = 24  # Its offset in the IHDR chunk, which always comes first.


def read(file: Path, encoding: Encoding | None) -> Array:
    suffix = file.suffix.lower()
    if encoding is not None and suffix != ".png":
        raise InvalidInputError(f"{file}: --encoding is for coloured PNG files")
    with os_errors(file):
        size_bytes = file.stat().st_size
        if suffix == ".hgt":
            return _hgt(file, size_bytes)
        if suffix == ".png":
            return _png(file, encoding)
    raise InvalidInputError(f'{file}: cannot import "{suffix}" files; a heightmap is a .hgt or a .png')


def _hgt(file: Path, size_bytes: int) -> Array:
    side = math.isqrt(size_bytes // 2)
    if size_bytes == 0 or side * side * 2 != size_bytes:
        raise InvalidInputError(f"{file}: {size_bytes:,} bytes are not a square of 16-bit samples; is it cut short?")
    _check_size(file, side, side)
    return np.fromfile(file, ">i2").astype(np.int16).reshape(side, side)[::-1]


def _png(file: Path, encoding: Encoding | None) -> Array:
    with file.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        is_deep = stream.read(_PNG_BIT_DEPTH + 1)[_PNG_BIT_DEPTH:] == b"\x10"
        try:
            image = Image.open(stream, formats=["PNG"])
            _check_size(file, *image.size)
            if image.mode in ("L", "I;16") and encoding is None:
                return np.asarray(image)[::-1]
            if is_deep:  # Pillow would quietly keep only the high byte of each sample.
                raise InvalidInputError(f"{file}: a 16-bit PNG must be plain grey, with no colour, alpha or --encoding")
            colours = np.asarray(image.convert("RGBA"))[::-1, :, :3]
        except Image.DecompressionBombError as error:
            raise LimitError(f"{file}: {error}") from None
        except InvalidInputError:
            raise
        except (OSError, SyntaxError, ValueError) as error:
            raise InvalidInputError(f"{file}: not a PNG file, or a damaged one: {error}") from None
    return _grey(file, colours) if encoding is None else _decoded(colours, encoding)


def _grey(file: Path, colours: Array) -> Array:
    if (colours != colours[:, :, :1]).any():
        raise InvalidInputError(
            f"{file}: the picture is coloured, so its heights are ambiguous; "
            "give --encoding terrarium or --encoding terrain-rgb, or save it as grey"
        )
    return colours[:, :, 0]


def _decoded(colours: Array, encoding: Encoding) -> Array:
    packed = colours.astype(np.int32) @ np.array([65536, 256, 1], np.int32)
    metres: Array = packed / 256 - 32768 if encoding == "terrarium" else packed / 10 - 10000
    return metres.astype(np.float32)


def _check_size(file: Path, width: int, depth: int) -> None:
    if width * depth > limits.HEIGHTMAP_SAMPLES:
        raise LimitError(f"{file}: {width}×{depth} samples are past the limit of {limits.HEIGHTMAP_SAMPLES:,}")
