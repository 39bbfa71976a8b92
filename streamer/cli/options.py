"""Arguments that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from streamer.errors import InvalidInputError, os_errors
from streamer.formats.cipher import KEY_BYTES
from streamer.maps.map import open_map
from streamer.model import checks
from streamer.tools import places

_T = TypeVar("_T")

Source = Annotated[str, typer.Argument(help="The path or URL of a world's folder or pack.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
KeyFile = Annotated[Path | None, typer.Option(help=f"A file of the {KEY_BYTES} bytes of a pack's key.")]
LonLat = Annotated[str | None, typer.Option(metavar="LON,LAT", help="Start here, in degrees east and north.")]


def pair(text: str, kind: Callable[[str], _T], option: str, example: str) -> tuple[_T, _T]:
    try:
        first, second = map(kind, text.split(","))
    except ValueError:
        raise InvalidInputError(f"{option} takes two numbers, such as {example}, not {text!r}") from None
    return first, second


def ground_at(lonlat: str | None, source: str, key: bytes | None) -> tuple[float, float] | None:
    """The (x, z) of --lonlat."""
    if lonlat is None:
        return None
    lon, lat = pair(lonlat, float, "--lonlat", "9.34,47.25")
    checks.number(lon, "the longitude of --lonlat", -360, 360)
    checks.number(lat, "the latitude of --lonlat, which comes second,", -90, 90)
    with open_map(source, encryption_key=key) as opened:
        return places.ground_at(opened, lon, lat)


def key_in(file: Path | None) -> bytes | None:
    if file is None:
        return None
    with os_errors(file), file.open("rb") as stream:  # It may be a pipe, which `disk` cannot read.
        key = stream.read(KEY_BYTES + 1)
    if len(key) != KEY_BYTES:
        found = "more" if len(key) > KEY_BYTES else len(key)
        raise InvalidInputError(f"{file}: a key file is exactly {KEY_BYTES} raw bytes, with no newline; it has {found}")
    return key
