"""The heights in a GeoTIFF."""

import logging
import math
from pathlib import Path

from streamer import extras
from streamer.errors import InvalidInputError, StreamerError
from streamer.tools.importers.heights import Heights, check_size

_PIXEL_SCALE, _TRANSFORMATION, _NODATA = 33550, 34264, 42113


def read(file: Path) -> Heights:
    with extras.needed("geotiff", "reading a GeoTIFF"):
        import imagecodecs  # noqa: F401  tifffile would miss it only once it met LZW.
        import tifffile
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It logs of tags that we read for ourselves.
    with file.open("rb") as stream:
        try:
            page = tifffile.TiffFile(stream).pages.first
            if len(page.shape) != 2 or page.dtype is None or page.dtype.kind not in "iuf" or page.colormap is not None:
                raise InvalidInputError(
                    f"{file}: a heightmap has one band of numbers, and this is a picture or has more"
                )
            check_size(file, *page.shape)
            if not all(page.databytecounts) and _NODATA not in page.tags:
                raise InvalidInputError(f"{file}: parts of it are missing, and it names no nodata value")
            samples, nodata = page.asarray(), float(page.tags.valueof(_NODATA, "nan").replace(",", "."))
            is_south_up = (
                page.tags.valueof(_PIXEL_SCALE, (1, 1))[1] < 0 or page.tags.valueof(_TRANSFORMATION, [0] * 6)[5] > 0
            )
        except (StreamerError, MemoryError):
            raise
        except Exception as error:  # Each of its codecs has errors of its own.
            raise InvalidInputError(f"{file}: not a TIFF file, or a damaged one: {error}") from None
    return Heights(samples if is_south_up else samples[::-1], None if math.isnan(nodata) else nodata)
