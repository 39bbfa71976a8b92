"""The log of an import that is under way, from which the same command goes on after a kill.

An entry counts only while the piece's files are unchanged and the world still holds what was written. So the log needs
no syncing, and nothing that is done to the files or to the world in between can make it lie.
"""

import struct
from pathlib import Path

import numpy as np

from streamer.files.storage import disk
from streamer.formats import frames
from streamer.maps import private
from streamer.maps.map import Map
from streamer.model.grid import Array
from streamer.tools.importers.geo.pieces import Job

_ENTRY = struct.Struct("<QQQ")  # The digests of a job and of its samples, and how many voids it filled.
_NEW_WORLD = 0  # In place of a job's digest: the import made the world.


class Log:
    def __init__(self, world: Path, is_new_world: bool) -> None:
        self._location = private.file(world, "import.log")
        data = disk.read_if_there(self._location) or b""
        self._end = len(data) - len(data) % _ENTRY.size
        self._done = {job: rest for job, *rest in _ENTRY.iter_unpack(data[: self._end])}
        self._unsaved = _ENTRY.pack(_NEW_WORLD, 0, 0) * is_new_world
        self.is_new_world = is_new_world

    def voids_if_done(self, job: Job, world: Map) -> int | None:
        if not self._done or (entry := self._done.get(_digest_of(job))) is None:
            return None
        area = job.grid
        if entry[0] != _digest(world.read_samples(job.plan.channel.name, area.sx, area.sz, area.width, area.depth)):
            return None
        self.is_new_world |= _NEW_WORLD in self._done
        return int(entry[1])

    def note(self, job: Job, samples: Array, voids: int) -> None:
        self._unsaved += _ENTRY.pack(_digest_of(job), _digest(samples), voids)

    def save(self) -> None:
        """After the commit of all that was noted."""
        location = self._location
        with disk.File.open(location, writable=True) if disk.exists(location) else disk.File.create(location) as file:
            file.write(self._end, self._unsaved)
        self._end, self._unsaved = self._end + len(self._unsaved), b""

    def remove(self) -> None:
        disk.remove(self._location)


def _digest_of(job: Job) -> int:
    plan, sources = job.plan, [each.source for each in job.placements]
    return frames.digest(ascii((plan.crs, plan.spacing, plan.channel, plan.is_categories, job.piece, sources)).encode())


def _digest(samples: Array) -> int:
    return frames.digest(np.ascontiguousarray(samples).data)
