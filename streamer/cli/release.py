"""`streamer build` and `streamer verify`."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import options
from streamer.errors import CorruptDataError
from streamer.maps.build import build_pack
from streamer.maps.verify import verify_source
from streamer.tools import all_cores, terminal


def build(
    world: Annotated[Path, typer.Argument(help="The world's folder.")],
    pack: Annotated[Path, typer.Argument(help="The pack to write.")],
    key_file: options.KeyFile = None,
    levels: Annotated[bool, typer.Option(help="Store levels of detail. Without them, games work them out.")] = True,
) -> None:
    """Make the release form of a world: one pack, encrypted if a key is given. Only what has changed is redone."""
    with terminal.progress("Building") as report, all_cores.executor() as executor:
        warnings = build_pack(world, pack, options.key_in(key_file), executor, levels, report)
    for warning in warnings:
        terminal.warn(warning)
    terminal.say(f"Built {pack}: {terminal.size(pack.stat().st_size)}.")


def verify(source: options.Source, key_file: options.KeyFile = None) -> None:
    """Read all of a world, pack or zip, and name whatever is damaged."""
    with terminal.progress("Verifying") as on_progress:
        report = verify_source(source, options.key_in(key_file), on_progress)
    for warning in report.warnings:
        terminal.warn(warning)
    for damage in report.damage:
        terminal.complain(damage)
    if report.damage:
        raise CorruptDataError(f"{report.name}: {len(report.damage)} of its items cannot be read")
    terminal.say(f"{report.name} is sound: {report.checked:,} items checked.")
