"""Animations as tables of even frames, which is how engines play them."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from streamer.formats.gltf import nodes
from streamer.formats.gltf.document import Document
from streamer.formats.gltf.tracks import Track
from streamer.model.grid import Array

_RATES_HZ = (30, 60, 120)
_ON_TIME_FRAMES = 0.01  # Times are 32-bit.
# How far a key may be missed: in metres, quaternion units or weight, or as a share of how far its track moves.
_NEAR, _NEAR_SHARE = 0.05, 0.03


class Frames(Struct, frozen=True):
    rate_hz: int
    count: int
    values: dict[tuple[int, str], Array]
    """By node and path: a row for each frame, or one for all."""


def sample(document: Document, tracks: Sequence[Track]) -> Frames:
    """At the lowest rate that meets every key."""
    moving = list(filter(is_moving, tracks))
    for rate_hz in _RATES_HZ:
        count = max(math.ceil(max(each.times_s[-1] for each in tracks) * rate_hz - _ON_TIME_FRAMES), 0) + 1
        document.spend(8 * count * sum(each.values.shape[1] for each in moving))
        tables = [_table(each, rate_hz, count) for each in moving]
        if all(_meets_keys(each, table, rate_hz) for each, table in zip(moving, tables, strict=True)):
            break
    # A loop runs from its last frame on into its first, and would pause if both were the same.
    if count > 1 and all(map(_is_cycle, moving, tables)):
        count -= 1
    values = {(each.node, each.path): each.at(np.zeros(1)) for each in tracks}
    values |= {(each.node, each.path): table[:count] for each, table in zip(moving, tables, strict=True)}
    return Frames(rate_hz, count, values)


def is_moving(track: Track) -> bool:
    return bool((track.values != track.values[0]).any() or (track.slopes is not None and np.any(track.slopes)))


def joint_tables(translation: Array, rotation: Array, scale: Array) -> tuple[bytes, ...]:
    """From glTF's axes."""
    x, z, y, w = nodes.unit_quaternions(rotation).T * [[1], [1], [-1], [1]]
    # Roll turns about y, then pitch about x, then heading about z. Half the sum and half the difference of heading
    # and roll stay exact when looking straight up or down, where each angle alone does not.
    mean, spread = np.arctan2(z + y, w + x), np.arctan2(z - y, w - x)
    pitch = 2 * np.arctan2(np.hypot(w + x, z + y), np.hypot(w - x, z - y)) - np.pi / 2
    angles = np.degrees([mean + spread, pitch, mean - spread])
    return (*tables(translation[:, [0, 2, 1]] * (1, -1, 1)), *tables(angles.T), *tables(scale[:, [0, 2, 1]]))


def tables(frames: Array) -> tuple[bytes, ...]:
    """One for each column."""
    return tuple((each if (each != each[0]).any() else each[:1]).tobytes() for each in frames.astype(np.float32).T)


def _table(track: Track, rate_hz: int, count: int) -> Array:
    # A step that falls inside a frame comes at its start, so that it is never late.
    shift = 1 - _ON_TIME_FRAMES if track.is_stepped else 0
    return track.at((np.arange(count) + shift) / rate_hz)


def _meets_keys(track: Track, table: Array, rate_hz: int) -> bool:
    frames = track.times_s * rate_hz
    if track.is_stepped:
        jumps = frames[1:][np.diff(track.values, axis=0).any(axis=1)]
        return bool((np.abs(jumps - jumps.round()) <= _ON_TIME_FRAMES).all())
    keys = track.at(track.times_s.clip(0))
    played = np.column_stack([np.interp(frames, np.arange(len(table)), column) for column in table.T])
    return bool(np.abs(played - keys).max() <= max(_NEAR, _NEAR_SHARE * np.ptp(keys, axis=0).max()))


def _is_cycle(track: Track, table: Array) -> bool:
    if track.is_stepped and (table[-1] != table[-2]).any():  # Played once, it would never make its last jump.
        return False
    signs = (1, -1) if track.path == "rotation" else (1,)
    return any(np.allclose(table[-1] * sign, table[0], rtol=1e-4, atol=1e-4) for sign in signs)
