"""A pack, for tools."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import BinaryIO, Literal, Self

from streamer.errors import InvalidInputError, NotFoundError
from streamer.files.packs import compaction, writer
from streamer.files.packs.reader import PackReader, Snapshot
from streamer.files.storage import disk
from streamer.files.storage.disk import Location, location_of
from streamer.formats.cipher import checked_key
from streamer.formats.segments import SEGMENT_BYTES
from streamer.model import checks, paths
from streamer.model.paths import PathText


class Pack:
    """Many files in one. Get one from `Pack.create` or `Pack.open`; its calls wait for the disk.

    A reader follows other processes' commits, and any thread may use it. A writer is for one thread. Leaving `with`
    commits; leaving it by an exception drops the changes.
    """

    def __init__(self, reader: PackReader, changes: writer.PackWriter | None, cleanup: ExitStack) -> None:
        self._reader = reader
        self._writer = changes
        self._cleanup: ExitStack | None = cleanup.pop_all()
        self._loss: BaseException | None = None

    @classmethod
    def create(cls, path: Location, *, encryption_key: bytes | None = None) -> Self:
        """A new, empty pack, open for writing."""
        location = location_of(path)
        if disk.exists(location):
            raise InvalidInputError(f'{location} already exists; patch it with Pack.open(path, "w"), or remove it')
        with writer.replacing(location, checked_key(encryption_key)):
            pass
        return cls.open(location, "w", encryption_key=encryption_key)

    @classmethod
    def open(cls, path: Location, mode: Literal["r", "w"] = "r", *, encryption_key: bytes | None = None) -> Self:
        """Mode "w" patches in place, and raises `LockedError` if another writer has the pack."""
        location, key = location_of(path), checked_key(encryption_key)
        if mode not in ("r", "w"):
            raise InvalidInputError(f'mode must be "r" or "w", not {mode!r}')
        with ExitStack() as cleanup:
            if mode == "r":
                return cls(PackReader(cleanup.enter_context(disk.File.open(location)), key), None, cleanup)
            changes = cleanup.enter_context(writer.opened(location, key))
            return cls(changes.reader, changes, cleanup)

    def read(self, name: PathText) -> bytes:
        self._check_open()
        return self._reader.at_newest(partial(self._read, paths.clean(name)))

    def names(self) -> Iterator[str]:
        """The path of every file, sorted, as it is stored."""
        self._check_open()
        return (record.path for record in (self._writer or self._reader).files())

    def write(self, name: PathText, data: bytes | BinaryIO) -> None:
        """Add or replace a file. `data` may be an open binary file, which need not fit in memory."""
        changes, path = self._changes(), paths.file_path(name)
        if isinstance(data, bytes | bytearray | memoryview):
            changes.write(path, bytes(data))
        elif hasattr(data, "read") and isinstance(data.read(0), bytes):
            changes.write_pieces(path, iter(partial(data.read, SEGMENT_BYTES), b""))
        else:
            raise InvalidInputError(f'"{path}": data must be bytes or a binary file, not {type(data).__name__}')

    def remove(self, name: PathText) -> None:
        self._changes().remove(paths.file_path(name))

    def commit(self) -> None:
        """Make all changes visible and durable at once. If it raises, they are here to be committed again."""
        self._changes().commit()

    @property
    def wasted_bytes(self) -> int:
        """The bytes of the file that the last commit does not use."""
        self._check_open()
        return compaction.wasted_bytes(self._reader)

    def compact(self, budget_bytes: int | None = None) -> int:
        """Commit, then move about that many bytes to close holes. Returns the bytes still wasted.

        It may be interrupted anywhere, and readers carry on meanwhile. Repeated, it reaches 0.
        """
        budget = math.inf if budget_bytes is None else checks.number(budget_bytes, "budget_bytes", 0, math.inf)
        self.commit()
        compaction.Compaction(self._changes().file, self._reader).run(budget)
        return self.wasted_bytes

    def close(self) -> None:
        """Commit, and let go of the file. If the commit raises, the pack stays open with its changes.

        Leaving `with` always lets go. If its commit failed, this raises that error again.
        """
        if self._loss is not None:
            raise self._loss
        if self._writer is not None and self._cleanup is not None:
            self._writer.commit()
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                self.close()
        except BaseException as failure:
            self._loss = failure  # The changes lie in the file's free space, which is the next writer's.
            raise
        finally:
            self._release()

    def _read(self, path: str, snapshot: Snapshot) -> bytes:
        if self._writer is None:
            record = self._reader.find(snapshot, path)
        else:
            self._writer.flush()
            record = self._writer.find(path)
        if record is None or record.is_folder:
            raise NotFoundError(f'there is no file "{path}" in {self._reader.name}')
        return self._reader.contents(record)

    def _changes(self) -> writer.PackWriter:
        self._check_open()
        if self._writer is None:
            raise InvalidInputError(f'{self._reader.name} is open for reading; open it with mode "w" to change it')
        return self._writer

    def _check_open(self) -> None:
        if self._cleanup is None:
            raise InvalidInputError(f"{self._reader.name} is closed")

    def _release(self) -> None:
        cleanup, self._cleanup = self._cleanup, None
        if cleanup is not None:
            cleanup.close()
