"""Where a ray meets the surface that `sample` describes.

Between the edges of a chunk's triangles, a ray's height over the ground is linear. So the ray is cut at those edges,
and `sample` is asked for two points inside each piece. That is exact, and asks nothing on an edge, where a hole or
another level may begin. Ground that no chunk holds is flat at `fill`, or is not there.
"""

import math
import reprlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from streamer.errors import InvalidInputError
from streamer.model import checks, interpolation, limits
from streamer.model.channels import Raster, chunk_side
from streamer.model.grid import Array
from streamer.model.keys import ChunkKey
from streamer.model.transforms import Vector
from streamer.runtime.delivered import Delivered

_FAR = limits.COORDINATE_M
_WALKED_CHUNKS = 16
_INSIDE = np.array([[0.25], [0.75]])
_TO_THE_ENDS = np.array([[1.5, -0.5], [-0.5, 1.5]])


class _Ray(Struct, frozen=True):
    """The direction has length 1, so a place on the ray is a distance in metres."""

    x: float
    y: float
    z: float
    dx: float
    dy: float
    dz: float
    length: float

    def at(self, distance: float) -> Vector:
        return self.x + self.dx * distance, self.y + self.dy * distance, self.z + self.dz * distance

    def blur(self, distance: float) -> float:
        """A stretch of the ray there so short that rounding decides which side of an edge it lies on."""
        return (abs(self.x) + abs(self.z) + distance + 1) * 1e-13


class Raycaster:
    """One raster channel, on the game's thread."""

    def __init__(self, channel: Raster, block_size: float, delivered: Delivered, sample: Callable[..., Any]) -> None:
        if channel.bands != 1:
            raise InvalidInputError(f'a ray needs a raster of one band, and "{channel.name}" has {channel.bands}')
        self._channel = channel
        self._delivered = delivered
        self._sample = sample
        self._size = block_size * channel.chunk_blocks
        self._spacing = self._size / chunk_side(channel)

    def cast(self, origin: ArrayLike, direction: ArrayLike, max_distance: float) -> Vector | None:
        ray = _checked(origin, direction, max_distance)
        below = self._sample(ray.x, ray.z)
        if below == ray.y or not (ray.dx or ray.dz):
            is_met = math.isfinite(below) and 0 <= (below - ray.y) * ray.dy <= ray.length
            return (ray.x, below, ray.z) if is_met else None
        side = 0.0
        for key, start, end in self._spans(ray):
            if end - start <= ray.blur(end):
                continue
            if key is not None and (clear := self._side_of(ray, key, start, end)):
                distance, first, last = None, clear, clear
            else:
                places, heights = self._over_gap(ray, start, end) if key is None else self._over(ray, key, start, end)
                distance, first, last = _first_zero(places, heights), heights[0], heights[-1]
            # Where two levels meet, or a chunk meets empty ground, the surface has a step. Its face is hit too.
            if side * first < 0 and not np.isnan(self._ground(ray, start + ray.blur(start) * np.array([-1, 1]))).any():
                return ray.at(start)
            if distance is not None:
                return ray.at(distance)
            side = last
        return None

    def _spans(self, ray: _Ray) -> Iterator[tuple[ChunkKey | None, float, float]]:
        """The whole ray in order: each loaded chunk, or None between them, with where it begins and ends."""
        reached = 0.0
        for start, end, key in self._walk(ray):
            yield None, reached, start
            yield key, start, end
            reached = end
        yield None, reached, ray.length

    def _walk(self, ray: _Ray) -> Iterator[tuple[float, float, ChunkKey]]:
        size, start = self._size, 0.0
        cx, cz = map(int, interpolation.squares_at(np.array([ray.x, ray.z]), size))
        while start < ray.length:
            finest = ChunkKey(self._channel.name, cx, cz)
            chunk = self._delivered.chunk(finest) or self._delivered.chunk_over(finest)
            key = chunk.key if chunk else None
            if key is None and (ray.length - start) * math.hypot(ray.dx, ray.dz) > _WALKED_CHUNKS * size:
                yield from self._search(ray, start)
                return
            level = key.level if key else 0
            left, near, count = cx >> level << level, cz >> level << level, 1 << level
            to_x = _between(ray.x, ray.dx, left * size, (left + count) * size)[1]
            to_z = _between(ray.z, ray.dz, near * size, (near + count) * size)[1]
            end = max(start, min(to_x, to_z, ray.length))
            if key is not None:
                yield start, end, key
            x, _, z = ray.at(start := end)
            cx = _next(left, count, cx, ray.dx, x / size, is_leaving=to_x <= to_z)
            cz = _next(near, count, cz, ray.dz, z / size, is_leaving=to_z <= to_x)

    def _search(self, ray: _Ray, start: float) -> list[tuple[float, float, ChunkKey]]:
        """The rest of a long ray that has left the loaded ground. Walking on might take for ever."""
        name = self._channel.name
        keys = [key for key in self._delivered.tickets if type(key) is ChunkKey and key.channel == name]
        sizes = self._size * 2.0 ** np.array([key.level for key in keys])
        starts, ends = np.full(len(keys), start), np.full(len(keys), ray.length)
        for at, step, places in (ray.x, ray.dx, [key.cx for key in keys]), (ray.z, ray.dz, [key.cz for key in keys]):
            low, high = (each := np.array(places, float)) * sizes, (each + 1) * sizes
            first, last = _between(at, step, low, high)
            starts, ends = np.maximum(starts, first), np.minimum(ends, last)
            ends[(step == 0) & ((at < low) | (at >= high))] = 0
        return sorted((float(starts[at]), float(ends[at]), keys[at]) for at in np.flatnonzero(starts < ends))

    def _side_of(self, ray: _Ray, key: ChunkKey, start: float, end: float) -> int:
        """1 if the ray passes over all of a chunk, -1 if under it, and else 0."""
        square = [(0, 0)] if self._channel.border else [(0, 0), (1, 0), (0, 1), (1, 1)]
        chunks = (
            self._delivered.chunk(ChunkKey(key.channel, key.cx + dx, key.cz + dz, key.level)) for dx, dz in square
        )
        samples = [chunk.padded for chunk in chunks if chunk is not None]
        low, high = sorted((ray.at(start)[1], ray.at(end)[1]))
        if not any(float(np.fmax.reduce(each, axis=None)) >= low for each in samples):
            return 1
        return 0 if any(float(np.fmin.reduce(each, axis=None)) <= high for each in samples) else -1

    def _over(self, ray: _Ray, key: ChunkKey, start: float, end: float) -> tuple[Array, Array]:
        """The two ends of each piece, and the ray's height over the ground at each."""
        size, spacing = self._size * 2**key.level, self._spacing * 2**key.level
        u, v = ray.x - key.cx * size, ray.z - key.cz * size
        edges = [np.array([start, end])]
        for at, step in (u, ray.dx), (v, ray.dz), (u - v, ray.dx - ray.dz):
            low, high = sorted((at + step * each) / spacing for each in (start, end))
            if low < high:
                edges.append((np.arange(math.ceil(low), high) * spacing - at) / step)
        cuts = np.sort(np.concatenate(edges).clip(start, end))
        pieces = np.array([cuts[:-1], cuts[1:]])
        lengths = pieces[1] - pieces[0]
        pieces = pieces[:, lengths >= min(ray.blur(end), lengths.max())]
        ground = _TO_THE_ENDS @ self._ground(ray, pieces[0] + (pieces[1] - pieces[0]) * _INSIDE)
        return pieces.T.ravel(), (ray.y + ray.dy * pieces - ground).T.ravel()

    def _over_gap(self, ray: _Ray, start: float, end: float) -> tuple[Array, Array]:
        fill = float(np.array(self._channel.fill, self._channel.dtype))
        places = np.array([start + ray.blur(start), end - ray.blur(end)])
        if ray.dy and start <= (level := (fill - ray.y) / ray.dy) <= end:
            places = np.insert(places, 1, level)
        heights = ray.y + ray.dy * places - self._ground(ray, places)
        heights[1:-1] *= 0
        return places, heights

    def _ground(self, ray: _Ray, places: Array) -> Array:
        x, z = (np.clip(at + step * places, -_FAR, _FAR) for at, step in ((ray.x, ray.dx), (ray.z, ray.dz)))
        with np.errstate(invalid="ignore"):
            ground = self._sample(x, z)
        return np.where(np.isfinite(ground), ground, math.nan)


