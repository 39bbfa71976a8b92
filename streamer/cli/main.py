"""The list of commands, and the one place where an error becomes a message."""

import io
import os
import sys

import typer

from streamer.cli import demo, fields, fly, imports, info, packs, release, view
from streamer.errors import StreamerError
from streamer.tools import terminal

app = typer.Typer(
    help="Stream a game world far larger than memory without dropping a frame.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(fly.fly)
app.command()(view.view)
app.command()(info.info)
app.command()(release.build)
app.command()(release.verify)
app.add_typer(imports.app, name="import")
app.add_typer(packs.app, name="pack")
app.add_typer(fields.app, name="field")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the console cannot show is no reason to fail.
    try:
        app(prog_name="streamer")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (StreamerError, OSError, MemoryError) as error:
        sys.exit(terminal.printable(f"error: {str(error) or 'out of memory'}"))
