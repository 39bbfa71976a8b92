"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamer.errors import StreamerError


class MissingExtraError(StreamerError, ImportError):
    pass


@contextmanager
def needed(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an extra, so that its absence is one line that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f'{purpose} needs an extra: pip install "world-streamer[{extra}]"') from error
