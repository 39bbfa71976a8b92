"""What every heightmap format is read into."""

import math
from pathlib import Path

from msgspec import Struct

from streamer.errors import LimitError
from streamer.model import limits
from streamer.model.grid import Array, Mask

BORDER = 2  # One sample closes the mesh, and a second gives its last row the same normals as the neighbour's first.


class Heights(Struct, frozen=True):
    samples: Array
    """The first row is the southern one."""
    is_void: Mask | None = None
    """As far as the file says."""
    scale: float | None = None
    offset: float | None = None
    """Those that the file declares."""
    warning: str | None = None


def check_size(file: Path, width: int, depth: int) -> None:
    if width * depth > limits.HEIGHTMAP_SAMPLES:
        raise LimitError(f"{file}: {width}×{depth} samples are past the limit of {limits.HEIGHTMAP_SAMPLES:,}")


def degrees_warning(file: Path, latitude: float) -> str | None:
    if (narrowing := 1 - math.cos(math.radians(latitude))) < 0.05:
        return None
    return (
        f"{file} is laid out in degrees, so its pixels are {narrowing:.0%} narrower than they are long and the ground "
        "is stretched; `streamer import geo` gives it its true shape"
    )
