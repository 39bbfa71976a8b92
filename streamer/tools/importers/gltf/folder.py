"""The folder of the world that holds one channel's import, and remembers the last."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from streamer.errors import CorruptDataError, InvalidInputError
from streamer.formats import json_text
from streamer.model import paths
from streamer.model.channels import Scene
from streamer.tools.importers.destination import Destination
from streamer.tools.importers.gltf.naming import Traits
from streamer.tools.importers.names import portable, short_hash

_VERSION = 1
_SCENE = "scene.json"
_RECORD = ".import.json"  # A build leaves hidden files out.


class Record(Struct, frozen=True):
    version: int = _VERSION
    source: str = ""
    """The name of the file that was imported."""
    files: list[tuple[str, str]] = []
    """The path from the folder, and the digest, of each file that an import wrote."""
    objects: list[tuple[str, Traits]] = []
    """Each after the name of its node."""


class ImportFolder:
    """Paths count from this folder, whose own is `path`."""

    def __init__(self, destination: Destination, world: Path, channel: str, warn: Callable[[str], None]) -> None:
        self._destination, self._warn = destination, warn
        is_plain = channel == portable(channel).lower()  # Channels may differ in no more than case or punctuation.
        self.path = f"gltf/{channel if is_plain else f'{portable(channel)}-{short_hash(channel)}'}"
        self._location = world / self.path
        match destination.existing(channel):
            case None:
                destination.editor.add_channel(Scene(channel, f"{self.path}/{_SCENE}"))
            case Scene(path=path) if path == f"{self.path}/{_SCENE}":
                pass
            case _:
                raise InvalidInputError(f'this world already has a channel "{channel}"; choose another with --channel')
        self.earlier = self._read_record()
        self._files: dict[str, bytes] = {}

    def add(self, folder: str, files: Sequence[tuple[bytes, str, str]]) -> dict[bytes, str]:
        """Finds a path for each distinct content, which comes with a stem and a suffix for its name.

        What the last import wrote stays where it is. Anything else goes by its name, so that a mesh that was edited
        takes the place of its old self, and saves that name it get the new one.
        """
        known = {digest: path for path, digest in self.earlier.files if path.startswith(f"{folder}/")}
        distinct = dict.fromkeys(data for data, _, _ in files)
        found = {data: path for data in distinct if (path := known.get(_digest(data)))}
        taken, spare = set(map(paths.fold, found.values())), dict[str, Iterator[str]]()
        for data, stem, suffix in files:
            if data not in found:
                stem = portable(stem) if stem.isascii() else f"{portable(stem)}-{short_hash(stem)}"
                choices = spare.setdefault(stem + suffix, _numbered(f"{folder}/{stem}", suffix))
                found[data] = next(path for path in choices if paths.fold(path) not in taken)
                taken.add(paths.fold(found[data]))
        self._files |= {path: data for data, path in found.items()}
        return found

    def write(
        self, scene: bytes, source: str, objects: list[tuple[str, Traits]], on_progress: Callable[[float], None]
    ) -> int:
        """Returns how many files were not as they should be. The scene comes last, for a game that is watching."""
        files, ours = self._files | {_SCENE: scene}, {paths.fold(path): digest for path, digest in self.earlier.files}
        copies, changed = {}, {}
        for path, data in files.items():
            if (found := self._read(path)) is None or _digest(found) != _digest(data):
                changed[path] = data
                if found is not None and _digest(found) != ours.get(paths.fold(path)):
                    copies[copy := f"{path}.{_digest(found)[:8]}.bak"] = found
                    self._warn(f"{self._location / path} was not as an import left it; it is kept as {Path(copy).name}")
        used = set(map(paths.fold, files))
        unused = [
            (path, digest)
            for path, digest in self.earlier.files
            if paths.fold(path) not in used and self._read(path) is not None
        ]
        if unused:
            listed = ", ".join(path for path, _ in unused[:5]) + (
                f" and {len(unused) - 5:,} more" if unused[5:] else ""
            )
            self._warn(f"no longer used in {self._location}, but kept for saves that may name them: {listed}")
        digests = sorted([*unused, *((path, _digest(data)) for path, data in files.items())])
        if (record := Record(_VERSION, source, digests, objects)) != self.earlier:
            copies[_RECORD] = _encode(record)
        self._destination.write_files({f"{self.path}/{p}": data for p, data in (copies | changed).items()}, on_progress)
        return len(changed)

    def _read(self, path: str) -> bytes | None:
        return self._destination.read_file(f"{self.path}/{path}")

    def _read_record(self) -> Record:
        try:
            data = self._read(_RECORD)
            record = Record() if data is None else msgspec.convert(json_text.parse(data, "its text"), Record)
            if record.version != _VERSION:
                raise ValueError(f"this release reads version {_VERSION}, not {record.version}")
            if not all(re.fullmatch(r"(\w+/)?[\w-][\w.-]*", path) for path, _ in record.files):
                raise ValueError("it lists a file that no import wrote")
            if any(each.parent is not None and each.parent >= at for at, (_, each) in enumerate(record.objects)):
                raise ValueError("it lists an object before its parent")
        except (ValueError, msgspec.ValidationError) as error:
            raise CorruptDataError(
                f"{self._location / _RECORD}: {error}; restore it, or delete it to forget which names saves know"
            ) from None
        return record


def _encode(record: Record) -> bytes:
    """With a line for each item, so that git can compare it."""
    files, objects = (",\n".join(map(json.dumps, msgspec.to_builtins(each))) for each in (record.files, record.objects))
    head = f'"version": {record.version}, "source": {json.dumps(record.source)}'
    return f'{{{head}, "files": [\n{files}\n], "objects": [\n{objects}\n]}}\n'.encode()


def _digest(data: bytes) -> str:
    """Git on Windows changes the ends of a scene's lines."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n") if data.startswith(b"{") else data).hexdigest()[:32]


def _numbered(stem: str, suffix: str) -> Iterator[str]:
    yield stem + suffix
    yield from (f"{stem}-{number}{suffix}" for number in itertools.count(2))
