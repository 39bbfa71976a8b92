"""Getting bytes into a pack so that a crash leaves it wholly old or wholly new.

New bytes go only where the current commit has none. Then: sync, write the first header, sync, and copy it over the
second. A torn first header leaves the second, and the old commit. Keeping both the same afterwards means that damage
to one of them can never bring an old commit back.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TypeAlias

from streamer.errors import CorruptDataError, StreamerError
from streamer.files.packs.reader import PackReader
from streamer.files.packs.space import Layout, Space
from streamer.files.storage import disk
from streamer.formats import frames, pack
from streamer.formats.cipher import Cipher
from streamer.formats.pack import Extent, Header

_BUFFER_BYTES = 2**20
_NOWHERE = Extent(0, 0, 0)

Branch: TypeAlias = tuple[bytes, Extent | bytes]
"""A leaf's first key, and either where it lies or its new bytes."""


def start_pack(file: disk.File, cipher: Cipher, generation: int) -> None:
    file.write(0, pack.encode_header(Header(generation, _NOWHERE, cipher.key_check)) * 2)


class Commit:
    """One commit in the making. Only the holder of the pack's lock may make one, and it is used once."""

    def __init__(self, file: disk.File, reader: PackReader) -> None:
        self._file = file
        self._reader = reader
        self._buffer = bytearray()
        self._buffer_offset = 0
        self.base = Layout(reader, reader.snapshot())
        self.space: Space = self.base.free_space()
        if self.base.end > file.size_bytes():
            raise CorruptDataError(f"{reader.name} is damaged: the file ends too early")
        header = pack.encode_header(self.base.snapshot.header)
        for offset in (0, pack.SLOT_BYTES):
            if self.base.snapshot.slots[offset : offset + pack.SLOT_BYTES] != header:
                # The last writer died mid-commit. Its header must be safe before the space that it freed is reused.
                file.sync()
                file.write(offset, header)

    def put(self, data: bytes, offset: int | None = None) -> Extent:
        """Write to free space. Neighbouring small writes are gathered into one."""
        offset = self.space.take(len(data)) if offset is None else offset
        if offset != self._buffer_offset + len(self._buffer) or len(self._buffer) >= _BUFFER_BYTES:
            self.flush()
            self._buffer_offset = offset
        self._buffer += data
        return Extent(offset, len(data), frames.digest(data))

    def flush(self) -> None:
        if self._buffer:
            self._file.write(self._buffer_offset, bytes(self._buffer))
            self._buffer = bytearray()

    def publish(self, branches: Iterable[Branch], at: int | None = None) -> None:
        """Write the index, from `at` if that is given, and make it the pack's."""

        def put(data: bytes, purpose: bytes) -> Extent:
            nonlocal at
            extent = self.put(self._reader.cipher.encrypt(data, purpose), at)
            at = None if at is None else at + extent.size_bytes
            return extent

        leaves = [(key, leaf if isinstance(leaf, Extent) else put(leaf, b"leaf")) for key, leaf in branches]
        root = put(pack.encode_root(leaves), b"root") if leaves else _NOWHERE
        old = self.base.snapshot.header
        header = pack.encode_header(Header(old.generation + 1, root, old.key_check))
        self.flush()
        self._file.sync()
        self._file.write(0, header)
        self._file.sync()
        with suppress(StreamerError):  # The commit stands, and the next one makes the copy.
            self._file.write(pack.SLOT_BYTES, header)


def trim(file: disk.File, reader: PackReader) -> None:
    """Cut off whatever lies beyond the current commit. It does no harm if that fails."""
    with suppress(StreamerError):
        snapshot = reader.snapshot()
        is_settled = snapshot.slots[: pack.SLOT_BYTES] == snapshot.slots[pack.SLOT_BYTES :]
        if is_settled and file.size_bytes() > (end := Layout(reader, snapshot).end):
            file.truncate(end)
