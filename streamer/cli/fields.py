"""`streamer field`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streamer.errors import InvalidInputError
from streamer.maps import checkouts
from streamer.model import checks, limits
from streamer.model.grid import FIELD_BLOCKS, Cell
from streamer.tools import terminal
from streamer.tools.team import drivers, setup, versions, workflow
from streamer.tools.team.clone import Clone
from streamer.tools.team.merging import ConflictError
from streamer.tools.team.working_tree import WorkingTree

app = typer.Typer(help="Check fields out and in through git, and merge them by block.", no_args_is_help=True)

_World = Annotated[Path, typer.Argument(help="The world's folder, in a git working tree.")]
_Fields = Annotated[list[str], typer.Argument(metavar="FX,FZ...", help="Fields, such as 0,0 or -1,-2.")]
_FIELD = re.compile(r"\s*([-+]?[0-9]{1,20})\s*,\s*([-+]?[0-9]{1,20})\s*")
_FARTHEST = limits.BLOCK_COORDINATE // FIELD_BLOCKS
_TAKES_FIELDS = {"ignore_unknown_options": True}  # Or -1,-2 would be taken for an option.


class Side(StrEnum):
    OURS = "ours"
    THEIRS = "theirs"


@app.command("setup")
def set_up(
    world: _World,
    exclusive: Annotated[
        bool | None, typer.Option(help="Whether editors, in every clone, commit only to checked-out fields.")
    ] = None,
) -> None:
    """Make git merge and compare fields block by block. Run it once in each clone."""
    clone = Clone(world)
    setup.install_drivers(clone)
    setup.mark_files(clone)
    if exclusive is not None:
        setup.set_exclusive(clone, exclusive)
    if not setup.is_marked(clone):
        raise InvalidInputError(f"{world}: a later line overrides the attributes of fields; put ours last")
    terminal.say(f"Git now merges the fields of {world} block by block.")
    if checkouts.is_exclusive(clone.folder):
        terminal.say("A field must be checked out before an editor commits to it.")
    if setup.is_ignored(clone):
        terminal.warn(f"git ignores {world}, so `git add` skips its new fields and `git pull` may overwrite them")
    tree = WorkingTree(clone)
    unshared = setup.unshared(clone, tree)
    if setup.leaving_lfs(clone, tree, unshared):
        unshared.append("the fields that were in Git LFS")
    if unshared:
        terminal.say(f"Commit {', '.join(unshared)}, or let the next check-in do it.")


@app.command()
def status(world: _World) -> None:
    """Show who holds which fields, and the blocks that changed here since the last git commit."""
    with workflow.opened(world, terminal.warn) as team:
        fields = team.status()
    if fields:
        rows = [(checkouts.spelled(each.cell), _holder(each), each.changes) for each in fields]
        terminal.table(rows, ("Field", "Checked out by", "Changed here"))
    else:
        terminal.say("No check-outs or changes to show.")


@app.command(context_settings=_TAKES_FIELDS)
def checkout(world: _World, fields: _Fields) -> None:
    """Lock fields, all or none, and bring them up to date."""
    cells = _cells(fields)
    with workflow.opened(world, terminal.warn) as team:
        team.check_out(cells)
    terminal.say(f"Checked out {checkouts.named(cells)}.")


@app.command()
def checkin(
    world: _World, message: Annotated[str, typer.Option("--message", "-m", help="The commit's message.")]
) -> None:
    """Commit the fields that you hold, push, and release them."""
    with workflow.opened(world, terminal.warn) as team:
        cells = team.check_in(message)
    if cells is None:
        terminal.say("Nothing is checked out, and there is nothing to check in.")
    else:
        terminal.say(f"Checked in {checkouts.named(cells)}." if cells else "Checked in the world's settings.")


@app.command(context_settings=_TAKES_FIELDS)
def revert(world: _World, fields: _Fields) -> None:
    """Discard your changes to fields, and release them."""
    cells = _cells(fields)
    with workflow.opened(world, terminal.warn) as team:
        team.revert(cells)
    terminal.say(f"Reverted {checkouts.named(cells)}.")


@app.command("break", context_settings=_TAKES_FIELDS)
def break_locks(world: _World, fields: _Fields) -> None:
    """Remove forgotten locks, whoever holds them. Nobody's changes are touched."""
    cells = _cells(fields)
    with workflow.opened(world, terminal.warn) as team:
        broken = team.break_locks(cells)
    for lock in broken:
        terminal.say(f"Broke the lock of {lock.email} on {checkouts.named([lock.cell])}.")
    if free := set(cells).difference(lock.cell for lock in broken):
        terminal.say(f"Nobody held {checkouts.named(free)}.")


@app.command(context_settings=_TAKES_FIELDS)
def resolve(
    world: _World, fields: _Fields, keep: Annotated[Side, typer.Option(help="Whose conflicting blocks to keep.")]
) -> None:
    """After a conflict in git, choose one side's conflicting blocks and keep all other changes of both."""
    cells = _cells(fields)
    drivers.resolve(Clone(world), cells, keep_ours=keep is Side.OURS)
    terminal.say(f"Resolved {checkouts.named(cells)}; go on with git.")


@app.command(hidden=True)
def git_merge(path: str, base: Path, ours: Path, theirs: Path) -> None:
    if conflicts := drivers.merge(path, base, ours, theirs):
        for address in conflicts:
            terminal.complain(f"{path}: both sides changed {address}")
        command = checkouts.hint("resolve", Path(path).parent.parent, [versions.cell_of(path)])
        raise ConflictError(f"{path}: both sides are kept; choose with {command} and --keep ours or --keep theirs")


@app.command(hidden=True)
def git_diff(arguments: list[str]) -> None:
    for line in drivers.diff(arguments):
        terminal.say(line)


@app.command(hidden=True)
def git_text(location: Path) -> None:
    for line in drivers.listing(location):
        terminal.say(line)


def _cells(words: list[str]) -> list[Cell]:
    cells = set()
    for word in words:
        if (match := _FIELD.fullmatch(word)) is None:
            raise InvalidInputError(f'"{word}" is not a field; write FX,FZ, such as 0,0 or -1,-2')
        fx, fz = (checks.whole(int(part), f"each of {word}", -_FARTHEST, _FARTHEST) for part in match.groups())
        cells.add((fx, fz))
    return sorted(cells)


def _holder(field: workflow.FieldStatus) -> str:
    lock = field.lock
    holder = f"{lock.email}{' (here)' * lock.is_ours} since {lock.since}" if lock else "-"
    return f"{holder} (your lock was broken)" if field.is_lost else holder
