"""Survey tiles for the benchmarks of real terrain."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

from bench.measuring import SHARED, terrain

ALPS = SHARED / "data/alps"
SIDE = 1200
"""Of a tile, less the row and column that it shares with its neighbours."""


def heights() -> np.ndarray:
    """The six tiles of the Alps from 47°N 8°E as one array, voids and all, or else other terrain of that size."""
    if not ALPS.exists():
        return terrain(3 * SIDE + 1)[: 2 * SIDE + 1]
    joined = np.empty((2 * SIDE + 1, 3 * SIDE + 1), np.int16)
    for file in ALPS.iterdir():
        row, column = (48 - int(file.name[1:3])) * SIDE, (int(file.name[4:7]) - 8) * SIDE
        with zipfile.ZipFile(file) as archive:
            tile = np.frombuffer(archive.read(file.stem), ">i2").reshape(SIDE + 1, SIDE + 1)
        joined[row : row + SIDE + 1, column : column + SIDE + 1] = tile
    return joined


def repeated(folder: Path, columns: int, rows: int) -> Path:
    """Those six, mirrored eastwards and southwards so that they join. Tiles that are alike are links to one file."""
    folder.mkdir()
    mirrored = np.pad(heights(), [(0, 2 * SIDE), (0, 3 * SIDE)], mode="reflect").astype(">i2")
    written: dict[tuple[int, int], Path] = {}
    for row, column in np.ndindex(rows, columns):
        file, top, left = folder / f"N{48 - row:02}E{8 + column:03}.hgt", row % 4 * SIDE, column % 6 * SIDE
        if (first := written.setdefault((top, left), file)) == file:
            mirrored[top : top + SIDE + 1, left : left + SIDE + 1].tofile(file)
        else:
            os.link(first, file)
    return folder


def command(*arguments: object, module: str = "streamer") -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def size_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
