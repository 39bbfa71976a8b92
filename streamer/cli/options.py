"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.errors import InvalidInputError, os_errors
from streamer.formats.cipher import KEY_BYTES

Source = Annotated[str, typer.Argument(help="The path or URL of a world's folder or pack.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
KeyFile = Annotated[Path | None, typer.Option(help=f"A file of the {KEY_BYTES} bytes of a pack's key.")]


def key_in(file: Path | None) -> bytes | None:
    if file is None:
        return None
    with os_errors(file), file.open("rb") as stream:
        key = stream.read(KEY_BYTES + 1)
    if len(key) != KEY_BYTES:
        found = "more" if len(key) > KEY_BYTES else len(key)
        raise InvalidInputError(f"{file}: a key file is exactly {KEY_BYTES} raw bytes, with no newline; it has {found}")
    return key
