"""JSON as people save it, with errors that say where."""

import json
from typing import Any

from streamer.errors import InvalidInputError, LimitError
from streamer.formats import lfs
from streamer.model import limits


class Repeating(dict[str, Any]):
    """An object in which the key `repeated` came twice. The caller knows best how to name the place."""

    repeated: str


def decode(data: bytes, name: str) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data), "surrogatepass")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace").removeprefix("\ufeff").split("\n")
        place = f"line {len(before)}, column {len(before[-1]) + 1}"
        raise InvalidInputError(f"{name}: {place}: the text is not UTF-8 or UTF-16; save it as UTF-8") from None


def parse(data: bytes | str, name: str) -> Any:
    text = data if isinstance(data, str) else decode(lfs.checked(data, name), name)
    try:
        # The standard parser, because it gives lines and columns and shows repeated keys. Its calls to the hook
        # also let the game's thread run while a large file is parsed.
        return json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"{name}: line {error.lineno}, column {error.colno}: {_cause(error)}") from None
    except RecursionError:
        raise LimitError(f"{name}: the nesting is deeper than the limit of {limits.NESTING} levels") from None
    except ValueError as error:
        raise InvalidInputError(f"{name}: {error}") from None


def members(value: dict[str, Any]) -> dict[str, Any]:
    """An object's members under lower-case keys, less the null ones. Raises ValueError if a key repeats."""
    if isinstance(value, Repeating):
        raise ValueError(f'the key "{value.repeated}" appears twice')
    found = {}
    for key, member in value.items():
        if member is not None:
            folded = key.strip().lower()
            if folded in found:
                raise ValueError(f'the key "{key}" appears twice, in different spellings')
            found[folded] = member
    return found


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) == len(pairs):
        return value
    repeating, seen = Repeating(value), set()
    for key, _ in pairs:
        if key in seen:
            repeating.repeated = key
        seen.add(key)
    return repeating


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not rest:
        return "the file ends too early" if before else "the file is empty"
    if rest.startswith(("//", "/*", "#")):
        return "JSON does not allow comments"
    if (before.endswith(",") and rest[0] in "]}") or "trailing comma" in error.msg:
        return "JSON does not allow a comma before a closing bracket"
    if rest[0] in "'\u2018\u2019\u201c\u201d":
        return f'JSON needs straight double quotes ("), not {rest[0]}'
    if error.msg.startswith("Invalid \\"):
        return 'a backslash must be doubled in JSON; in a path, use "/"'
    return f"{error.msg.removesuffix(' at')}, found {rest[:12]!r}"
