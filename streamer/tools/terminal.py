"""Output for people. Names from users' files are always printed as text, never as markup or escape codes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(text: str) -> None:
    print(printable(text))


def warn(text: str) -> None:
    complain(f"warning: {text}")


def complain(text: str) -> None:
    print(printable(text), file=sys.stderr)


def table(rows: Iterable[Sequence[str]], headings: Sequence[str] = ()) -> None:
    grid = Table(box=None, show_header=bool(headings), pad_edge=False)
    for row in rows:
        while len(grid.columns) < len(row):
            grid.add_column(headings[len(grid.columns)] if headings else "", overflow="fold")
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 500).print(grid)


def size(size_bytes: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size_bytes < 1000:
            return f"{size_bytes:.{0 if unit == 'bytes' else 1}f} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.1f} GB"


@contextmanager
def progress(what: str) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and nothing elsewhere. Call the result with the share done and, if you like, a note."""
    if not sys.stderr.isatty():
        yield lambda share, note="": None
        return
    columns = TextColumn(what), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, note="": bar.update(task, completed=share, description=printable(note))
