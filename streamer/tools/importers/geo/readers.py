"""The files that this process has open. Neighbouring pieces share them, since a zipped tile is slow to start on."""

import threading
from collections import OrderedDict

from streamer.model.grid import Array, Mask
from streamer.tools.importers import gdal
from streamer.tools.importers.geo.rasters import Source

_MOST_OPEN = 16


class _Reader:
    """GDAL allows a dataset one thread at a time. It closes when the last of them lets go of it."""

    def __init__(self, source: Source) -> None:
        self.dataset = gdal.open_raster(source.name)
        self.lock = threading.Lock()


_open: OrderedDict[tuple[object, ...], _Reader] = OrderedDict()
_lock = threading.Lock()


def read(source: Source, window: gdal.Window) -> tuple[Array, Mask]:
    with _lock:
        reader = _open.pop(key := (source.name, source.stamp), None) or _Reader(source)
        _open[key] = reader
        if len(_open) > _MOST_OPEN:
            _open.popitem(last=False)
    with reader.lock:
        return gdal.read(source.name, reader.dataset, source.bands, window)


def close_all() -> None:
    with _lock:
        _open.clear()
