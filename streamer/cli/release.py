"""`streamer build` and `streamer verify`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import options
from streamer.errors import CorruptDataError
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from streamer.maps.build import build_pack
from streamer.maps.verify import Verifier
from streamer.tools import terminal


def build(
    world: Annotated[Path, typer.Argument(help="The world's folder.")],
    pack: Annotated[Path, typer.Argument(help="The pack to write.")],
    key_file: options.KeyFile = None,
) -> None:
    """Make the release form of a world: one pack, encrypted if a key is given."""
    with terminal.progress("Building") as report:
        warnings = build_pack(world, pack, options.key_in(key_file), None, report)
    for warning in warnings:
        terminal.warn(warning)
    terminal.say(f"Built {pack}: {terminal.size(pack.stat().st_size)}.")


def verify(source: options.Source, key_file: options.KeyFile = None) -> None:
    """Read all of a world, pack or zip, and name whatever is damaged."""
    with ExitStack() as cleanup, terminal.progress("Verifying") as on_progress:
        files = Files(mounts.mounted(source, cleanup, options.key_in(key_file)))
        (mount,), name = files.mounts(), files.name
        report = Verifier(files, mount._archives).run(mount._volume, on_progress)
    for warning in report.warnings:
        terminal.warn(warning)
    for damage in report.damage:
        terminal.complain(damage)
    if report.damage:
        raise CorruptDataError(f"{name}: {len(report.damage)} of its items cannot be read")
    terminal.say(f"{name} is sound: {report.checked:,} items checked.")
