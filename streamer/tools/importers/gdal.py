"""Rasters through GDAL, which is kept off the network.

A VRT, a sidecar or a service's description can name a URL, and several libraries inside GDAL would fetch it. They all
use curl, so they are given a proxy that curl cannot speak to, and it fails before it opens a socket.
"""

import os
import re
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import rasterio
from msgspec import Struct
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from streamer.errors import InvalidInputError, os_errors
from streamer.files.storage import disk
from streamer.formats import lfs
from streamer.model import limits
from streamer.model.grid import Array, Mask
from streamer.tools.importers import voids

Dataset: TypeAlias = Any
Window: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
"""A range of rows and one of columns."""

CACHE_BYTES = 16 * limits.MIB

_NO_PROXY = "offline://offline"
_OPTIONS = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",  # A /vsicurl name can bring a proxy of its own.
    "GDAL_HTTP_PROXY": _NO_PROXY,
    "GDAL_HTTPS_PROXY": _NO_PROXY,
    "GDAL_HTTP_MAX_RETRY": "0",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",  # Or the rest of a truncated JPEG is grey.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # Or that of a truncated PNG is whatever was in memory.
    "GTIFF_REPORT_COMPD_CS": "YES",  # For the unit of heights.
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
}
_ENVIRONMENT = (
    _OPTIONS
    | dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), _NO_PROXY)
    | {"no_proxy": "", "NO_PROXY": "", "PROJ_NETWORK": "OFF"}
)
_SERVICES = {"WMS", "WMTS", "WCS", "OGCAPI", "PLMOSAIC", "DAAS", "EEDAI", "NGW", "HTTP"}
_REMOTE = re.compile(r"[a-z]://|/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs|hdfs)")
_RASTER_SUFFIXES = {
    *".tif .tiff .vrt .hgt .asc .img .bil .bip .bsq .flt .dem .dt0 .dt1 .dt2 .jp2 .png .jpg .jpeg .nc .zip".split()  # noqa: SIM905
}


class Name(Struct, frozen=True):
    """A file, or a member of a zip."""

    file: Path
    """Absolute, so that GDAL cannot take it for a URL or for a driver's prefix."""
    member: str = ""

    def __str__(self) -> str:
        return os.path.join(self.file, self.member) if self.member else str(self.file)

    def looks_like_a_raster(self) -> bool:
        return Path(str(self).lower().removesuffix(".gz")).suffix in _RASTER_SUFFIXES

    def for_gdal(self) -> str:
        if self.member:
            return f"/vsizip/{self.file.as_posix()}/{self.member}"
        is_gzip = self.file.suffix.lower() == ".gz" and not self.file.name.lower().endswith(".hgt.gz")
        return f"/vsigzip/{self.file.as_posix()}" if is_gzip else str(self.file)


