"""Packs beside zipfile and Panda3D's Multifile, and the sizes of a patch and of built terrain."""

import random
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr
from panda3d.core import Filename, Multifile, StringStream

import streamer
from bench.measuring import Row, duration, race, terrain

ENTRIES = 100_000
READS = 10_000


def run(scratch: Path) -> Iterator[Row]:
    yield from _reads(scratch)
    yield from _sizes(scratch)


def _reads(scratch: Path) -> Iterator[Row]:
    rng = random.Random(0)
    files = {f"assets/{n % 100}/{n}.bin": rng.randbytes(rng.randrange(200, 2000)) for n in range(ENTRIES)}
    names = rng.sample(list(files), READS)
    # Noise, which all three store as it is, so that this compares containers and not codecs.
    with streamer.Pack.create(scratch / "p.pak") as pack, zipfile.ZipFile(scratch / "p.zip", "w") as archive:
        for name, data in files.items():
            pack.write(name, data)
            archive.writestr(name, data)
    multifile = _multifile(scratch / "p.mf", files)

    def first_of_pack() -> None:
        with streamer.Pack.open(scratch / "p.pak") as pack:
            assert pack.read(names[0]) == files[names[0]]

    def first_of_zip() -> None:
        with zipfile.ZipFile(scratch / "p.zip") as archive:
            assert archive.read(names[0]) == files[names[0]]

    first = race({"ours": first_of_pack, "zipfile": first_of_zip}, 5)
    measure = f"Open {ENTRIES:,} entries and read one, times faster"
    beside = f"`zipfile`: {duration(first['zipfile'])}"
    yield Row(measure, duration(first["ours"]), beside, first["zipfile"] / first["ours"], at_least=100)

    with streamer.Pack.open(scratch / "p.pak") as pack, zipfile.ZipFile(scratch / "p.zip") as archive:
        readers = {
            "ours": pack.read,
            "`zipfile`": archive.read,
            "Multifile": lambda name: multifile.read_subfile(multifile.find_subfile(name)),
        }
        assert all(read(name) == files[name] for read in readers.values() for name in names)
        times = race({who: lambda read=read: [read(name) for name in names] for who, read in readers.items()}, 7)
    for peer in ("`zipfile`", "Multifile"):
        ours, beside = duration(times["ours"] / READS), f"{peer}: {duration(times[peer] / READS)}"
        yield Row("A random read, times faster", ours, beside, times[peer] / times["ours"], at_least=1)


def _multifile(location: Path, files: dict[str, bytes]) -> Multifile:
    multifile, streams = Multifile(), {name: StringStream(data) for name, data in files.items()}
    multifile.open_write(Filename.from_os_specific(str(location)))
    for name in sorted(streams):
        multifile.add_subfile(name, streams[name], 0)
    multifile.close()
    multifile.open_read(Filename.from_os_specific(str(location)))
    return multifile


def _sizes(scratch: Path) -> Iterator[Row]:
    for name, side in (("small", 1024), ("old", 2048)):
        with streamer.create(scratch / name, [streamer.Raster("height", "i2", border=2)]) as editor:
            editor.write_samples("height", 0, 0, terrain(side))
        streamer.build(scratch / name, scratch / f"{name}.pak", levels=name == "old")
    with streamer.edit(scratch / "old") as editor:
        editor.write_block("height", 256, 256, np.full((4, 4), 99))  # At a corner, so four fields' borders change.
    streamer.build(scratch / "old", scratch / "new.pak")
    command = [sys.executable, "-m", "streamer", "pack", "diff", "old.pak", "new.pak", "update.patch"]
    subprocess.run(command, cwd=scratch, check=True, capture_output=True)
    patch_bytes = (scratch / "update.patch").stat().st_size
    yield Row("Patch for one block of a 2 km world", f"{patch_bytes / 1000:.1f} kB", "100 kB", patch_bytes / 1e5, 1)

    sizes = []
    for shuffle in ("shuffle", "bitshuffle"):
        codec, store = zarr.codecs.BloscCodec(cname="zstd", clevel=9, shuffle=shuffle), {}
        zarr.create_array(store, data=terrain(1024), chunks=(32, 32), compressors=codec)
        sizes.append(sum(map(len, store.values())))
    ours = (scratch / "small.pak").stat().st_size
    beside = f"Zarr, Blosc zstd 9: {min(sizes) / 1000:,.0f} kB"
    yield Row(
        "1024×1024 samples with borders, without levels", f"{ours / 1000:,.0f} kB", beside, ours / min(sizes), 0.75
    )
