"""What every heightmap format is read into."""

from pathlib import Path

from msgspec import Struct

from streamer.errors import LimitError
from streamer.model import limits
from streamer.model.grid import Array


class Heights(Struct, frozen=True):
    samples: Array
    """The first row is the southern one."""
    nodata: float | None = None
    warning: str | None = None


def check_size(file: Path, width: int, depth: int) -> None:
    if width * depth > limits.HEIGHTMAP_SAMPLES:
        raise LimitError(f"{file}: {width}×{depth} samples are past the limit of {limits.HEIGHTMAP_SAMPLES:,}")
