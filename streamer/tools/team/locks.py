"""Locks on fields, as refs on the remote. docs/formats.md is the specification.

The one thing that every git server does is to move refs only from the values that the client names, all or none. So
a lock is a ref created from nothing, and it is released by deleting it from the value that its holder saw.

Each ref and its value lengthen git's command line, and Windows allows 32,767 characters. Git cannot be handed them in
another way, and over HTTP it repeats them to a program of its own. So very many locks take several pushes.
"""

import hashlib
import os
import secrets
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from streamer.errors import LockedError, NetworkError
from streamer.files.storage import disk
from streamer.formats import field
from streamer.maps import checkouts
from streamer.model import paths
from streamer.model.grid import Cell
from streamer.tools.team.clone import Clone
from streamer.tools.team.git import GitError, overriding

_SHARED = "refs/streamer/locks"
_SEEN = "refs/streamer/seen"
_CLONE_ID = "streamer-clone-id"
_ATTEMPTS = 3
_PUSH_CHARACTERS = 28_000
_COLUMNS = "refname:lstrip=-1", "objectname", "authoremail:trim", "authordate:iso", "contents:body"


class Lock(Struct, frozen=True):
    cell: Cell
    oid: str
    email: str
    since: str
    is_ours: bool
    """Taken in this clone, and by this person: a second clone has other changes, and a copied one another owner."""

    def __str__(self) -> str:
        return f"field {checkouts.spelled(self.cell)} is checked out by {self.email} since {self.since}"


