"""Whatever the server does, the game gets the right data or a failure that names the URL and the cause."""

import logging
import zipfile

import pytest
import trio
import trustme

import streamer
from streamer.files.net.web import DEFAULT_TIMEOUT_S
from tests import servers, worlds
from tests.game import wait_until


def check_town(game, loose=False):
    game.watch(0, 0, 150)
    game.settle()
    assert not game.failures and worlds.check_town_values(game) > (20 if loose else 100)


def check_both_forms(play, url, **settings):
    check_town(play(f"{url}/world.pak", **settings))
    check_town(play(f"{url}/loose", scene="town.json", **settings), loose=True)


def test_nginx_serves_a_world(play, host, tmp_path, worker):
    with servers.nginx(host.folder, tmp_path) as url:
        check_both_forms(play, url, worker=worker)


def test_https_needs_a_trusted_certificate(play, host, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with servers.nginx(host.folder, tmp_path, tmp_path / "server.pem") as url:
        with pytest.raises(streamer.NetworkError, match=r"world\.pak.*certificate"):
            play(f"{url}/world.pak", worker="thread")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        check_town(play(f"{url}/world.pak"))


def test_pythons_own_server_will_do_though_it_has_no_ranges(play, host):
    with servers.python_server(host.folder) as url:
        check_both_forms(play, url, worker="thread")
    check_both_forms(play, url, worker="thread")


@pytest.mark.parametrize("quirk", ["gzipping", "untagged", "weakly_tagged", "ignoring_ranges", "capping_ranges"])
@pytest.mark.parametrize("when", ["from the start", "later"])
def test_a_hosts_quirks_change_nothing(play, host, quirk, when):
    game = play(host.pack, worker="thread") if when == "later" else None
    host.fault = getattr(servers, quirk)
    check_town(game) if game else check_both_forms(play, host.url, worker="thread")


@pytest.mark.parametrize("fault", [servers.answering(503), servers.cutting], ids=["503", "cut"])
def test_a_passing_fault_goes_unnoticed(play, host, fault):
    host.fault = servers.times(3, fault)
    game = play(host.pack, worker="thread")
    host.fault = servers.times(3, fault)
    check_town(game)


OUTAGES = {
    "503": servers.answering(503),
    "cut": servers.cutting,
    "HTML page": servers.login_page,
    "timed out": servers.hanging,
    "another range": servers.changing(
        lambda _, headers, body: (206, {"Content-Range": "bytes 9999999-9999999/*"}, b"x")
    ),
}


@pytest.mark.parametrize("cause", OUTAGES)
@pytest.mark.parametrize("loose", [False, True], ids=["pack", "loose"])
def test_an_outage_is_named_and_its_holes_fill_afterwards(play, host, cause, loose):
    source, scene = (f"{host.url}/loose/", "town.json") if loose else (host.pack, None)
    game = play(source, scene=scene, worker="thread", network_timeout_s=0.2 if cause == "timed out" else 5)
    host.fault = OUTAGES[cause]
    view = game.watch(200, 200, 60)
    game.settle()
    assert view.failures
    assert all(each.will_retry and host.url in str(each.error) and cause in str(each.error) for each in game.failures)
    host.fault = None
    game.play_until(lambda: view.ready and not view.failures)
    assert worlds.check_town_values(game) > 3


def test_retry_after_is_obeyed(host):
    host.fault = servers.times(1, servers.answering(429, {"Retry-After": "1"}))
    streamer.open_map(host.pack).close()
    assert host.visits[1].begun - host.visits[0].ended >= 0.99


def test_a_missing_file_is_asked_for_once(play, host, worker):
    (host.folder / "loose/models/ship.bin").unlink()
    game = play(f"{host.url}/loose/", scene="town.json", worker=worker)
    game.watch(0, 200, 5)
    game.settle()
    (failure,) = game.failures
    assert isinstance(failure.error, streamer.NotFoundError) and not failure.will_retry and "ship" in game.names()
    assert [visit.target for visit in host.visits].count("/loose/models/ship.bin") == 1
    with pytest.raises(streamer.NotFoundError, match="404"):
        play(f"{host.url}/nothing.pak", worker=worker)


def test_a_pack_replaced_mid_game_is_never_mixed_in(play, host, tmp_path, worker):
    game = play(host.pack, worker=worker)
    with streamer.create(tmp_path / "other", [streamer.Raster("height", "i2", border=2, fill=-7)]) as editor:
        editor.write_samples("height", -320, -320, worlds.heights(5, 5, 640, 640))
    streamer.build(tmp_path / "other", host.folder / "world.pak")
    game.watch(0, 0, 300)
    game.settle()
    worlds.check_town_values(game)
    assert game.failures and all("replaced by another build" in str(each.error) for each in game.failures)


def test_damage_on_the_server_is_called_damage(host):
    worlds.flip(location := host.folder / "world.pak", location.read_bytes().index(b"model ship"))
    with streamer.VFS() as vfs, pytest.raises(streamer.CorruptDataError, match=r"ship\.bin.*on the server"):
        vfs.mount(host.pack)
        vfs.read("models/ship.bin")


def test_stale_downloads_are_cancelled_and_closing_does_not_wait(play, host, noisy, worker):
    game = play(host.pack, worker=worker)
    for leave in (lambda view: view.move_to(9999, 0), lambda view: game.world.close()):
        host.fault, host.visits = servers.hanging, []
        host.hung_up.clear()
        view = game.watch(600, 600, 10)
        wait_until(lambda: host.visits)
        leave(view)
        assert host.hung_up.wait(DEFAULT_TIMEOUT_S / 2) and not game.poll()


async def test_opening_can_be_cancelled(host, worker):
    host.fault = servers.hanging

    async def open_it():
        async with streamer.open_async(host.pack, worker=worker):
            raise AssertionError

    async with trio.open_nursery() as nursery:
        nursery.start_soon(open_it)
        await trio.to_thread.run_sync(wait_until, lambda: host.visits)
        nursery.cancel_scope.cancel()
    assert host.hung_up.wait(DEFAULT_TIMEOUT_S / 2) and len(host.visits) == 1


def test_credentials_reach_only_their_own_host(play, host, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    with servers.FaultyHost(tmp_path).running() as front, streamer.VFS() as vfs:
        front.fault = servers.answering(302, {"Location": f"{host.pack}?sig=secret1"})
        url = front.url.replace("//", "//me:secret2@") + "/latest.pak?token=secret3"
        mount = vfs.mount(url, headers={"X-Key": "secret4"})
        assert front.visits[0].headers["x-key"] == "secret4" and "authorization" in front.visits[0].headers
        assert front.visits[0].target.endswith("secret3") and vfs.read("models/1.bin") == b"model 1" * 200
        assert not any({"x-key", "authorization"} & visit.headers.keys() for visit in host.visits)
        host.fault = servers.answering(403)
        game = play(vfs)
        game.watch(200, 200, 60)
        game.settle()
        assert "403" in str(game.failures[0].error)
        said = f"{game.failures}{mount}{vfs.which('models/1.bin')}{caplog.text}"
        for bad in ({"url": "http://me:secret5@127.0.0.1:port/"}, {"url": host.pack, "headers": {"A": "secret6\r\nB"}}):
            with pytest.raises(streamer.InvalidInputError) as caught:
                vfs.mount(bad["url"], headers=bad.get("headers"))
            said += str(caught.value)
    assert "secret" not in said


def test_paths_behind_a_url_are_text_and_only_named_archives_are_entered(host):
    worlds.write_files(host.folder, {"a b/50%?#é.txt": b"odd"})
    with zipfile.ZipFile(host.folder / "mod.zip", "w") as archive:
        archive.writestr("x", b"zipped")
    with streamer.VFS() as vfs:
        vfs.mount(f"{host.url}/?sig=1")
        assert vfs.read("a b/50%?#é.txt") == b"odd" and vfs.read("mod.zip/x") == b"zipped"
        assert vfs.read("world.pak/models/2.bin") == b"model 2" * 200 and not vfs.exists("world/models/2.bin")
    assert all(visit.target.endswith("?sig=1") for visit in host.visits)


def test_a_map_behind_a_url_must_be_built(town_folder):
    with servers.FaultyHost(town_folder).running() as host, pytest.raises(streamer.InvalidInputError, match="built"):
        streamer.open(host.url, worker="thread")


def test_ranges_ask_for_identity_and_a_shorter_pack_in_the_old_ones_place_is_named(play, host, noisy, town_pack):
    game = play(host.pack, worker="thread")
    assert town_pack.stat().st_size < 2**20
    (host.folder / "world.pak").write_bytes(town_pack.read_bytes())
    game.watch(900, 900, 9)
    game.settle()
    assert game.failures and not game.shown
    assert all("replaced by another build" in str(each.error) for each in game.failures)
    assert {visit.headers["accept-encoding"] for visit in host.visits} == {"identity"}
