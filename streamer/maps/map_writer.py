"""Putting a map and its levels into a new pack. Each part is copied from the earlier build, or else made by a job."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import closing
from typing import TypeAlias, TypeVar

from streamer.files.packs.writer import PackWriter
from streamer.formats import built, levels, manifest, segments
from streamer.formats.segments import Packed
from streamer.maps import field_builder
from streamer.maps.built_tiles import Layer
from streamer.maps.earlier_build import EarlierBuild
from streamer.maps.field_builder import Entries
from streamer.maps.field_store import LocatedFields
from streamer.maps.levels import builder, halving
from streamer.maps.map_plan import MapPlan
from streamer.model import limits
from streamer.model.channels import Stored
from streamer.model.grid import Cell

_Task = TypeVar("_Task")
_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

Progress: TypeAlias = Generator[float, None, None]
"""The share of some work that is done, as it goes on."""

_JOBS_AHEAD = 32
_JOB_FIELDS, _JOB_BYTES = 4, 2 * limits.MIB  # Along a side, and before compression.


class MapWriter:
    def __init__(self, plan: MapPlan, pack: PackWriter, earlier: EarlierBuild, executor: Executor | None) -> None:
        self._plan = plan
        self._pack = pack
        self._earlier = earlier
        self._executor = executor
        self._checksum = 0
        self._layers = functools.lru_cache(64)(functools.partial(_layers_in, plan.channels))  # Most heads are alike.

    def fields(self, store: LocatedFields, world: manifest.Manifest, headers: Mapping[Cell, bytes]) -> Progress:
        encoded, done = manifest.encode(world), 0

        def task(cells: list[Cell]) -> tuple[dict[Cell, Entries | None], field_builder.Job | None]:
            kept = {cell: self._kept_field(cell) for cell in cells}
            changed = [cell for cell in cells if kept[cell] is None]
            reached = set(changed).union(*map(self._plan.around, changed))
            around = {cell: (store.location(cell), headers[cell]) for cell in reached}
            return kept, field_builder.Job(changed, encoded, around) if changed else None

        with closing(_in_order(self._executor, field_builder.build_fields, map(task, self._batches()))) as results:
            for kept, made in results:
                for cell, entries in kept.items():
                    self._write(entries or (made or {})[cell])
                yield (done := done + len(kept)) / len(self._plan.fields)

    def levels(self, nodes: Mapping[Stored, list[dict[Cell, int]]]) -> Progress:
        """Each level's tiles lie together. Heads and the index come last, to be fetched with the pack's own index."""
        heads: Entries = []
        alike: dict[bytes, Packed] = {}
        total = sum(len(ids) for each in nodes.values() for ids in each)
        for channel, by_level in nodes.items():
            below: dict[Cell, Packed] = {}
            for level, ids in enumerate(by_level, 1):
                self._pack.flush()
                tasks = itertools.starmap(functools.partial(self._node_task, channel, level, below), ids.items())
                below = {}
                with closing(_in_order(self._executor, builder.build_node, tasks)) as results:
                    for cell, (kept, made) in zip(ids, results, strict=True):
                        (path, head), *tiles = kept or made or []
                        below[cell] = alike.setdefault(head.content_id, head)
                        heads.append((path, below[cell]))
                        self._write(tiles)
                        yield len(heads) / total
        self._write(heads)
        index = levels.Index(self._plan.top_level(), self._checksum, sorted(self._plan.fields))
        self._pack.write(built.LEVELS_INDEX, levels.encode_index(index))

    def _batches(self) -> Iterator[list[Cell]]:
        for _, square in itertools.groupby(self._plan.fields, lambda c: (c[0] // _JOB_FIELDS, c[1] // _JOB_FIELDS)):
            batch, size_bytes = list[Cell](), 0
            for cell in square:
                if (size_bytes := size_bytes + self._plan.plain_bytes(cell)) > _JOB_BYTES and batch:
                    yield batch
                    batch, size_bytes = [], self._plan.plain_bytes(cell)
                batch.append(cell)
            yield batch

    def _kept_field(self, cell: Cell) -> Entries | None:
        def tile_path(channel: str, place: Cell) -> str:
            return built.tile_path(cell, channel, place)

        return self._kept(self._plan.field_id(cell), built.head_path(cell), tile_path)

    def _node_task(
        self, channel: Stored, level: int, below: Mapping[Cell, Packed], cell: Cell, node_id: int
    ) -> tuple[Entries | None, builder.Job | None]:
        path = functools.partial(built.level_path, level, cell)
        if kept := self._kept(node_id, path(channel.name), path):
            return kept, None
        job = builder.Job(channel, level, cell, {}, {})
        for child in halving.children(cell):
            head = below.get(child) if level > 1 else self._written(built.head_path(child))
            if head and (layer := self._layers(head).get(channel.name)):
                job.heads[child] = layer.stored
                own = functools.partial(built.level_path, level - 1) if level > 1 else built.tile_path
                for place in layer.tiles:
                    tile = self._written(own(child, channel.name, place))
                    assert tile is not None
                    job.tiles[child, place] = tile
        return None, job

    def _kept(self, part_id: int, head_path: str, tile_path: Callable[[str, Cell], str]) -> Entries | None:
        if not (self._earlier.has(part_id) and (head := self._earlier.entries([head_path]))):
            return None
        layers = self._layers(head[0][1]).items()
        tiles = self._earlier.entries(tile_path(name, at) for name, layer in layers for at in layer.tiles_in_order)
        return head + tiles if tiles else None

    def _written(self, path: str) -> Packed | None:
        record = self._pack.find(path)
        return self._pack.reader.packed(record) if record else None

    def _write(self, entries: Entries) -> None:
        for path, packed in entries:
            self._pack.write_packed(path, packed)
            self._checksum = levels.checksum_with(self._checksum, path, packed.content_id)


def _layers_in(channels: list[Stored], head: Packed) -> dict[str, Layer]:
    stored = built.decode_head(segments.plain(head), "a head that was built")
    return {each.name: Layer(each, stored[each.name]) for each in channels if each.name in stored}


def _in_order(
    executor: Executor | None, work: Callable[[_Job], _Result], tasks: Iterable[tuple[_Task, _Job | None]]
) -> Generator[tuple[_Task, _Result | None], None, None]:
    """`Executor.map` would submit every job at once, and hold every result that came early."""
    if executor is None:
        yield from ((task, None if job is None else work(job)) for task, job in tasks)
        return
    running: deque[tuple[_Task, Future[_Result] | None]] = deque()
    try:
        for task, job in tasks:
            running.append((task, None if job is None else executor.submit(work, job)))
            while running and (len(running) == _JOBS_AHEAD or (first := running[0][1]) is None or first.done()):
                task, future = running.popleft()
                yield task, future.result() if future else None
        while running:
            task, future = running.popleft()
            yield task, future.result() if future else None
    finally:
        for _, future in running:
            if future is not None:
                future.cancel()
