"""Closing some of a local pack's holes while the game runs."""

import threading
from contextlib import suppress

from streamer.errors import StreamerError
from streamer.files.packs import compaction
from streamer.files.vfs.files import Files
from streamer.files.vfs.pack_volume import PackVolume

_RUN_BYTES = 16 * 2**20
_STEP_BYTES = 2**20
_HARMLESS_SHARE, _HARMLESS_BYTES = 0.01, 16 * 2**10
_FINISH_S = 0.4


class _Stopped(Exception):
    pass


class BackgroundCompaction:
    """A pack that is read-only, locked or damaged is left alone: a game must never fail over housekeeping."""

    def __init__(self, files: Files) -> None:
        self._packs = [volume for mount in files.mounts() if isinstance(volume := mount._volume, PackVolume)]
        self._closing, self._overdue = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="streamer compaction", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """The step under way may finish, so that even the shortest run gains something."""
        self._closing.set()
        self._thread.join(_FINISH_S)
        self._overdue.set()
        self._thread.join(_FINISH_S)

    def _run(self) -> None:
        for pack in self._packs:
            with suppress(StreamerError, OSError, _Stopped):
                for _ in range(_RUN_BYTES // _STEP_BYTES):
                    harmless = _HARMLESS_BYTES + _HARMLESS_SHARE * pack.reader.blob.size_bytes()
                    if not pack.is_writable() or compaction.wasted_bytes(pack.reader) <= harmless:
                        break
                    with pack.writing() as changes:
                        compaction.Compaction(changes.file, changes.reader, self._between_copies).run(_STEP_BYTES)
                    if self._closing.is_set():
                        break

    def _between_copies(self, _: int) -> None:
        if self._overdue.is_set():
            raise _Stopped
