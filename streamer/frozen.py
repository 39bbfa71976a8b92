"""Running in a game that PyInstaller or Panda3D's build_apps has made into an executable."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from streamer import processes
from streamer.errors import StreamerError


def freeze_support() -> None:
    """Let a frozen game start copies of itself for `worker` and `offload`. Without it, their work runs on threads.

    Call it first in the main script. In such a copy it never returns, and in a game that is not frozen it does nothing.
    """
    # These imports also tell a freezer to take the modules along.
    from streamer.core import child
    from streamer.runtime import offload

    processes.serve_or_allow_copies({each.__name__: each.main for each in (child, offload)})


class _Broken(ModuleType):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name)
        self._reason = reason

    def __getattr__(self, name: str) -> object:
        raise AttributeError(name) if name.startswith("__") else StreamerError(self._reason)


@contextmanager
def _even_without(name: str, purpose: str) -> Iterator[None]:
    """Imports inside it succeed though that module is broken, and what uses it later gets the error."""
    try:
        import_module(name)
    except ImportError as error:
        sys.modules[name] = _Broken(name, f"{purpose} needs the module {name}, which this program cannot load: {error}")
    try:
        yield
    finally:
        if isinstance(sys.modules[name], _Broken):
            del sys.modules[name]


class _Versions:
    """httpx2 looks up its own version as it is imported, and build_apps leaves out the files that hold it."""

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: Any) -> list[Any]:
        from importlib.metadata import Distribution

        class Unnumbered(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: {context.name}\nVersion: 0\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        return [Unnumbered()] if context.name in ("httpx2", "httpcore2") else []


if getattr(sys, "frozen", False):
    sys.meta_path.append(_Versions())  # Last, so that real files come first.

# For Linux, build_apps ships these two without the libraries that they link to. Most games need neither.
with _even_without("ssl", "a URL"):
    import trio  # noqa: F401
with _even_without("sqlite3", "a saved game"):
    from streamer.saves import database  # noqa: F401


def _never_called() -> None:
    """A freezer follows the imports that it finds in bytecode, and numpy makes this one from C."""
    import numpy._core._exceptions  # noqa: F401
