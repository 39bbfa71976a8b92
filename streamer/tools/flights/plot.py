"""The picture of a flight: the map, the route, what is loaded, and the frame times."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import streamer
from streamer.errors import os_errors
from streamer.runtime import opening
from streamer.tools.flights import relief
from streamer.tools.flights.flight import FRAME_S, Flight
from streamer.tools.flights.relief import Frame

# Drawn at twice the final size, because Pillow does not smooth lines.
_MAP, _PANEL, _MARGIN = 1600, 1200, 56
_PAPER, _INK, _FAINT, _RULE = (18, 21, 28), (232, 236, 242), (146, 156, 172), (50, 57, 70)
_ROUTE, _NODE, _RECORD, _BLUE, _RED = (255, 214, 92), (255, 120, 84), (16, 66, 40), (104, 178, 255), (255, 92, 108)


def draw(
    file: Path, settings: opening.Settings, ground: streamer.Raster | None, flight: Flight, rows: list[tuple[str, str]]
) -> None:
    picture = Image.new("RGB", (_MAP + _PANEL, _MAP), _PAPER)
    picture.paste(_map(settings, ground, flight))
    pen = ImageDraw.Draw(picture)
    left = _MAP + _MARGIN
    _text(pen, left, 50, f"A {flight.radius:g} m window at {flight.speed:g} m/s", 48)
    for number, (label, value) in enumerate(rows):
        _text(pen, left, 140 + 50 * number, label, 29, _FAINT)
        _text(pen, left + 310, 140 + 50 * number, value, 29)
    budget_ms = FRAME_S * 1000
    _chart(pen, 590, "Frame time (ms); red marks: ground missing", flight.frames_ms, _BLUE, budget_ms, flight.missing)
    _chart(pen, 920, "Poll cost (ms)", flight.polls_ms, _ROUTE)
    _chart(pen, 1250, "Memory held (MB)", [each / 1e6 for each in flight.held_bytes], (120, 214, 160))
    _text(pen, left + 80, 1540, "0 s", 26, _FAINT)
    _text(pen, _MAP + _PANEL - _MARGIN, 1540, f"{len(flight.frames_ms) * FRAME_S:.1f} s", 26, _FAINT, "ra")
    with os_errors(file):
        picture.reduce(2).save(file, "PNG")


def _map(settings: opening.Settings, ground: streamer.Raster | None, flight: Flight) -> Image.Image:
    frame = _frame(flight)
    picture = Image.new("RGB", (_MAP, _MAP), relief.NOTHING)
    if ground is not None:
        with streamer.open_map(settings.source, encryption_key=settings.encryption_key) as opened:
            picture = Image.fromarray(relief.render(opened, ground, frame))
    chunks = [each for each in flight.shown.values() if isinstance(each, streamer.Chunk)]
    floor = [each for each in chunks if ground is None or each.key.channel == ground.name]
    lit = picture.copy()
    picture = Image.blend(picture, Image.new("RGB", picture.size, relief.NOTHING), 0.38)
    pen = ImageDraw.Draw(picture, "RGBA")
    for chunk in floor:
        x, z = chunk.origin
        x0, y0, x1, y1 = map(round, (*frame.to_pixel(x, z + chunk.size), *frame.to_pixel(x + chunk.size, z)))
        box = max(x0, 0), max(y0, 0), min(x1, _MAP), min(y1, _MAP)
        if box[0] < box[2] and box[1] < box[3]:
            picture.paste(lit.crop(box), box)
            pen.rectangle(box, outline=(255, 255, 255, 36))
    for chunk in chunks:
        if {"x", "z"} <= set(chunk.data.dtype.names or ()):
            for x, z in zip(chunk.data["x"].tolist(), chunk.data["z"].tolist(), strict=True):
                _dot(pen, frame.to_pixel(x, z), 2, _RECORD)
    for node in flight.shown.values():
        if isinstance(node, streamer.Node):
            _dot(pen, frame.to_pixel(node.position[0], node.position[2]), 4, _NODE)
    _route(pen, frame, flight)
    _legend(pen, frame)
    return picture


def _frame(flight: Flight) -> Frame:
    points = np.concatenate(flight.route.legs)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = flight.radius + 64 if flight.radius < 1e5 else (high - low).max() / 3 + 64
    side = float((high - low).max() + 2 * margin) * 1.05
    x0, z0 = ((low + high - side) / 2).tolist()
    return Frame(x0, z0, side, _MAP)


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


def _legend(pen: ImageDraw.ImageDraw, frame: Frame) -> None:
    pen.rectangle((0, _MAP - 70, _MAP, _MAP), (*_PAPER, 205))
    x = 40
    for colour, label in ((_ROUTE, "route (dotted: teleport)"), (_INK, "window, loaded ground lit"), (_NODE, "nodes")):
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