class Locks:
    """One world's locks on one remote."""

    def __init__(self, clone: Clone, remote: str) -> None:
        self._clone, self._git, self._remote = clone, clone.git, remote
        place = paths.fold(clone.prefix).encode(errors="surrogateescape")
        self._world = hashlib.sha256(place).hexdigest()[:16]

    def fetch(self) -> dict[Cell, Lock]:
        """Ask the remote. Locks that this clone has lost are noted, so that the editor stops trusting them."""
        seen = f"{_SEEN}/{self._world}/"
        self._git.fetch(self._remote, f"+{_SHARED}/{self._world}/*:{seen}*")
        columns = "".join(f"%({column})%00" for column in _COLUMNS)
        locks = {}
        for row in self._git.run("for-each-ref", f"--format={columns}", seen).split(b"\0\n")[:-1]:
            name, oid, email, since, body = row.decode(errors="replace").split("\0")
            if cell := field.field_named(f"{name}.field"):
                is_ours = f"Clone: {self._clone_id}" in body and email == self._email
                locks[cell] = Lock(cell, oid, email, since, is_ours)
        checkouts.note_locks(self._clone.folder, held(locks))
        return locks

    def take(self, cells: Collection[Cell]) -> list[Lock]:
        """Lock all these fields or none. Returns the locks that this clone did not have before."""
        locks = self.fetch()
        before = held(locks)
        self._refuse_taken(cells, locks)
        try:
            return [lock for lock in self._take(cells, locks) if lock.cell not in before]
        except BaseException:
            with suppress(NetworkError):
                self.release_held(set(cells) - before.keys())
            raise

    def release(self, locks: Iterable[Lock]) -> None:
        """Remove these very locks. If one was broken, those that share its push stay."""
        by_cell = {lock.cell: lock for lock in locks}
        for batch in self.batches(list(by_cell)):
            self.push(None, [by_cell[cell] for cell in batch])

    def release_held(self, cells: Collection[Cell]) -> None:
        """Remove whichever of these the remote says that this clone holds."""
        self.release(lock for cell, lock in held(self.fetch()).items() if cell in cells)

    def push(self, refspec: str | None, releasing: Iterable[Lock]) -> None:
        """Push a refspec and remove one batch of locks, in one step. If one was broken, nothing happens."""
        leases = {self._ref(lock.cell): lock.oid for lock in releasing}
        if refspecs := [*filter(None, [refspec]), *(f":{ref}" for ref in leases)]:
            self._push(leases, refspecs, is_work=refspec is not None)

    def batches(self, cells: Sequence[Cell]) -> list[Sequence[Cell]]:
        """As many in each as one push can name."""
        longest = max(map(self._ref, cells), key=len, default="")
        count = _PUSH_CHARACTERS // len(f"--force-with-lease={longest}:{self._git.no_oid} :{longest} ")
        return [cells[start : start + count] for start in range(0, len(cells), count)]

    def _take(self, cells: Collection[Cell], locks: dict[Cell, Lock]) -> list[Lock]:
        failures: list[NetworkError] = []
        while free := [cell for cell in cells if cell not in locks]:
            if len(failures) == _ATTEMPTS:
                raise failures[-1]
            try:
                locks |= {lock.cell: lock for lock in self._create(free)}
            except NetworkError as error:
                # Who won is for the remote to say. Two pushes can stop each other, and a reply can get lost.
                failures.append(error)
                locks = self.fetch()
                self._refuse_taken(cells, locks)
        return [locks[cell] for cell in cells]

    def _create(self, cells: Sequence[Cell]) -> list[Lock]:
        world = self._clone.prefix.rstrip("/") or "."
        body = f"World: {world}\nClone: {self._clone_id}\nNonce: {secrets.token_hex(8)}"
        author = {"GIT_AUTHOR_EMAIL": self._email}  # Asking for it first gives the better message when there is none.
        message = os.fsencode(f"Check out {checkouts.named(cells)}\n\n{body}\n")
        make = *overriding("i18n.commitEncoding=UTF-8"), "commit-tree", self._git.tree_of(None)
        commit = self._git.text(*make, stdin=message, env=author)
        for batch in self.batches(sorted(cells)):
            refs = list(map(self._ref, batch))
            self._push(dict.fromkeys(refs, ""), [f"{commit}:{ref}" for ref in refs], is_work=False)
        return [Lock(cell, commit, self._email, "now", is_ours=True) for cell in cells]

    def _push(self, leases: dict[str, str], refspecs: Sequence[str], *, is_work: bool) -> None:
        options = ["--quiet", "--atomic", "--no-follow-tags", "--verify" if is_work else "--no-verify"]
        if not is_work:
            options.append("--recurse-submodules=no")
        elif self._git.ask("config", "push.recurseSubmodules") == "only":  # Git would skip ours, and report success.
            options.append("--recurse-submodules=on-demand")
        options += [f"--force-with-lease={ref}:{oid}" for ref, oid in leases.items()]
        self._git.talk("push", options, self._remote, refspecs)

    def _refuse_taken(self, cells: Collection[Cell], locks: dict[Cell, Lock]) -> None:
        if taken := [locks[cell] for cell in sorted(cells) if cell in locks and not locks[cell].is_ours]:
            holders = "; ".join(f"{lock}{', in another clone' * (lock.email == self._email)}" for lock in taken)
            command = checkouts.hint("break", self._clone.folder, [lock.cell for lock in taken])
            raise LockedError(f"{holders}; if that was forgotten, run {command}")

    def _ref(self, cell: Cell) -> str:
        return f"{_SHARED}/{self._world}/{cell[0]}_{cell[1]}"

    @cached_property
    def _email(self) -> str:
        try:
            identity = self._git.run("var", "GIT_AUTHOR_IDENT").decode(errors="replace")
        except GitError:
            identity = ""
        if not (email := identity.partition("<")[2].partition(">")[0]):
            raise GitError("a lock names its holder; set `git config user.name` and `git config user.email` first")
        return email

    @cached_property
    def _clone_id(self) -> str:
        """Kept with git's own files, where neither `git clean` nor moving the clone loses it."""
        location = self._clone.git_folder / _CLONE_ID
        if not disk.exists(location):
            disk.write_whole(location, secrets.token_hex(16).encode())
        return location.read_text("ascii", "replace")


def held(locks: dict[Cell, Lock]) -> dict[Cell, Lock]:
    return {cell: lock for cell, lock in locks.items() if lock.is_ours}
