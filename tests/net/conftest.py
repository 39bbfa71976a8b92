import os
import shutil

import numpy as np
import pytest

import streamer
from tests import servers


@pytest.fixture
def host(tmp_path, town_pack, town_folder):
    """It has the town as world.pak, and its scene and models under loose/."""
    shutil.copytree(town_folder, tmp_path / "site/loose", ignore=shutil.ignore_patterns("world.json", "fields"))
    shutil.copy(town_pack, tmp_path / "site/world.pak")
    with servers.FaultyHost(tmp_path / "site").running() as host:
        host.pack = f"{host.url}/world.pak"
        yield host


@pytest.fixture(params=["thread", "process"])
def worker(request):
    return request.param


@pytest.fixture
def noisy(tmp_path, host):
    """Replaces the host's pack with 2 MiB that do not compress."""
    with streamer.create(tmp_path / "noisy", [streamer.Raster(name, "u1") for name in "ab"]) as editor:
        for name in "ab":
            editor.write_samples(name, 0, 0, np.frombuffer(os.urandom(2**20), "u1").reshape(1024, 1024))
    streamer.build(tmp_path / "noisy", host.folder / "world.pak")
    return tmp_path / "noisy"
