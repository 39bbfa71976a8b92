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
_RADIUS_M, _HORIZON_M = 256, 50_000
_LONGEST_S = 86_400
_LISTED_FAILURES = 10


def fly(
    source: options.Source,
    scene: Annotated[str | None, typer.Option(help="A scene inside SOURCE to stream as well.")] = None,
    radius: Annotated[
        float | None, typer.Option(help="The window's radius in metres. Default: 256, or 50,000 with --detail.")
    ] = None,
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
    detail: Annotated[float | None, typer.Option(help="Use levels, with full detail within this many metres.")] = None,
    height: Annotated[float, typer.Option(help="With --detail: the eye's metres above the ground.")] = 0,
) -> None:
    """Play a headless 60 Hz game through a world, and report how smoothly it streamed."""
    if radius is None:
        radius = _RADIUS_M if detail is None else _HORIZON_M
    checks.number(radius, "--radius", 0, math.inf)
    if detail is not None and not checks.number(detail, "--detail", 0):
        raise InvalidInputError("--detail must be a distance above 0, in metres")
    if checks.number(height, "--height", 0) and detail is None:
        terminal.warn("--height changes nothing without --detail")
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
    flown = flight.Flight(way or routes.tour(world.places, speed * seconds), radius, speed, detail, height)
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
    ready, levels = f"{summary['time_to_ready_s'] * 1000:,.0f} ms", []
    if (counts := summary.get("chunks_by_level")) is not None:
        ready += f", and covered after {summary['time_to_covered_s'] * 1000:,.0f} ms"
        used = [level for level, count in enumerate(counts) if count]
        levels = [("Chunks at the end", f"{sum(counts):,}" + (f", at levels {used[0]} to {used[-1]}" if used else ""))]
    return [
        ("Time to first ready", ready),
        *levels,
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
