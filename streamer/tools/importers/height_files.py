"""Heightmap files in each format."""

import math
import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from msgspec import Struct
from PIL import Image

from streamer import extras
from streamer.errors import InvalidInputError, LimitError, os_errors
from streamer.files.storage import disk
from streamer.files.vfs.mounts import VFS
from streamer.model import checks
from streamer.model.grid import Array
from streamer.tools.importers import pictures
from streamer.tools.importers.heights import Heights, check_size, degrees_warning
from streamer.tools.importers.pictures import Encoding

_RAW_DTYPES = {".raw": "<u2", ".r16": "<u2", ".r32": "<f4"}
_PNG_BIT_DEPTH = 24  # Its offset in the IHDR chunk, which always comes first.
_DECLARED = re.compile(rb"<(Scale|Offset|NoDataValue)\b")
_HGT_LATITUDE = re.compile(r"([NS])(\d\d)[EW]\d\d\d", re.IGNORECASE)


class RawLayout(Struct, frozen=True):
    width: int | None = None
    dtype: str | None = None


def read(file: Path, encoding: Encoding | None, raw: RawLayout) -> Heights:
    suffix = file.suffix.lower()
    if encoding is not None and suffix in (*_RAW_DTYPES, ".hgt", ".zip", ".exr"):
        raise InvalidInputError(f"{file}: --encoding is for coloured pictures")
    if raw != RawLayout() and suffix not in _RAW_DTYPES:
        raise InvalidInputError(f"{file}: --width and --dtype are for files with no header, such as .raw")
    with os_errors(file):
        if suffix in _RAW_DTYPES:
            return _raw(file, raw)
        if suffix == ".hgt":
            with file.open("rb") as stream:
                return _hgt(file, stream, file.stat().st_size)
        if suffix == ".zip" and (zipped := _zipped_hgt(file)):
            return zipped
        if suffix == ".png" and (plain := _png(file, encoding)):
            return plain
        if suffix == ".exr":
            with extras.needed("exr", "Reading an EXR image"):
                from streamer.tools.importers import exr
            return exr.read(file)
    with extras.needed("geotiff", f"Reading {file}"):
        from streamer.tools.importers import gdal_heights
    return gdal_heights.read(file, encoding)


def _hgt(file: Path, stream: BinaryIO, size_bytes: int) -> Heights:
    side = math.isqrt(size_bytes // 2)
    if size_bytes == 0 or side * side * 2 != size_bytes:
        raise InvalidInputError(f"{file}: {size_bytes:,} bytes are not a square of 16-bit samples; is it cut short?")
    check_size(file, side, side)
    samples = np.empty((side, side), np.int16)
    for row in samples[::-1]:
        row[:] = np.frombuffer(stream.read(2 * side), ">i2")
    named = _HGT_LATITUDE.match(file.name)
    latitude = int(named[2]) + (0.5 if named[1] in "Nn" else -0.5) if named else 0
    return Heights(samples, warning=degrees_warning(file, latitude))


def _zipped_hgt(file: Path) -> Heights | None:
    with VFS() as vfs:
        volume = vfs.mount(file)._volume
        tiles = [each for each in volume.walk(_is_apples) if each.path.lower().endswith(".hgt")]
        if not tiles:
            return None
        if len(tiles) > 1:
            raise InvalidInputError(f"{file}: it should hold one .hgt file, and it holds {len(tiles)}")
        with vfs.open(tiles[0].path) as stream:
            return _hgt(file, stream, tiles[0].size_bytes)


def _is_apples(path: str) -> bool:
    """Finder puts a stub of the same suffix beside each file that it zips."""
    return path.rpartition("/")[2].startswith("._")


def _raw(file: Path, layout: RawLayout) -> Heights:
    name, size_bytes = layout.dtype or _RAW_DTYPES[file.suffix.lower()], file.stat().st_size
    try:
        dtype = np.dtype(name)
        if dtype.kind not in "iuf" or dtype.itemsize > 8:
            raise TypeError
    except (TypeError, ValueError, SyntaxError):
        raise InvalidInputError(
            f'--dtype must be a type of number, such as uint8, float32 or ">u2", not {name!r}'
        ) from None
    count, rest = divmod(size_bytes, dtype.itemsize)
    width = math.isqrt(count) if layout.width is None else checks.whole(layout.width, "--width", 1)
    if rest or not count or count % width or (layout.width is None and count != width * width):
        shape = "a square" if layout.width is None else f"whole rows of {width}"
        raise InvalidInputError(
            f"{file}: {size_bytes:,} bytes are not {shape} of {dtype.name} samples; give --width or --dtype"
        )
    check_size(file, width, count // width)
    samples, warning = np.fromfile(file, dtype).reshape(-1, width), None
    is_guessed, rows = layout.dtype is None and dtype.kind == "u", samples[:64]
    if is_guessed and _roughness(rows.byteswap()) * 8 < _roughness(rows):
        warning = f'{file} is far smoother read as big-endian; if the terrain is noise, import it with --dtype ">u2"'
    return Heights(samples.astype(dtype.newbyteorder("="), copy=False), warning=warning)


def _roughness(rows: Array) -> float:
    return float(np.abs(np.diff(rows.astype(float))).sum())


def _png(file: Path, encoding: Encoding | None) -> Heights | None:
    """None for those that need GDAL."""
    sidecar = file.with_name(f"{file.name}.aux.xml")
    if disk.exists(file.with_name(f"{file.name}.msk")) or (
        disk.is_file(sidecar) and _DECLARED.search(sidecar.read_bytes())
    ):
        return None
    with file.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        is_deep = stream.read(_PNG_BIT_DEPTH + 1)[_PNG_BIT_DEPTH:] == b"\x10"
        try:
            image = Image.open(stream, formats=["PNG"])
            check_size(file, *image.size)
            if image.mode in ("L", "I;16") and encoding is None:
                # GDAL declares the nodata value of a grey PNG as its transparent one.
                samples, nodata = np.asarray(image)[::-1], image.info.get("transparency")
                return Heights(samples, None if nodata is None else samples == nodata)
            if is_deep:  # Pillow would quietly keep only the high byte of each sample.
                return None
            colours = np.asarray(image.convert("RGBA"))[::-1]
        except Image.DecompressionBombError as error:
            raise LimitError(f"{file}: {error}") from None
        except (OSError, SyntaxError, ValueError) as error:
            raise InvalidInputError(f"{file}: not a PNG file, or a damaged one: {error}") from None
    alpha = colours[:, :, 3]
    is_void = alpha == 0 if alpha.any() else None  # Some programs leave an alpha that they do not use at zero.
    return Heights(pictures.heights_of(file, colours[:, :, :3], is_void, encoding), is_void)
