import math
import shutil

import numpy as np
import pytest

import streamer
from tests import servers, worlds
from tests.net.test_servers import check_both_forms, check_town

TILE_BYTES = 2**16
CHANNEL_BYTES = (16 + 4 + 1) * TILE_BYTES  # Of the noisy world, with its two levels.


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "own cache"


@pytest.fixture
def visit(play, host, cache):
    return lambda source=host.pack, **settings: play(source, **{"cache": cache, "worker": "thread"} | settings)


def download(game, **options):
    view = game.watch(0, 0, math.inf, deliver=False, **options)
    assert not game.settle() and view.progress == 1
    return game


def test_a_cold_window_shares_few_requests_and_a_warm_one_needs_one(visit, host):
    check_town(visit())
    assert len(host.visits) <= 20 and len({each.port for each in host.visits}) < len(host.visits)
    host.visits.clear()
    check_town(visit(f"{host.pack}?X-Amz-Signature=new"))
    assert len(host.visits) == 1


def test_what_is_cached_plays_with_the_server_gone(play, host, cache):
    check_both_forms(play, host.url, cache=cache, worker="thread")
    host.fault = servers.cutting
    check_both_forms(play, host.url, cache=cache, worker="thread")
    with pytest.raises(streamer.NetworkError, match="cut"):
        play(host.pack, cache=cache / "empty")


def test_an_endless_window_downloads_everything_and_holds_nothing(visit, host, worker):
    for source, scene in ((host.pack, None), (f"{host.url}/loose/", "town.json")):
        host.fault = None
        assert download(visit(source, scene=scene, worker=worker)).world.stats().bytes_held == 0
        host.fault = servers.answering(503)
        game = visit(source, scene=scene)
        game.watch(0, 0, math.inf)
        game.settle()
        assert not game.failures and worlds.check_town_values(game) > 300


def test_a_download_reports_its_progress_and_resumes(visit, host, noisy):
    game = visit()
    host.fault = lambda handler: len(host.visits) > 9 and servers.hanging(handler)
    view = game.watch(0, 0, math.inf, deliver=False)
    game.play_until(lambda: len(host.visits) > 10 and view.progress > 0.3)
    assert view.progress < 0.6
    game.world.close()
    host.fault, first_bytes = None, host.sent_bytes()
    download(visit())
    assert 2 * CHANNEL_BYTES < first_bytes + host.sent_bytes() < 1.2 * 2 * CHANNEL_BYTES


def test_a_download_takes_only_its_channels_and_a_new_build_only_what_changed(visit, host, noisy):
    download(visit(), channels=["a"])
    assert CHANNEL_BYTES < host.sent_bytes() < 1.1 * CHANNEL_BYTES
    download(visit())
    with streamer.edit(noisy) as editor:
        editor.write_block("a", 0, 0, np.full((4, 4), 9))
    streamer.build(noisy, host.folder / "world.pak")
    host.sent_bytes()
    game = download(visit())
    game.watch(0, 0, 5)
    game.settle()
    assert game.world.sample("a", 1, 1) == 9 and 0 < host.sent_bytes() - 3 * TILE_BYTES < 34_000  # One a level.


def test_the_cache_keeps_to_its_limit_and_says_when_a_world_will_not_fit(visit, cache, noisy):
    worlds.write_files(cache, {"downloads/ab/not ours": b"x"})
    game = visit(cache_limit_bytes=500_000)
    game.watch(0, 0, math.inf)
    game.settle()
    files = worlds.files_in(cache)
    assert len(game.shown) == 2048 and sum(map(len, files.values())) <= 500_000 and "downloads/ab/not ours" in files
    view = game.watch(0, 0, math.inf, deliver=False)
    (failure,) = game.settle()
    assert failure.key is view and "cache_limit_bytes" in str(failure.error)


@pytest.mark.parametrize("harm", ["flipped", "cut short", "not a folder"])
def test_a_harmed_cache_costs_only_downloads(play, host, cache, harm):
    check_both_forms(play, host.url, cache=cache, worker="thread")
    for name, data in worlds.files_in(cache).items():
        worlds.flip(cache / name, len(data) // 2) if harm == "flipped" else (cache / name).write_bytes(data[:-1])
    if harm == "not a folder":
        shutil.rmtree(cache)
        cache.touch()
    check_both_forms(play, host.url, cache=cache, worker="thread")


def test_two_games_share_a_cache(visit):
    games = [visit(worker="process") for _ in range(2)]
    for game in games:
        game.watch(0, 0, math.inf)
    assert all(game.settle() and not game.failures and worlds.check_town_values(game) for game in games)


@pytest.mark.parametrize("quirk", [None, servers.untagged])
def test_a_changed_loose_file_is_noticed(host, cache, quirk):
    host.fault = quirk
    for data in (b"first", b"other"):
        worlds.write_files(host.folder, {"f": data})
        with streamer.VFS(cache=cache) as vfs:
            vfs.mount(f"{host.url}/")
            assert vfs.read("f") == data


def test_a_player_changes_cached_nodes_with_the_server_gone_and_the_rest_follows_when_it_is_back(visit, host, tmp_path):
    house, kite = (streamer.NodeKey("objects", name) for name in ("house 0", "kite 0"))
    x, _, z = worlds.town_nodes()[0]["Position"]
    game = visit(save=tmp_path / "save")
    game.watch(x, z, 20, channels=["objects"])
    game.settle()
    host.fault = servers.answering(503)
    game.world.changes.add_node("objects", worlds.node("tent", x, z))
    game.world.changes.move_node(house, (x, 5, z))
    game.settle()
    names = game.names()
    assert game.shown[house].node.position == (x, 5, z) and names > {"tent", "lamp 0"}
    game.world.close()
    game = visit(save=tmp_path / "save")
    view = game.watch(x, z, 20, channels=["objects"])
    game.settle()
    assert game.names() >= names - {"house 0", "table 0", "lamp 0"}
    assert [(each.key, each.will_retry) for each in view.failures] == [(streamer.SceneKey("objects"), True)]
    host.fault = None
    game.play_until(lambda: game.names() == names and not view.failures)
    game.watch(0, 0, math.inf, channels=["objects"])
    game.settle()
    assert game.shown[house].node.position[1] == game.shown[kite].node.position[1] == 5


def test_worlds_inside_encrypted_packs_stream_from_a_url_only_with_their_key(visit, host, town_folder):
    streamer.build(town_folder, host.folder / "world.pak", encryption_key=worlds.KEY)
    check_town(visit(encryption_key=worlds.KEY))
    with pytest.raises(streamer.WrongKeyError):
        visit(encryption_key=bytes(32))


def test_an_outage_is_one_failure_of_a_download(visit, host, noisy):
    game = visit()
    host.fault = servers.answering(503)
    view = game.watch(0, 0, math.inf, deliver=False)
    assert [event.key for event in game.settle()] == [view] and view.failures == game.failures


def test_a_later_download_brings_back_what_was_deleted_from_the_cache(visit, host, cache, noisy):
    game = visit()
    for _ in range(2):
        shutil.rmtree(cache, ignore_errors=True)
        with game.watch(0, 0, math.inf, deliver=False) as view:
            game.settle()
            assert view.ready and not view.failures
        assert sum(map(len, worlds.files_in(cache).values())) > 2**21
