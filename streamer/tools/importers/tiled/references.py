"""The files that Tiled's files name. Maps made on Windows or macOS name them in any letter case."""

import os
from contextlib import suppress
from pathlib import Path

from streamer.model import paths


class References:
    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def resolve(self, file: Path, reference: str) -> Path:
        """One spelling for each file. Like Tiled, it takes ".." by the letter and not through links."""
        root, *names = Path(os.path.abspath(file.parent / reference.replace("\\", "/"))).parts
        location = Path(root)
        for name in names:
            spellings = self._listing(location).get(paths.fold(name), [name])
            if name not in spellings and len(spellings) > 1:
                raise ValueError(f'"{reference}" could be {" or ".join(spellings)} in {location}; spell it as one')
            location /= name if name in spellings else spellings[0]
        return location

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(OSError):  # A folder that cannot be listed may still be entered.
                for name in sorted(os.listdir(folder)):
                    listing.setdefault(paths.fold(name), []).append(name)
        return self._listings[folder]
