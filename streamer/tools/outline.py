"""Where a world's contents lie, for commands that describe it or choose a place in it."""

from contextlib import ExitStack

import numpy as np
from msgspec import Struct

from streamer.errors import StreamerError
from streamer.model.channels import Channel, Raster, Scene
from streamer.model.grid import Array
from streamer.runtime import opening
from streamer.sources.reader import LocalReader, open_reader
from streamer.sources.requests import Listing, PageKey, Survey, SurveyKey

_SAMPLED_PAGES = 1024


class Outline(Struct, frozen=True):
    ground: Raster | None
    """The channel that is most likely the terrain."""
    places: Array
    """Rows of x and z: the middle of each chunk or node near the heart of the world."""


def outline(settings: opening.Settings) -> Outline:
    with ExitStack() as cleanup:
        reader = open_reader(settings.source, settings.order(), cleanup)
        channels = list(reader.manifest.channels.values())
        rasters = [each for each in channels if isinstance(each, Raster)]
        ground = min(rasters, key=lambda each: (each.name != "height", each.bands > 1), default=None)
        for channel in sorted(channels, key=lambda each: (each is not ground, isinstance(each, Scene))):
            if (places := _places(reader, channel)).size:
                return Outline(ground, places)
    return Outline(ground, np.zeros((2, 1)))


def listings(reader: LocalReader, channel: Channel, limit: int | None = None) -> list[Listing | StreamerError]:
    """What a channel's pages list: all of them, or the `limit` that lie nearest its middle."""
    (survey,) = reader.answer([SurveyKey(channel.name)])
    if not isinstance(survey, Survey):
        return [survey] if isinstance(survey, StreamerError) else []
    ids = survey.ids
    if limit is not None and len(ids) > limit:
        corners = np.nan_to_num(survey.boxes[:2], neginf=-1e18)
        ids = ids[np.argsort(np.hypot(*(corners - np.median(corners, axis=1, keepdims=True))))[:limit]]
    answers = reader.answer([PageKey(channel.name, tuple(each)) for each in ids.tolist()])
    return [answer for answer in answers if isinstance(answer, Listing | StreamerError)]


def _places(reader: LocalReader, channel: Channel) -> Array:
    boxes = [
        each.boxes if each.nodes is None else each.nodes.ground()
        for each in listings(reader, channel, _SAMPLED_PAGES)
        if isinstance(each, Listing)
    ]
    joined = np.concatenate([np.empty((4, 0)), *boxes], axis=1)
    middles: Array = (joined[:2] + joined[2:]) / 2
    return middles
