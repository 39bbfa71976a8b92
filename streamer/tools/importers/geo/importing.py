"""An import from start to end. All that can be refused is refused before the first commit."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.errors import InvalidInputError, StreamerError
from streamer.formats import manifest
from streamer.maps import earth, editor
from streamer.maps.map import open_map
from streamer.model import checks, limits
from streamer.model.channels import Raster
from streamer.model.grid import Cell
from streamer.tools.importers import gdal
from streamer.tools.importers.destination import Destination, has_world, importing
from streamer.tools.importers.geo import lakes, layout, pieces, projection, rasters, workers
from streamer.tools.importers.geo.pieces import Ground, Job
from streamer.tools.importers.geo.projection import Placement
from streamer.tools.importers.geo.resuming import Log

_COMMIT_BYTES = 4 * limits.MIB
_NOTABLE_STRETCH = 0.03


class Imported(Struct, kw_only=True):
    files: int
    channel: Raster
    spacing: float
    crs: str
    stretch: float
    samples: int = 0
    voids: int = 0
    resumed_pieces: int = 0
    warnings: list[str]


def import_geo(
    files: Sequence[Path],
    world: Path,
    *,
    channel: str = "height",
    spacing: float | None = None,
    crs: str | None = None,
    is_categories: bool = False,
    worker_count: int | None = None,
    scheduler: str | None = None,
    on_progress: Callable[[float, str], None] = lambda share, note: None,
) -> Imported:
    if spacing is not None:
        checks.number(spacing, "--spacing", 1e-3, 1e5)
    if worker_count is not None:
        checks.whole(worker_count, "--workers", 1, 1024)
        if scheduler is not None:
            raise InvalidInputError("give --workers or --scheduler, not both")
    warnings: list[str] = []
    with gdal.offline(), earth.offline_proj():
        sources = rasters.find(files, lambda name: on_progress(0, name), warnings)
        crs = _projection(world, crs, sources)
        placements = projection.place_all(sources, crs)
        own_spacing = spacing or layout.own_spacing(placements)
        with (
            workers.local(worker_count) if scheduler is None else workers.cluster(scheduler) as pool,
            importing(world, own_spacing * layout.NEW_BLOCK_SAMPLES) as destination,
        ):
            opened = destination.editor
            block_size = opened.block_size
            raster = layout.channel_for(
                channel, placements, block_size, opened.channels, spacing, is_categories, warnings
            )
            if channel not in opened.channels:
                opened.add_channel(raster)
            if opened.crs is None:
                destination.write_file(manifest.CRS_PATH, f"{crs}\n".encode())
            spacing = block_size / raster.samples
            stretch = max(each.stretch for each in placements)
            done = Imported(
                files=len(sources), channel=raster, spacing=spacing, crs=crs, stretch=stretch, warnings=warnings
            )
            plan = pieces.Plan(crs, spacing, raster, is_categories, pieces.cache_bytes(placements, spacing))
            _Writer(destination, world, pool, done, on_progress).write(pieces.jobs(plan, placements))
    done.warnings += _doubts(placements, done)
    return done


def _projection(world: Path, given: str | None, sources: Sequence[rasters.Source]) -> str:
    wanted = None if given is None else projection.named(given)
    if has_world(world):
        with open_map(world) as opened:
            if (fixed := opened.crs) is not None:
                earth.transform(earth.LONLAT, fixed, np.zeros(1), np.zeros(1))  # A damaged file is no raster's fault.
                if wanted is not None and not projection.are_alike(wanted, fixed):
                    raise InvalidInputError(
                        f'{world} already has the projection "{earth.name_of(fixed)}"; leave out --crs, or start '
                        "another world"
                    )
                return fixed
    return wanted or projection.centred_on(sources)


def _doubts(placements: Sequence[Placement], done: Imported) -> Iterable[str]:
    if done.stretch > _NOTABLE_STRETCH:
        worst = max(placements, key=lambda each: each.stretch).source.name
        yield (
            f"the projection stretches distances by up to {done.stretch:.1%}, in {worst}; "
            "a smaller area or another --crs would be truer"
        )
    if done.channel.bands > 1 and done.channel.name == "height":
        yield 'the channel "height" now holds a picture; --channel gives it another name'
    seen: dict[object, Placement] = {}
    for placement in placements:
        if (other := seen.setdefault(placement.box, placement)) is not placement:
            yield f"{placement.source.name} covers the same ground as {other.source.name}, and hides it"


class _Writer:
    """Takes pieces as they are made, and commits every few."""

    def __init__(
        self,
        destination: Destination,
        world: Path,
        pool: workers.Workers,
        done: Imported,
        on_progress: Callable[[float, str], None],
    ) -> None:
        self._destination, self._pool, self._done, self._on_progress = destination, pool, done, on_progress
        self._log = Log(world, destination.is_new)
        self._uncommitted_bytes = 0
        self._has_committed = False
        self._finished = self._total = 0

    def write(self, jobs: list[Job]) -> None:
        self._total, left = len(jobs), []
        for job in jobs:
            if (voids := self._log.voids_if_done(job, self._destination.editor)) is None:
                left.append(job)
            else:
                self._done.voids += voids
                self._done.resumed_pieces += 1
                self._advance()
        if self._log.is_new_world:
            editor.keep_no_history(self._destination.editor)
        try:
            waiting = self._run(left)
            found, bands = lakes.Lakes(waiting), self._done.channel.bands
            self._run(replace(job, lakes=found.around(job.grid, bands)) for job in left if job.piece in waiting)
            if not (self._done.samples or self._done.resumed_pieces):
                raise InvalidInputError(
                    f"{jobs[0].placements[0].source.name}: there is nothing to import: every pixel is a void, or no "
                    f"sample falls on one at a spacing of {self._done.spacing:g} m"
                )
            self._destination.commit()
        except StreamerError as error:
            if self._has_committed or self._done.resumed_pieces:
                error.args = (
                    f"{error}. What is done is kept: put that right, and the same command goes on from there",
                )
            raise
        self._log.remove()

    def _run(self, jobs: Iterable[Job]) -> dict[Cell, lakes.Cells]:
        """Returns the pieces that wait to hear of lakes."""
        waiting = {}
        for job, made in self._pool.make(jobs):
            if isinstance(made, lakes.Cells):
                waiting[job.piece] = made
                continue
            if made is not None:
                self._put(job, made)
            self._advance()
        return waiting

    def _put(self, job: Job, ground: Ground) -> None:
        channel, area = job.plan.channel, job.grid
        bx, bz = area.sx // channel.samples, area.sz // channel.samples
        samples = editor.write_ground(
            self._destination.editor, channel, bx, bz, ground.values, ground.blocks, ground.is_sure
        )
        if job.lakes is None:  # Its cells would be needed again, to judge the voids of the others.
            self._log.note(job, samples, ground.voids)
        self._done.samples += int(ground.blocks.sum()) * channel.samples**2
        self._done.voids += ground.voids
        self._uncommitted_bytes += samples.nbytes
        if self._uncommitted_bytes >= _COMMIT_BYTES:
            self._destination.commit()
            self._uncommitted_bytes, self._has_committed = 0, True
            self._log.save()

    def _advance(self) -> None:
        self._finished += 1
        self._on_progress(self._finished / self._total, f"{self._finished:,} of {self._total:,} pieces")