def _checked(origin: ArrayLike, direction: ArrayLike, max_distance: float) -> _Ray:
    x, y, z = _vector(origin, "origin", _FAR)
    steps = _vector(direction, "direction", sys.float_info.max)
    if not (longest := max(map(abs, steps))):
        raise InvalidInputError(f"a ray needs a direction, and {reprlib.repr(direction)} has no length")
    # The cosine of a right angle is not quite 0, and would take a ray off the edge that it was aimed along.
    dx, dy, dz = (each / longest if abs(each / longest) > 1e-13 else 0.0 for each in steps)
    length = min(checks.number(max_distance, "max_distance", 0, math.inf), 4 * _FAR)
    norm = math.hypot(dx, dy, dz)
    return _Ray(x, y, z, dx / norm, dy / norm, dz / norm, length * (1 + 1e-13))


def _vector(given: Any, what: str, most: float) -> Vector:
    try:
        x, y, z = (checks.number(each, what, -most, most) for each in given)
    except (TypeError, ValueError, InvalidInputError):
        raise InvalidInputError(
            f"a ray's {what} must be three numbers within ±{most:g}, and not NaN; found {reprlib.repr(given)}"
        ) from None
    return x, y, z


def _between(at: float, step: float, low: Any, high: Any) -> tuple[Any, Any]:
    """Where one coordinate enters and leaves a range. If it never moves, it is taken to be inside."""
    if not step:
        return -math.inf, math.inf
    first, last = (low, high) if step > 0 else (high, low)
    return (first - at) / step, (last - at) / step


def _next(first: int, count: int, last_seen: int, step: float, place: float, *, is_leaving: bool) -> int:
    """Along one axis, the chunk of level 0 that follows a span of `count`. Rounding never takes it backwards."""
    if is_leaving:
        return first + count if step > 0 else first - 1
    low, high = (first if step < 0 else last_seen), (first + count - 1 if step > 0 else last_seen)
    return min(max(math.floor(place), low), high)


def _first_zero(places: Array, heights: Array) -> float | None:
    signs = np.sign(heights)
    is_met = signs == 0
    is_met[:-1] |= signs[:-1] * signs[1:] < 0
    if not is_met[at := int(is_met.argmax())]:
        return None
    if not signs[at]:
        return float(places[at])
    return float(places[at] + (places[at + 1] - places[at]) * heights[at] / (heights[at] - heights[at + 1]))
