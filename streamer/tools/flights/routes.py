"""The way that a flight takes."""

import math
from pathlib import Path

import numpy as np

from streamer.errors import InvalidInputError
from streamer.files.storage import disk
from streamer.files.storage.blobs import read_whole
from streamer.formats import json_text
from streamer.model import checks, limits
from streamer.model.grid import Array

_EXAMPLE = '[[0, 0], [500, 0], "teleport", [0, 900], [500, 900]]'


class Route:
    """Legs of (x, z) points, with a teleport from the end of each to the start of the next."""

    def __init__(self, legs: list[Array]) -> None:
        self.legs = legs
        self._marks = [np.concatenate([[0], np.cumsum(np.hypot(*np.diff(leg, axis=0).T))]) for leg in legs]
        self._starts = np.cumsum([0, *(marks[-1] for marks in self._marks)])
        self.length_m = float(self._starts[-1])

    def at(self, metres: float) -> tuple[float, float]:
        """The place that far along, or the end."""
        number = min(int(np.searchsorted(self._starts, metres, side="right")), len(self.legs)) - 1
        x, z = (np.interp(metres - self._starts[number], self._marks[number], axis) for axis in self.legs[number].T)
        return float(x), float(z)


def tour(places: Array, length_m: float) -> Route:
    """Two arcs around the heart of the world, with a teleport from one side to the other."""
    middle = np.median(places, axis=1, keepdims=True)
    heart = places[:, [np.hypot(*(places - middle)).argmin()]]
    near = places[:, np.abs(places - heart).max(axis=0) <= max(length_m, 1000)]
    low, high = near.min(axis=1), near.max(axis=1)
    radii = np.maximum((high - low) * 0.3, 1)
    sweep = length_m / 2 / radii.mean()
    legs = []
    for start in (0.8 * math.pi, 1.8 * math.pi + sweep / 2):
        angles = start + np.linspace(0, sweep, min(int(sweep * 20) + 2, 100_000))
        legs.append((low + high) / 2 + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    return Route(legs)


def inwards(start: tuple[float, float], places: Array, length_m: float) -> Route:
    """A straight line from a point through the middle of the world."""
    east, north = np.median(places, axis=1) - start
    heading = math.atan2(north, east)
    return Route([np.array([start, np.add(start, (length_m * math.cos(heading), length_m * math.sin(heading)))])])


def read(file: Path) -> Route:
    listed = json_text.parse(read_whole(disk.File.open(file), limits.MANIFEST_BYTES), str(file))
    if not isinstance(listed, list):
        raise InvalidInputError(f"{file}: a route is a list such as {_EXAMPLE}")
    legs: list[list[list[float]]] = [[]]
    for number, step in enumerate(listed, 1):
        if isinstance(step, str) and step.strip().lower() == "teleport":
            legs.append([])
        elif isinstance(step, list) and len(step) == 2:
            legs[-1].append([checks.number(each, f"{file}: step {number}: a coordinate") for each in step])
        else:
            raise InvalidInputError(f'{file}: step {number} is neither [x, z] nor "teleport", as in {_EXAMPLE}')
    if not any(legs):
        raise InvalidInputError(f"{file}: the route has no points")
    return Route([np.array(leg) for leg in legs if leg])
