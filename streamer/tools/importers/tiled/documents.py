"""Tiled's files. XML is rewritten in the shape of Tiled's JSON, so that one schema checks both."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import msgspec

from streamer.errors import InvalidInputError, LimitError, NotFoundError
from streamer.files.storage import disk
from streamer.files.storage.blobs import read_whole
from streamer.formats import json_text
from streamer.model import limits

_T = TypeVar("_T")

FILE_BYTES = 256 * limits.MIB
_LAYER_TYPES = {"layer": "tilelayer", "objectgroup": "objectgroup", "imagelayer": "imagelayer", "group": "group"}
_LISTS = {"map": ["layers", "tilesets"], "group": ["layers"], "objectgroup": ["objects"], "tileset": ["tiles"]}
_BEFORE_TEXT = codecs.BOM_UTF8 + codecs.BOM_UTF16 + b"\0 \t\r\n"


def read(file: Path, kind: str, *or_kinds: str) -> dict[str, Any]:
    """Such as a "map" or a "tileset". The contents decide the format, whatever the extension."""
    if not disk.is_file(file):
        raise NotFoundError(f"{file}: there is no such {kind} file")
    data = read_whole(disk.File.open(file), FILE_BYTES)
    is_xml = data.lstrip(_BEFORE_TEXT).startswith(b"<")
    document = None if is_xml else json_text.parse(data, str(file))
    with blaming(file):
        if is_xml:
            root = _parse_xml(data)
            document = _members(root) | {"type": root.tag}
        elif kind == "objecttypes":
            document = {kind: document}
        if not isinstance(document, dict):
            raise ValueError(f"this is not a Tiled {kind}")
        if document.get("type", kind) not in (kind, *or_kinds):
            raise ValueError(f"this is not a Tiled {kind}, but a {str(document['type'])[:40]!r}")
        _check_members(document, 0)
    return document


def checked(value: Any, kind: type[_T]) -> _T:
    """Lenient about numbers as text, because XML has nothing else."""
    return msgspec.convert(value, kind, strict=False)


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Puts the place in front of what goes wrong there."""
    try:
        yield
    except RecursionError:
        raise LimitError(f"{place}: the nesting is deeper than the limit of {limits.NESTING} levels") from None
    except (LimitError, NotFoundError) as error:
        raise type(error)(f"{place}: {error}") from None
    except (ValueError, msgspec.MsgspecError) as error:
        raise InvalidInputError(f"{place}: {error}") from None


def _check_members(value: dict[str, Any] | list[Any], depth: int) -> None:
    if depth > limits.NESTING:
        raise RecursionError
    if isinstance(value, json_text.Repeating):
        raise ValueError(f'the key "{value.repeated}" appears twice')
    # A layer's data is left to the schema, which checks it without a Python step for each tile.
    for inner in value if isinstance(value, list) else (each for key, each in value.items() if key != "data"):
        if isinstance(inner, dict | list):
            _check_members(inner, depth + 1)


def _parse_xml(data: bytes) -> Element:
    def refuse_entity(*_: object) -> None:
        raise ValueError("the file declares XML entities, which Tiled never does")

    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise ValueError(f"line {error.lineno}, column {error.offset + 1}: {expat.ErrorString(error.code)}") from None
    except LookupError as error:
        raise ValueError(f"{error}; save it as UTF-8") from None
    return builder.close()


def _members(element: Element) -> dict[str, Any]:
    members: dict[str, Any] = element.attrib | {key: [] for key in _LISTS.get(element.tag, ())}
    for child in element:
        match element.tag, child.tag:
            case "map" | "group", tag if tag in _LAYER_TYPES:
                members["layers"].append(_layer(child))
            case ("map", "tileset") | ("tileset", "tile") | ("objectgroup", "object"):
                members[f"{child.tag}s"].append(_members(child))
            case ("template", "tileset" | "object") | ("tile", "objectgroup") | (_, "tileoffset" | "grid"):
                members[child.tag] = _members(child)
            case _, "properties":
                members["properties"] = [_property(each) for each in child.iterfind("property")]
            case _, "image":
                members |= {"image": _image(child), "transparentcolor": child.get("trans") or None}
            case "objecttypes", "objecttype":
                defaults = [each.attrib | {"value": each.get("default", "")} for each in child.iterfind("property")]
                members.setdefault("objecttypes", []).append(child.attrib | {"properties": defaults})
            case "layer", "data":
                members |= _layer_data(child)
            case _, "animation":
                members["animation"] = [frame.attrib for frame in child]
            case _, "point" | "ellipse" | "capsule":
                members[child.tag] = True
            case _, "polygon" | "polyline":
                pairs = (pair.partition(",") for pair in child.get("points", "").split())
                members[child.tag] = [{"x": x, "y": y} for x, _, y in pairs]
            case _, "text":
                members["text"] = {"text": child.text or ""}
    return members


def _layer(element: Element) -> dict[str, Any]:
    members = _members(element) | {"type": _LAYER_TYPES[element.tag]}
    if element.tag == "imagelayer" and "offsetx" not in members:  # As before Tiled 0.15.
        return {"offsetx": members.pop("x", 0), "offsety": members.pop("y", 0)} | members
    return members


def _image(element: Element) -> str:
    data = element.findtext("data")
    return element.get("source") or (f"data:;base64,{data}" if data else "")


def _property(element: Element) -> dict[str, Any]:
    value: Any = element.get("value", element.text or "")
    if element.get("type") == "class":
        value = [_property(each) for each in element.iterfind("properties/property")]
    elif element.get("type") == "list":
        value = [_property(each) for each in element.iterfind("item")]
    return element.attrib | {"value": value}


def _layer_data(data: Element) -> dict[str, Any]:
    def text_of(element: Element) -> str:
        if "encoding" in data.attrib:
            return element.text or ""
        return ",".join(map(methodcaller("get", "gid", "0"), element.findall("tile")))

    members = {key: data.attrib[key] for key in ("encoding", "compression") if key in data.attrib}
    if chunks := data.findall("chunk"):
        return members | {"chunks": [chunk.attrib | {"data": text_of(chunk)} for chunk in chunks]}
    return members | {"data": text_of(data).strip()}
