"""`streamer pack`."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import options
from streamer.errors import InvalidInputError
from streamer.files.packs import compaction, patches, writer
from streamer.files.packs.reader import PackReader
from streamer.files.storage import disk
from streamer.files.vfs import packing
from streamer.files.vfs.archives import Archives
from streamer.files.vfs.volume import Volume
from streamer.model import checks
from streamer.tools import terminal

app = typer.Typer(help="Make, read, patch and compact packs.", no_args_is_help=True)

_Pack = Annotated[Path, typer.Argument(help="The pack.")]
_Folder = Annotated[Path, typer.Argument(help="The folder.")]
_Patch = Annotated[Path, typer.Argument(help="The patch.")]


@app.command()
def create(folder: _Folder, pack: _Pack, key_file: options.KeyFile = None) -> None:
    """Put every file of a folder into a new pack, as it is."""
    with terminal.progress("Packing") as report:
        count, warnings = packing.create(folder, pack, options.key_in(key_file), report)
    for warning in warnings:
        terminal.warn(warning)
    terminal.say(f"Packed {count:,} files into {pack}: {terminal.size(pack.stat().st_size)}.")


@app.command("list")
def list_files(pack: _Pack, key_file: options.KeyFile = None) -> None:
    """Print the path of each file in a pack or zip."""
    with _volume(pack, key_file) as volume:
        for entry in volume.walk():
            terminal.say(entry.path)


@app.command()
def extract(pack: _Pack, folder: _Folder, key_file: options.KeyFile = None) -> None:
    """Write the files of a pack or zip into a folder, and never outside it."""
    with _volume(pack, key_file) as volume, terminal.progress("Extracting") as report:
        count = packing.extract(volume, folder, report)
    terminal.say(f"Extracted {count:,} files into {folder}.")


@app.command()
def compact(
    pack: _Pack,
    budget_mb: Annotated[float | None, typer.Option(help="Move about this much, then stop.")] = None,
    key_file: options.KeyFile = None,
) -> None:
    """Close the holes that patches leave. It is safe to interrupt, and games may read meanwhile."""
    budget = math.inf if budget_mb is None else checks.number(budget_mb, "--budget-mb", 0, math.inf) * 1e6
    with writer.opened(pack, options.key_in(key_file)) as changes, terminal.progress("Compacting") as report:
        before, total, moved = compaction.wasted_bytes(changes.reader), min(budget, changes.file.size_bytes()), 0

        def on_moved(size_bytes: int) -> None:
            nonlocal moved
            moved += size_bytes
            report(moved / total, f"{terminal.size(moved)} moved")

        compaction.Compaction(changes.file, changes.reader, on_moved).run(budget)
        after = compaction.wasted_bytes(changes.reader)
    terminal.say(f"{pack}: {terminal.size(after)} wasted, from {terminal.size(before)}.")


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(help="The pack that players have.")],
    new: Annotated[Path, typer.Argument(help="The pack that they should have.")],
    patch: _Patch,
    key_file: options.KeyFile = None,
) -> None:
    """Make a patch that turns OLD into NEW."""
    key = options.key_in(key_file)
    if patch.resolve() in (old.resolve(), new.resolve()):
        raise InvalidInputError(f"{patch} is one of the packs; name another file for the patch")
    with disk.File.open(old) as before, disk.File.open(new) as after, terminal.progress("Comparing") as report:
        recipe = patches.diff(PackReader(before, key), PackReader(after, key), patch, key, report)
    size = terminal.size(patch.stat().st_size)
    terminal.say(
        f"Wrote {patch}: {size}, with {len(recipe.steps):,} files to write and {len(recipe.removals):,} to remove."
    )


@app.command()
def apply(pack: _Pack, patch: _Patch, key_file: options.KeyFile = None) -> None:
    """Patch a pack in place, all or nothing. Games may read it meanwhile."""
    key = options.key_in(key_file)
    with disk.File.open(patch) as file, writer.opened(pack, key) as changes, terminal.progress("Patching") as report:
        changed = patches.apply(changes, PackReader(file, key), report)
    terminal.say(f"Patched {pack}." if changed else f"{pack} already has this patch.")


@contextmanager
def _volume(pack: Path, key_file: Path | None) -> Iterator[Volume]:
    with closing(Archives(options.key_in(key_file), None).open_location(pack)) as volume:
        for warning in volume.left_out:
            terminal.warn(warning)
        yield volume
