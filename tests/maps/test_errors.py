import sys
from functools import partial

import pytest

import streamer
from streamer import Pack

ALSO = {"NotFoundError": FileNotFoundError, "InvalidInputError": ValueError}
OTHERS = ["CorruptDataError", "WrongKeyError", "LockedError", "NetworkError", "LimitError", "DecodeError"]


@pytest.mark.parametrize("name", [*ALSO, *OTHERS])
def test_every_error_is_ours_and_only_one_means_absent(name):
    kind = getattr(streamer, name)
    assert issubclass(kind, streamer.StreamerError) and issubclass(kind, ALSO.get(name, Exception))
    assert issubclass(kind, FileNotFoundError) == (name == "NotFoundError")


def write_through_a_vfs(location):
    with streamer.VFS() as vfs:
        vfs.mount(location.parent)
        vfs.write(location.name, b"")


def empty_world(folder):
    streamer.create(folder, []).close()
    return folder


def build_to(location):
    streamer.build(empty_world(location.parent / "world"), location)


def save_to(location):
    streamer.open(empty_world(location.parent / "world"), save=location).close()


create = partial(streamer.create, channels=[])


@pytest.mark.parametrize(
    "call", [streamer.edit, streamer.open_map, create, Pack.create, write_through_a_vfs, build_to, save_to]
)
def test_a_name_that_the_system_refuses_gives_one_of_our_errors(tmp_path, call):
    with pytest.raises(streamer.StreamerError, match="xxx") as caught:
        call(tmp_path / ("x" * 300))
    assert sys.platform == "win32" or not isinstance(caught.value, FileNotFoundError)
