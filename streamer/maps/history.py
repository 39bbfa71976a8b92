"""The undo history on disk. `steps.py` says what a step holds.

Steps are numbered files that never change. The *head* says which of them count, and it changes inside the map's own
commit, under the same journal, so no crash can part the two. A new step's number may still belong to a step that
could be redone, so it is *staged* under another name until its commit stands. Nothing here lists the steps or keeps
them in memory: a commit costs the same however many there are.
"""

import itertools
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from streamer.errors import CorruptDataError, InvalidInputError, NotFoundError, os_errors
from streamer.files.storage import disk
from streamer.formats import history
from streamer.formats.history import Head, Step
from streamer.model import limits

LIMIT_BYTES = 256 * limits.MIB
_SMALLEST_FILE_BYTES = 4096


class History:
    """The history's files. For the holder of the editor's lock, when there is no journal."""

    def __init__(self, world: Path) -> None:
        self._folder = world / history.FOLDER

    def neighbour(self, *, forwards: bool) -> tuple[Step, Head] | None:
        """The step to redo, or the one to undo turned backwards, and the head to commit with it."""
        try:
            head = self.settle()
            number = head.cursor if forwards else head.cursor - 1
            if not head.first <= number < head.end:
                return None
            location = self._step(number)
            if not disk.is_file(location):
                raise CorruptDataError(f"{location}: the undo history is damaged: this step is missing")
            step = history.decode_step(disk.read(location), number, str(location))
        except CorruptDataError as error:
            raise CorruptDataError(f"{error}. The map is unharmed, and new commits can be undone") from None
        return (
            (step, replace(head, cursor=number + 1)) if forwards else (step.backwards(), replace(head, cursor=number))
        )

    def stage(self, step: Step | None) -> Head:
        """Write a new step, and return the head to commit with it. None is a commit that cannot be undone."""
        try:
            head = self.settle()
        except (CorruptDataError, InvalidInputError):
            head = self._start_again()
        disk.make_folder(self._folder)
        data = None if step is None else history.encode_step(head.cursor, step)
        if data is None or len(data) > LIMIT_BYTES:
            # Skipping just this step would make the next undo take back an older commit from under it.
            return Head(head.end, head.end, head.end, 0, head.serial)
        with disk.File.create(self._staged(head.serial + 1)) as file:
            file.write(0, data)
            file.sync()  # Its name is synced with the head's, in the same folder.
        first, kept_bytes = head.first, head.size_bytes - sum(map(self._size_bytes, range(head.cursor, head.end)))
        new_bytes = max(len(data), _SMALLEST_FILE_BYTES)
        while first < head.cursor and kept_bytes + new_bytes > LIMIT_BYTES:
            first, kept_bytes = first + 1, kept_bytes - self._size_bytes(first)
        if first == head.cursor or kept_bytes < 0:  # Damage to a file's size would otherwise skew the sum for ever.
            kept_bytes = 0
        return Head(first, head.cursor + 1, head.cursor + 1, kept_bytes + new_bytes, head.serial + 1)

    def settle(self) -> Head:
        """Bring the files into line with the head. If this is cut short, the next call goes on."""
        head = self._head()
        if disk.is_file(staged := self._staged(head.serial)):
            with os_errors(staged):
                disk.system.replace(staged, self._step(head.end - 1))
        if disk.is_file(abandoned := self._staged(head.serial + 1)):
            disk.remove(abandoned)
        for outwards in (itertools.count(head.first - 1, -1), itertools.count(head.end)):
            # The farthest goes first, so that those that are left can always be found from the head.
            for location in reversed(list(itertools.takewhile(disk.is_file, map(self._step, outwards)))):
                disk.remove(location)
        return head

    def _head(self) -> Head:
        location = self._folder / history.HEAD_NAME
        with suppress(NotFoundError):
            return history.decode_head(disk.read(location), str(location))
        if disk.is_file(self._folder) or any(self._folder.glob(f"*{history.STEP_SUFFIX}")):
            raise CorruptDataError(f"{location}: the undo history is damaged: its head is missing")
        return Head()

    def _start_again(self) -> Head:
        with os_errors(self._folder):
            for location in list(self._folder.iterdir()) if disk.is_folder(self._folder) else [self._folder]:
                if disk.is_file(location):
                    disk.remove(location)
        return Head()

    def _size_bytes(self, number: int) -> int:
        with suppress(OSError):
            return max(self._step(number).stat().st_size, _SMALLEST_FILE_BYTES)
        return _SMALLEST_FILE_BYTES

    def _step(self, number: int) -> Path:
        return self._folder / f"{number}{history.STEP_SUFFIX}"

    def _staged(self, serial: int) -> Path:
        return self._folder / f"{serial}{history.STAGED_SUFFIX}"
