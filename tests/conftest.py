import errno
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import streamer
from streamer.cli.main import main
from tests import servers, worlds
from tests.game import Game

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a server or a retry."""
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) + 1


@pytest.fixture
def shared():
    """Other people's files, which lie beside the checkout when they are present at all."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the shared sample data is absent")
    return folder


@pytest.fixture(scope="session")
def town_folder(tmp_path_factory):
    return worlds.make_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="session")
def town_pack(town_folder, tmp_path_factory):
    streamer.build(town_folder, pack := tmp_path_factory.mktemp("built") / "town.pak")
    return pack


@pytest.fixture(scope="session")
def town_url(town_pack):
    with servers.FaultyHost(town_pack.parent).running() as host:
        yield f"{host.url}/{town_pack.name}"


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path_factory, monkeypatch):
    for variable in ("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(variable, str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(params=["folder", "pack", "url"])
def town(request):
    """A world that tests only read, in each form."""
    return request.getfixturevalue(f"town_{request.param}")


@pytest.fixture
def play():
    """Opens a world under a fake game that checks the contract on every event."""
    with ExitStack() as cleanup:
        yield lambda source, **settings: cleanup.enter_context(Game(source, **settings))


@pytest.fixture
def like_windows(monkeypatch):
    """No `pread`, and no replacing or removing of a file that this process has open."""
    descriptors = Path("/proc/self/fd")

    def refusing(call):
        def checked(*locations, **options):
            held = {os.path.realpath(link) for link in descriptors.glob("*")}
            if held & set(map(os.path.realpath, locations)) and not str(locations[0]).endswith(".lock"):
                raise PermissionError(errno.EACCES, "the file is being used by another process")
            return call(*locations, **options)

        return checked

    monkeypatch.delattr(os, "pread", raising=False)
    monkeypatch.setattr(os, "replace", refusing(os.replace))
    monkeypatch.setattr(os, "unlink", refusing(os.unlink))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `streamer ...` in the test's folder and returns its output. With `fails`, returns its one-line error."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, fails=False):
        monkeypatch.setattr("sys.argv", ["streamer", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        output = capsys.readouterr()
        assert bool(stopped.value.code) == fails, stopped.value.code
        if fails:
            assert "\n" not in str(stopped.value.code)
            return output.out + output.err + str(stopped.value.code)
        return output.out + output.err

    return command
