"""`streamer fly`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from streamer.cli import options
from streamer.errors import InvalidInputError, NotFoundError
from streamer.files.storage import disk
from streamer.model import checks
from streamer.runtime import opening
from streamer.tools import outline, terminal
from streamer.tools.flights import flight, plot, routes
from streamer.tools.flights.slow_link import SlowLink

_TOUR_S = 10
_LONGEST_S = 86_400
_LISTED_FAILURES = 10


def fly(
    source: options.Source,
    scene: Annotated[str | None, typer.Option(help="A scene inside SOURCE to stream as well.")] = None,
    radius: Annotated[float, typer.Option(help="The window's radius in metres.")] = 256,
    speed: Annotated[float, typer.Option(help="Metres a second.")] = 100,
    seconds: Annotated[float | None, typer.Option(help="Default: 10, or to the end of --route.")] = None,
    route: Annotated[Path | None, typer.Option(help='A JSON list of [x, z] points and "teleport".')] = None,
    lonlat: options.LonLat = None,
    latency_ms: Annotated[float, typer.Option(help="Delay each batch of reads.")] = 0,
    bandwidth_mbit: Annotated[float | None, typer.Option(help="Limit the source's speed.")] = None,
    as_json: options.AsJson = False,
    plot_file: Annotated[Path | None, typer.Option("--plot", help="Draw the flight to this PNG file.")] = None,
    trace: Annotated[Path | None, typer.Option(help="Write a Chrome trace of the flight to this JSON file.")] = None,
    key_file: options.KeyFile = None,
) -> None:
    """Play a headless 60 Hz game through a world, and report how smoothly it streamed."""
    checks.number(radius, "--radius", 0, math.inf)
    checks.number(speed, "--speed", 0, 1e6)
    checks.number(latency_ms, "--latency-ms", 0, 60_000)
    bandwidth = checks.number(
        math.inf if bandwidth_mbit is None else bandwidth_mbit, "--bandwidth-mbit", 1e-3, math.inf
    )
    for option, file in (("--plot", plot_file), ("--trace", trace)):
        if file and not disk.is_folder(file.parent):
            raise NotFoundError(f"{file.parent}: there is no such folder for {option}")
    if route and lonlat is not None:
        raise InvalidInputError("give --route or --lonlat, not both")
    way = routes.read(route) if route else None
    if seconds is None:
        seconds = way.length_m / speed + flight.FRAME_S if way and way.length_m and speed else _TOUR_S
    checks.number(seconds, "--seconds", 0, _LONGEST_S)

    plain = opening.Settings(source, scene, encryption_key=options.key_in(key_file))
    settings = replace(plain, trace=trace)
    if latency_ms or bandwidth_mbit:
        settings = replace(settings, wrap_reader=lambda reader: SlowLink(reader, latency_ms, bandwidth))
    world = outline.outline(plain)
    if start := options.ground_at(lonlat, source, plain.encryption_key):
        way = routes.inwards(start, world.places, speed * seconds)
    flown = flight.Flight(way or routes.tour(world.places, speed * seconds), radius, speed)
    with terminal.progress("Flying") as report:
        flight.fly(settings, flown, seconds, world.ground.name if world.ground else None, report)
    summary = flown.summary()
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        terminal.table(rows(summary))
    for failure in flown.failures[:_LISTED_FAILURES]:
        terminal.warn(failure)
    if plot_file:
        plot.draw(plot_file, plain, world.ground, flown, rows(summary))


def rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    spread = "{median:.3f} median, {p99:.2f} p99, {worst:.2f} worst"
    process = summary["peak_process_bytes"]
    return [
        ("Time to first ready", f"{summary['time_to_ready_s'] * 1000:,.0f} ms"),
        ("Poll cost (ms)", spread.format_map(summary["poll_ms"])),
        ("Frame time (ms)", spread.replace(".3f", ".2f").format_map(summary["frame_ms"])),
        ("Late frames", f"{summary['late_frames']} of {summary['frames']}"),
        ("Missing ground", f"{summary['missing_ground_frames']} frames"),
        ("Events", f"{summary['events']:,}, with {len(summary['failures'])} failures"),
        ("Bytes read", f"{terminal.size(summary['bytes_read'])} in {summary['reads']:,} reads"),
        (
            "Peak memory",
            f"{terminal.size(summary['peak_bytes_held'])} held"
            + (f", {terminal.size(process)} for the process" if process else ""),
        ),
    ]
