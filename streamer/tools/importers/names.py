"""Making names for files, layers and nodes. Worlds and saves hold what comes of these, so it must not change."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from streamer.formats import scene_file


def portable(name: str) -> str:
    """A file name that every system and locale takes, and that a build does not leave out as hidden."""
    return re.sub(r"^\.|\.$|[^\w.-]|^(?=(con|prn|aux|nul|com\d|lpt\d)\b)", "_", name[-60:], flags=re.I | re.ASCII)


def short_hash(of: str | bytes) -> str:
    return hashlib.sha256(of.encode(errors="backslashreplace") if isinstance(of, str) else of).hexdigest()[:8]


def numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in itertools.count(2))


def told_apart(names: Sequence[str]) -> list[str]:
    """The first of each name keeps it, and later ones become "name (2)" and so on, avoiding names in use."""
    taken, seen, distinct = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        chosen = name
        while seen[name] > 1 and (chosen := f"{name} ({seen[name]})") in taken:
            seen[name] += 1
        taken.add(chosen)
        distinct.append(chosen)
    return distinct


def split_properties(given: Mapping[str, Any], reserved: Iterable[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that a node can have as its own, and those that clash. A scene takes "source" for its key `Source`."""
    taken, free, clashing = {*scene_file.KEYS, *reserved}, dict[str, Any](), dict[str, Any]()
    for key, value in given.items():
        folded = key.strip().lower()
        (clashing if folded in taken else free)[key] = value
        taken.add(folded)
    return free, clashing
