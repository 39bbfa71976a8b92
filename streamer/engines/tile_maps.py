"""Finding a world's tile map, with no need of an engine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from streamer.formats import tile_map
from streamer.model import limits
from streamer.runtime.settings import Settings


@contextmanager
def opened(settings: Settings) -> Iterator[Files]:
    order = settings.order()
    with ExitStack() as cleanup:
        yield Files(mounts.mounted(settings.source, cleanup, order.key, order.web()))


def index_in(files: Files) -> tile_map.Index | None:
    if files.find(tile_map.PATH) is None:
        return None
    return tile_map.decode(files.read(tile_map.PATH, limits.SCENE_BYTES), f"{files.name}: {tile_map.PATH}")
