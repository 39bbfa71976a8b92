"""The picture of a flight: the map, the route, what is loaded, and the frame times."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import streamer
from streamer.errors import os_errors
from streamer.model.grid import Array
from streamer.runtime import opening
from streamer.tools.flights import relief
from streamer.tools.flights.flight import FRAME_S, Flight
from streamer.tools.flights.relief import Frame

# Drawn at twice the final size, because Pillow does not smooth lines.
_MAP, _PANEL, _MARGIN = 1600, 1200, 56
_PAPER, _INK, _FAINT, _RULE = (18, 21, 28), (232, 236, 242), (146, 156, 172), (50, 57, 70)
_ROUTE, _NODE, _RECORD, _BLUE, _RED = (255, 214, 92), (255, 120, 84), (16, 66, 40), (104, 178, 255), (255, 92, 108)
_LEVELS = [
    (255, 255, 255),
    (255, 236, 110),
    (255, 160, 70),
    (255, 100, 130),
    (214, 120, 255),
    (110, 150, 255),
    (80, 230, 230),
]
_INSET = 560


def draw(
    file: Path, settings: opening.Settings, ground: streamer.Raster | None, flight: Flight, rows: list[tuple[str, str]]
) -> None:
    picture = Image.new("RGB", (_MAP + _PANEL, _MAP), _PAPER)
    picture.paste(_map(settings, ground, flight))
    pen = ImageDraw.Draw(picture)
    left, title = _MAP + _MARGIN, f"A {flight.radius:,g} m window at {flight.speed:g} m/s"
    if flight.detail is not None:
        title += f", detail {flight.detail:g} m" + (f", {flight.height:,g} m up" if flight.height else "")
    _text(pen, left, 50, title, min(48, 2150 // len(title)))
    for number, (label, value) in enumerate(rows):
        _text(pen, left, y := 140 + 400 * number / len(rows), label, 29, _FAINT)
        _text(pen, left + 310, y, value, 29)
    budget_ms = FRAME_S * 1000
    _chart(pen, 590, "Frame time (ms); red marks: ground missing", flight.frames_ms, _BLUE, budget_ms, flight.missing)
    _chart(pen, 920, "Poll cost (ms)", flight.polls_ms, _ROUTE)
    _chart(pen, 1250, "Memory held (MB)", [each / 1e6 for each in flight.held_bytes], (120, 214, 160))
    _text(pen, left + 80, 1540, "0 s", 26, _FAINT)
    _text(pen, _MAP + _PANEL - _MARGIN, 1540, f"{len(flight.frames_ms) * FRAME_S:.1f} s", 26, _FAINT, "ra")
    with os_errors(file):
        picture.reduce(2).save(file, "PNG")


def _map(settings: opening.Settings, ground: streamer.Raster | None, flight: Flight) -> Image.Image:
    chunks = [each for each in flight.shown.values() if isinstance(each, streamer.Chunk)]
    floor = [each for each in chunks if ground is None or each.key.channel == ground.name]
    frame = _frame(flight, floor)
    if flight.detail is None:
        picture = _lit_where_loaded(settings, ground, floor, frame)
    else:
        picture = _levels(chunks, ground, floor, frame)
    pen = ImageDraw.Draw(picture, "RGBA")
    _contents(pen, frame, flight, chunks)
    _route(pen, frame, flight)
    if flight.detail is not None and floor:
        _magnify(picture, frame, flight, chunks, ground, floor)
        _key_to_levels(pen, floor)
    _legend(pen, frame, "window" if flight.detail else "window, loaded ground lit")
    return picture


def _lit_where_loaded(
    settings: opening.Settings, ground: streamer.Raster | None, floor: list[streamer.Chunk], frame: Frame
) -> Image.Image:
    lit = Image.new("RGB", (_MAP, _MAP), relief.NOTHING)
    if ground is not None:
        with streamer.open_map(settings.source, encryption_key=settings.encryption_key) as opened:
            lit = Image.fromarray(relief.render(opened, ground, frame))
    picture = Image.blend(lit, Image.new("RGB", lit.size, relief.NOTHING), 0.38)
    pen = ImageDraw.Draw(picture, "RGBA")
    for _, box in _boxes(floor, frame):
        picture.paste(lit.crop(box), box)
        pen.rectangle(box, outline=(255, 255, 255, 36))
    return picture


def _levels(
    chunks: list[streamer.Chunk], ground: streamer.Raster | None, floor: list[streamer.Chunk], frame: Frame
) -> Image.Image:
    """Drawn from what is loaded, since the ground under a horizon may be too much to read."""
    picture = Image.new("RGB", (frame.pixels, frame.pixels), relief.NOTHING)
    if ground is not None:
        picture = Image.fromarray(relief.render_chunks(chunks, ground, frame))
    pen = ImageDraw.Draw(picture, "RGBA")
    for level, box in sorted(_boxes(floor, frame), reverse=True):
        pen.rectangle(box, outline=(*_LEVELS[level % len(_LEVELS)], 170), width=2 if box[2] - box[0] > 24 else 1)
    return picture


def _magnify(
    picture: Image.Image,
    frame: Frame,
    flight: Flight,
    chunks: list[streamer.Chunk],
    ground: streamer.Raster | None,
    floor: list[streamer.Chunk],
) -> None:
    """An inset around the player, if the finest chunks are too small to see."""
    finest_m, (x, z) = min(each.size for each in floor), flight.position
    if finest_m * _MAP / frame.side_m < 20:
        near = Frame(x - 10 * finest_m, z - 10 * finest_m, 20 * finest_m, _INSET)
        pen = ImageDraw.Draw(inset := _levels(chunks, ground, floor, near), "RGBA")
        _contents(pen, near, flight, chunks)
        _dot(pen, near.to_pixel(x, z), 9, _INK)
        pen.rectangle((0, 0, _INSET, 48), (*_PAPER, 205))
        _text(pen, 16, 26, f"The {near.side_m:,.0f} m around the player", 27, _INK, "lm")
        pen.rectangle((0, 0, _INSET - 1, _INSET - 1), outline=_INK, width=3)
        picture.paste(inset, (_MAP - _INSET - 24, 24))


def _key_to_levels(pen: ImageDraw.ImageDraw, floor: list[streamer.Chunk]) -> None:
    counts = sorted(Counter(each.key.level for each in floor).items())
    pen.rectangle((24, 24, 350, 86 + 38 * len(counts)), (*_PAPER, 205))
    names = {each.key.channel for each in floor}
    _text(pen, 42, 55, f'"{min(names)[:18]}"' if len(names) == 1 else "All channels", 27, _FAINT, "lm")
    for row, (level, count) in enumerate(counts, 1):
        pen.rectangle((42, 44 + 38 * row, 64, 66 + 38 * row), outline=_LEVELS[level % len(_LEVELS)], width=4)
        _text(pen, 80, 55 + 38 * row, f"level {level}: {count:,} chunk{'s' * (count != 1)}", 27, _INK, "lm")


def _boxes(chunks: list[streamer.Chunk], frame: Frame) -> Iterator[tuple[int, tuple[int, int, int, int]]]:
    """The level and the pixels of each that is in the frame."""
    for chunk in chunks:
        x, z = chunk.origin
        x0, y0, x1, y1 = map(round, (*frame.to_pixel(x, z + chunk.size), *frame.to_pixel(x + chunk.size, z)))
        box = max(x0, -2), max(y0, -2), min(x1, frame.pixels + 2), min(y1, frame.pixels + 2)
        if box[0] < box[2] and box[1] < box[3]:
            yield chunk.key.level, box


def _contents(pen: ImageDraw.ImageDraw, frame: Frame, flight: Flight, chunks: list[streamer.Chunk]) -> None:
    radius, least_m = (2, 0.0) if flight.detail is None else (1, 24 * frame.side_m / frame.pixels)
    for chunk in chunks:
        if {"x", "z"} <= set(chunk.data.dtype.names or ()) and chunk.size >= least_m:  # Or they would hide the levels.
            for x, z in zip(chunk.data["x"].tolist(), chunk.data["z"].tolist(), strict=True):
                _dot(pen, frame.to_pixel(x, z), radius, _RECORD)
    for node in flight.shown.values():
        if isinstance(node, streamer.Node):
            _dot(pen, frame.to_pixel(node.position[0], node.position[2]), 4, _NODE)


def _frame(flight: Flight, floor: list[streamer.Chunk]) -> Frame:
    points = np.concatenate(flight.route.legs)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = flight.radius + 64 if flight.radius < 1e5 else (high - low).max() / 3 + 64
    if flight.detail is not None and floor:
        # A horizon may be far wider than the world.
        written = np.concatenate([_written_corners(each) for each in floor])
        written = written.clip(low - flight.radius, high + flight.radius)
        low, high, margin = np.minimum(low, written.min(axis=0)), np.maximum(high, written.max(axis=0)), 32
    side = float((high - low).max() + 2 * margin) * 1.05
    x0, z0 = ((low + high - side) / 2).tolist()
    return Frame(x0, z0, side, _MAP)


def _written_corners(chunk: streamer.Chunk) -> Array:
    cells = np.argwhere(chunk.present)[:, ::-1]
    corners: Array = np.concatenate([cells, cells + 1]) * (chunk.size / len(chunk.present)) + chunk.origin
    return corners


def _route(pen: ImageDraw.ImageDraw, frame: Frame, flight: Flight) -> None:
    legs = [[frame.to_pixel(x, z) for x, z in leg.tolist()] for leg in flight.route.legs]
    for before, after in itertools.pairwise(legs):
        for x, y in np.linspace(before[-1], after[0], int(math.dist(before[-1], after[0]) / 22) + 2).tolist():
            _dot(pen, (x, y), 3, _ROUTE)
    for leg in legs:
        pen.line(leg, _ROUTE, 7, "curve")
        _dot(pen, leg[0], 11, _ROUTE)
    here = frame.to_pixel(*flight.position)
    if (radius := flight.radius * _MAP / frame.side_m) < _MAP:
        pen.circle(here, radius, outline=_INK, width=3)
    _dot(pen, here, 13, _INK)


def _legend(pen: ImageDraw.ImageDraw, frame: Frame, window: str) -> None:
    pen.rectangle((0, _MAP - 70, _MAP, _MAP), (*_PAPER, 205))
    x = 40
    for colour, label in ((_ROUTE, "route (dotted: teleport)"), (_INK, window), (_NODE, "nodes")):
        _dot(pen, (x, _MAP - 35), 9, colour)
        _text(pen, x + 20, _MAP - 35, label, 27, _INK, "lm")
        x += 80 + 13 * len(label)
    metres = 10 ** math.floor(math.log10(frame.side_m / 6))
    start = _MAP - 40 - metres * _MAP / frame.side_m
    pen.line((start, _MAP - 35, _MAP - 40, _MAP - 35), _INK, 5)
    _text(pen, start - 16, _MAP - 35, f"{metres:,} m", 27, _INK, "rm")


def _chart(
    pen: ImageDraw.ImageDraw,
    top: int,
    title: str,
    values: Sequence[float],
    colour: tuple[int, int, int],
    limit: float = 0,
    marks: Sequence[bool] = (),
) -> None:
    left, right, bottom, height = _MAP + _MARGIN + 80, _MAP + _PANEL - _MARGIN, top + 280, 220
    _text(pen, _MAP + _MARGIN, top, title, 30)
    ceiling = max(*values, limit, 1e-3) * 1.1
    for share in (0, 0.5, 1):
        pen.line((left, bottom - share * height, right, bottom - share * height), _RULE, 2)
        _text(
            pen, left - 12, bottom - share * height, f"{share * ceiling:.{1 if ceiling >= 1 else 2}f}", 24, _FAINT, "rm"
        )
    xs = np.linspace(left, right, len(values)).tolist()
    if limit:
        pen.line((left, y := bottom - limit / ceiling * height, right, y), _FAINT, 2)
        _text(pen, right, y + 4, "60 Hz", 22, _FAINT, "ra")
    for x in itertools.compress(xs, marks):
        pen.line((x, bottom, x, bottom - 40), _RED, 4)
    pen.line([(x, bottom - value / ceiling * height) for x, value in zip(xs, values, strict=True)], colour, 3)


def _dot(pen: ImageDraw.ImageDraw, at: tuple[float, float], radius: float, colour: tuple[int, int, int]) -> None:
    if -radius <= at[0] <= _MAP + radius and -radius <= at[1] <= _MAP + radius:
        pen.circle(at, radius, colour)


def _text(
    pen: ImageDraw.ImageDraw,
    x: float,
    y: float,
    text: str,
    size: int,
    colour: tuple[int, int, int] = _INK,
    anchor: str = "la",
) -> None:
    pen.text((x, y), text, colour, ImageFont.load_default(size), anchor)