class _Environment:
    """curl and PROJ read the process's environment, so it stays changed while any thread is inside."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: dict[str, str | None] = {}
        self._cache_bytes = 0

    def enter(self, cache_bytes: int) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._before = {name: os.environ.get(name) for name in _ENVIRONMENT}
                self._cache_bytes = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
                os.environ.update(_ENVIRONMENT)
            rasterio.env.set_gdal_config("GDAL_CACHEMAX", cache_bytes)

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                rasterio.env.set_gdal_config("GDAL_CACHEMAX", self._cache_bytes)
                for name, value in self._before.items():
                    os.environ.pop(name, None) if value is None else os.environ.update({name: value})


_environment = _Environment()


@contextmanager
def offline(cache_bytes: int = CACHE_BYTES) -> Iterator[None]:
    """Around all use of GDAL, on each thread."""
    _environment.enter(cache_bytes)
    try:
        with rasterio.Env(**_OPTIONS):  # These outrank the user's own configuration file.
            yield
    finally:
        _environment.leave()


@contextmanager
def errors(name: Name) -> Iterator[None]:
    try:
        yield
    except (RasterioError, CPLE_BaseError, UnicodeError) as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        said = " ".join(str(cause).split())
        if _REMOTE.search(said):
            raise _remote(name) from None
        raise InvalidInputError(f"{name}: it is cut short, damaged, or no raster that GDAL reads: {said}") from None


def names_in(file: Path) -> list[Name]:
    """The file itself, or the members of a zip."""
    whole = Name(file.absolute())
    with os_errors(file):
        if not disk.is_folder(file):
            lfs.checked(disk.read(file, lfs.POINTER_BYTES), str(file))
        if file.suffix.lower() != ".zip":
            return [whole]
        try:
            with zipfile.ZipFile(file) as archive:
                members = [each.filename for each in archive.infolist() if not each.is_dir()]
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InvalidInputError(f"{file}: the zip is cut short or damaged: {error}") from None
    return [Name(whole.file, each) for each in sorted(members) if not each.rpartition("/")[2].startswith(".")]


def open_raster(name: Name) -> Dataset:
    with errors(name), warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(name.for_gdal())


def open_all(names: list[Name], is_optional: bool) -> Iterator[tuple[Name, Dataset]]:
    """Each is open until the next is asked for. With `is_optional`, notes and sidecars are passed over."""
    for name in names:
        with ExitStack() as cleanup:
            try:
                dataset = cleanup.enter_context(open_raster(name))
            except InvalidInputError:
                if not is_optional or name.looks_like_a_raster():
                    raise
                continue
            yield name, dataset


class Bands(Struct, frozen=True):
    """What a raster's pixels hold."""

    indexes: tuple[int, ...]
    alpha: int | None
    has_mask: bool
    dtype: str
    nodata: tuple[float | None, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    has_palette: bool

    @property
    def is_scaled(self) -> bool:
        return any(each != 1 for each in self.scales) or any(self.offsets)


def bands_of(name: Name, dataset: Dataset) -> Bands:
    """Refuses what is not one whole, local grid of numbers."""
    with errors(name):
        if dataset.driver in _SERVICES or any(_REMOTE.search(each) for each in dataset.files[1:]):
            raise _remote(name)
        if not dataset.count:
            raise InvalidInputError(
                f"{name}: it holds {len(dataset.subdatasets)} rasters; choose one with gdal_translate, or in a VRT"
            )
        if any("complex" in each for each in dataset.dtypes):
            raise InvalidInputError(f"{name}: it holds complex numbers")
        _check_length(name, dataset)
        kinds = dataset.colorinterp
        alpha = dataset.count if dataset.count > 1 and kinds[-1] == ColorInterp.alpha else None
        count = dataset.count - bool(alpha)
        return Bands(
            indexes=dataset.indexes[:count],
            alpha=alpha,
            has_mask=dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
            dtype=np.result_type(*dataset.dtypes[:count]).name,
            nodata=dataset.nodatavals[:count],
            scales=dataset.scales[:count],
            offsets=dataset.offsets[:count],
            has_palette=kinds[0] == ColorInterp.palette,
        )


def read(name: Name, dataset: Dataset, bands: Bands, window: Window | None = None) -> tuple[Array, Mask]:
    """[band, row, column] values as they are stored, and which pixels the file says are void."""
    with errors(name):
        values = dataset.read(bands.indexes, window=window, out_dtype=bands.dtype)
        # Black is a colour, so a pixel is void only if all its bands are.
        is_void = np.logical_and.reduce(list(map(voids.equal_to, values, bands.nodata)))
        if bands.alpha:
            is_void |= dataset.read(bands.alpha, window=window) == 0
        if bands.has_mask:
            is_void |= dataset.read_masks(1, window=window) == 0
    return values, is_void


def _check_length(name: Name, dataset: Dataset) -> None:
    """GDAL takes a short ENVI file for a sparse one, and reads the rest as zeros."""
    if dataset.driver == "ENVI" and name.for_gdal() == str(name.file):
        header = dataset.tags(ns="ENVI")
        size_bytes = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        if header.get("file_compression", "0") == "0" and name.file.stat().st_size < size_bytes:
            raise InvalidInputError(f"{name}: it is cut short: its header promises {size_bytes:,} bytes")


def _remote(name: Name) -> InvalidInputError:
    return InvalidInputError(f"{name}: it refers to a URL, and only local files are read; download the data first")
