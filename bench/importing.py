"""The memory that importing a large heightmap takes."""

from collections.abc import Iterator
from pathlib import Path

from bench.measuring import Row, peak_bytes_of, terrain


def run(scratch: Path) -> Iterator[Row]:
    peaks = []
    for side in (9, 3601):
        terrain(side).astype(">i2").tofile(file := scratch / f"{side}.hgt")
        peaks.append(peak_bytes_of(["-m", "streamer", "import", "heightmap", file, scratch / str(side)]))
    extra_bytes, size_bytes = peaks[1] - peaks[0], file.stat().st_size
    measure = "Importing 3601×3601 samples, memory beyond start-up"
    yield Row(
        measure, f"{extra_bytes / 1e6:.0f} MB", f"the file: {size_bytes / 1e6:.0f} MB", extra_bytes / size_bytes, 5
    )
