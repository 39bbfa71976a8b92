"""What can be mounted. Every path given to a volume is already clean."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence

from msgspec import Struct

from streamer.errors import InvalidInputError, StreamerError
from streamer.files.storage.blobs import Blob
from streamer.model import paths

SUFFIXES = (".pak", ".zip", ".pk3")


class Entry(Struct, frozen=True):
    """A file that was found."""

    path: str
    """Its stored spelling."""
    location: str
    size_bytes: int
    stored_bytes: int
    stamp: Hashable
    """Changes when the contents do. In a pack it is their id."""
    open: Callable[[], Blob]


class Volume(ABC):
    """A tree of files under the one name rule. Safe across threads, and read-only unless it says otherwise."""

    name: str
    is_remote = False
    left_out: Sequence[str] = ()
    """A warning for each entry that no path reaches."""

    @abstractmethod
    def find(self, path: str) -> Entry | None: ...

    @abstractmethod
    def listdir(self, path: str) -> list[str] | None:
        """The stored names of a folder's files and folders, or None if there is no such folder."""

    @abstractmethod
    def close(self) -> None: ...

    def find_all(self, paths: Sequence[str]) -> list[Entry | None]:
        return list(map(self.find, paths))

    def has_folder(self, path: str) -> bool:
        return self.listdir(path) is not None

    def walk(self, skip: Callable[[str], bool] = lambda path: False) -> Iterator[Entry]:
        """Every file, in an order that is the same on every system."""
        # Not by recursion: a pack's paths may be deeper than Python's stack.
        folders = {self.identity(""): self._children("")}
        while folders:
            if (path := next(next(reversed(folders.values())), None)) is None:
                folders.popitem()
            elif not skip(path):
                if "\\" in path or paths.file_path(path) != unicodedata.normalize("NFC", path):
                    raise InvalidInputError(f"{self.name}: no path can reach {path!r}; rename it")
                if (entry := self.find(path)) is not None:
                    yield entry
                if self.has_folder(path):  # In a zip, one name can be both.
                    if (identity := self.identity(path)) in folders:
                        raise InvalidInputError(f'{self.name}: "{path}" is a link to a folder that holds it; remove it')
                    folders[identity] = self._children(path)

    def identity(self, folder: str) -> str:
        """The same for all paths that lead to one folder."""
        return folder

    def prefetch(self, paths: Sequence[str], *, contents: bool) -> None:  # noqa: B027
        """These are about to be looked up, or with `contents` read. A remote volume gets them in one round trip."""

    def keep(self, path: str) -> None:  # noqa: B027
        """Bring a remote file into the cache, in the line's idle time."""

    def refusal(self, path: str) -> StreamerError | None:
        """For a path that `find` has just missed: the error, if the file may be there after all."""
        return None

    def generation(self) -> Hashable:
        """Changes with each commit, for a volume that has commits."""
        return None

    def is_writable(self) -> bool:
        return False

    def write(self, path: str, data: bytes) -> None:
        raise InvalidInputError(f'cannot write "{path}": {self.name} is read-only')

    def remove(self, path: str) -> None:
        raise InvalidInputError(f'cannot remove "{path}": {self.name} is read-only')

    def _children(self, folder: str) -> Iterator[str]:
        return (paths.join(folder, name) for name in sorted(self.listdir(folder) or (), key=paths.fold))


def is_archive(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def twins_error(location: str, first: str, second: str) -> InvalidInputError:
    return InvalidInputError(f'{location}: "{first}" and "{second}" differ only in case or Unicode form; rename one')
