"""What a lane with an eye claims of a scene: the nodes that are within range, and for each the asset that suits it."""

import numpy as np

from streamer.core.items import Items
from streamer.core.lanes import DELIVER, Lane
from streamer.core.pages import Page
from streamer.model import footprints
from streamer.model.footprints import STRIDE_MARGIN
from streamer.model.grid import Array, Mask
from streamer.sources.requests import GENERATED, Lods

_NOT_CHOSEN = 0


def within_range(lane: Lane, known: Page) -> tuple[Mask, Mask]:
    """By cell: which it wants, and which it would keep."""
    assert known.views is not None
    pages, detail = len(lane.pages), lane.detail()
    ranges = np.where(known.views[4] > 0, known.views[4], detail)
    ranges[:pages] = np.maximum(ranges[:pages], detail)
    nearest, current = _distances(lane, known.views[:4], flat=0 if lane.source.prefix == (GENERATED,) else pages)
    return nearest <= ranges, current <= with_slack(lane, ranges)


def with_slack(lane: Lane, ranges: Array) -> Array:
    """With the lattice and the size of a cell, it comes to under a quarter more and two chunk sides."""
    size = lane.source.chunk_size
    slack: Array = ranges + np.maximum(ranges - 4 * size, 0) / 8 + 1.1 * max(lane.margin - STRIDE_MARGIN * size, 0)
    return slack


def add_assets(items: Items, lane: Lane, lods: Lods) -> None:
    """Nodes with `Lods` are listed without any. Each gets the one for its distance, ahead of it in its cell."""
    columns = items.places_in(lane.near, lods.nodes)
    rows = (columns >= 0).nonzero()[0]
    nodes, cells, columns = lane.near[rows], lane.cell_of[rows], columns[rows]
    variants, now = np.zeros(len(rows), np.intp), items.variant[nodes].astype(np.intp) - 1
    if lane.eye is not None:
        distances, _ = _distances(lane, lods.boxes[:, columns])
        steps = lods.distances[:, columns]
        coarsest, finest = (distances > steps).sum(axis=0), (distances > with_slack(lane, steps)).sum(axis=0)
        is_new = (items.variant[nodes] == _NOT_CHOSEN) | (items.shown[nodes] == 0)
        variants = np.where(is_new, coarsest, now.clip(finest, coarsest))
    is_wanted = lane.is_touched[cells]
    assets = np.where(is_wanted, lods.assets[variants, columns], items.asset[nodes])
    lane.variants = np.stack([nodes, variants, assets])[:, is_wanted & (lane.role == DELIVER)]
    lane.near = np.concatenate([assets[assets > 0], lane.near])
    lane.cell_of = np.concatenate([cells[assets > 0], lane.cell_of])


def choose_assets(items: Items, lanes: list[Lane]) -> Array:
    """Give each node the finest that any lane wants. Returns those nodes."""
    claims = np.concatenate([lane.variants for lane in lanes], axis=1)
    claims = claims[:, claims[1].argsort(kind="stable")]
    nodes, variants, assets = claims[:, items.are_first(claims[0])]
    items.variant[nodes], items.asset[nodes] = variants + 1, assets
    chosen: Array = nodes
    return chosen


def _distances(lane: Lane, boxes: Array, flat: int = 0) -> tuple[Array, Array]:
    """From any place where the eye may be, and from the latest. Height does not count for the first `flat` boxes."""
    assert lane.eye is not None
    distances = footprints.distances(footprints.stacked(lane.eye.places), boxes)
    distances[:, flat:] = np.hypot(distances[:, flat:], lane.eye.height)
    return distances.min(axis=0), distances[0]
