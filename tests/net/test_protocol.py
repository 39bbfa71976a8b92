"""What RFC 9110 and 9111 allow a host to do, and what buckets and CDNs make of that."""

import gzip
import json
import math
import os
import random
import shutil
import socket
import socketserver
import threading
import zipfile
import zlib
from contextlib import ExitStack, contextmanager, nullcontext

import brotli
import pytest
import zstandard

import streamer
from streamer.files.net import origins
from streamer.files.net.web import Web
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from tests import servers, worlds
from tests.servers import answering, changing

OLD, NEW = "Tue, 03 Mar 2020 10:00:00 GMT", "Wed, 03 Mar 2021 10:00:00 GMT"
TEXT = b"".join(b"%d," % number for number in range(4000))
PARTS = {str(number): random.Random(number).randbytes(200_000) for number in range(8)}
SCENE = json.dumps(worlds.scene_of(worlds.node("hut", 0, 0, "hut.bin"))).encode()


@pytest.fixture(scope="module")
def big_pack(tmp_path_factory):
    return worlds.make_pack(tmp_path_factory.mktemp("big") / "big.pak", PARTS)


@pytest.fixture
def site(tmp_path, big_pack, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    worlds.write_files(tmp_path / "site", {"f": TEXT, "s.json": SCENE, "hut.bin": b"hut"})
    shutil.copy(big_pack, tmp_path / "site")
    with servers.FaultyHost(tmp_path / "site").running() as host:
        yield host


@pytest.fixture
def files(tmp_path):
    """Opens sources as a world's reader does."""
    with ExitStack() as cleanup:

        def files(*sources, timeout_s=30, limit_bytes=math.inf):
            return Files(mounts.mounted(sources, cleanup, None, Web(tmp_path / "cache", limit_bytes, timeout_s)))

        yield files


def read(url, path="f", **options):
    with streamer.VFS() as vfs:
        vfs.mount(url, **options)
        return vfs.read(path)


def dated(contents, **headers):
    """Every file has the same date, and `contents(handler)` picks which one is meant."""

    def fault(handler):
        is_current = handler.headers["If-Modified-Since"] == OLD
        handler.reply(*((304, {}, b"") if is_current else (200, {"Last-Modified": OLD, **headers}, contents(handler))))
        return True

    return fault


def forbidding(handler):
    return handler.usual()[0] == 404 and answering(403)(handler)


@pytest.mark.parametrize("query", ["skin=", "token=", "sig=", "Signature=", "md5=", "X-Amz-Signature=1&versionId="])
def test_a_query_that_picks_the_file_is_part_of_its_name(site, query):
    site.fault = dated(lambda handler: handler.path[-1].encode())
    assert [read(f"{site.url}/?{query}{value}") for value in "aba"] == [b"a", b"b", b"a"]
    site.fault = answering(503, {"Retry-After": "60"})
    assert read(f"{site.url}/?{query}b") == b"b"
    with pytest.raises(streamer.NetworkError):
        read(f"{site.url}/?{query}c")


@pytest.mark.parametrize(
    "query", ["X-Amz-Date={0}&X-Amz-Signature={0}", "Policy={0}&Signature={0}&Key-Pair-Id=K", "sv=1&se={0}&sig={0}"]
)
def test_a_new_signature_is_still_the_same_file(site, query):
    assert read(f"{site.url}/?{query.format(1)}") == read(f"{site.url}/?{query.format(2)}") == TEXT
    assert [visit.sent_bytes for visit in site.visits] == [len(TEXT), 0]


@pytest.mark.parametrize("reply", [{}, {"Vary": "X-Player"}])
def test_one_players_file_is_not_taken_for_anothers(site, reply):
    site.fault = dated(lambda handler: handler.headers["X-Player"].encode(), **reply)
    assert [read(f"{site.url}/", headers={"X-Player": name}) for name in "ab"] == [b"a", b"b"]
    site.fault = answering(503, {"Retry-After": "60"})
    with pytest.raises(streamer.NetworkError) if reply else nullcontext():
        assert read(f"{site.url}/", headers={"X-Player": "c"}) == b"b"


def test_a_date_vouches_only_for_the_url_that_gave_it(site):
    for version in ("/1", "/2"):
        moved, stored = answering(302, {"Location": version}), dated(lambda handler: handler.path.encode())
        site.fault = lambda handler, moved=moved, stored=stored: (moved if handler.path == "/f" else stored)(handler)
        assert read(f"{site.url}/") == version.encode()


def test_a_file_that_was_rolled_back_is_downloaded_again(site):
    site.fault = answering(200, {"Last-Modified": NEW}, b"new")
    assert read(f"{site.url}/") == b"new"
    older = {"Last-Modified": OLD}
    site.fault = lambda h: (answering(304, older) if h.headers["If-Modified-Since"] else answering(203, older, b"old"))(
        h
    )
    assert read(f"{site.url}/") == b"old"


def test_one_fault_does_not_leave_a_game_with_a_stale_file(play, site):
    read(f"{site.url}/", "s.json")
    game = play(f"{site.url}/", scene="s.json", worker="thread")
    worlds.write_files(site.folder, {"s.json": worlds.scene_of(worlds.node("tower"))})
    site.fault = servers.times(1, answering(503))
    game.watch(0, 0, 9)
    game.settle()
    assert game.names() == {"tower"}


def test_no_store_keeps_a_file_off_the_disk(site, files, tmp_path):
    site.fault = answering(200, {"Cache-Control": "private, No-Store"}, TEXT)
    assert files(f"{site.url}/").read("f", len(TEXT)) == TEXT and not worlds.files_in(tmp_path / "cache")


CODINGS = {
    "X-Gzip": gzip.compress(TEXT[:99]) + gzip.compress(TEXT[99:]),
    "deflate": zlib.compress(TEXT),
    "identity, deflate": zlib.compress(TEXT, wbits=-15),
    "br": brotli.compress(TEXT),
    "zstd": zstandard.compress(TEXT[:99]) + zstandard.compress(TEXT[99:]),
    "zstd, br": brotli.compress(zstandard.compress(TEXT)),
    "gzip,aws-chunked": gzip.compress(TEXT),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_a_content_encoding_is_undone_and_never_in_part(site, coding, monkeypatch):
    monkeypatch.setattr("streamer.retries.quick_wait_s", lambda error, attempts: None)
    for body, problem in ((CODINGS[coding][:-9], "cut short"), (b"\xff" * 99, "damaged")):
        site.fault = answering(200, {"Content-Encoding": coding}, body)
        with pytest.raises(streamer.NetworkError, match=problem):
            read(f"{site.url}/")
    site.fault = answering(200, {"Content-Encoding": coding}, CODINGS[coding])
    assert read(f"{site.url}/") == TEXT


def test_an_unknown_content_encoding_is_named(site):
    site.fault = answering(200, {"Content-Encoding": "compress"}, b"\x1f\x9d")
    with pytest.raises(streamer.NetworkError, match="'compress', is not supported"):
        read(f"{site.url}/")
    site.fault = answering(200, {"Content-Encoding": "UTF-8"}, TEXT)
    assert read(f"{site.url}/") == TEXT


def test_a_pack_that_was_uploaded_compressed_is_read(site):
    (site.folder / "big.pak").write_bytes(brotli.compress((site.folder / "big.pak").read_bytes(), quality=0))
    site.fault = changing(lambda status, headers, body: (status, headers | {"Content-Encoding": "br"}, body))
    assert read(f"{site.url}/big.pak", "3") == PARTS["3"]


def test_a_file_past_its_limit_is_refused_by_its_stated_length(site):
    site.fault = answering(200, {"Content-Length": str(2**29)})
    with pytest.raises(streamer.LimitError, match=r"world\.json"):
        streamer.open(f"{site.url}/", worker="thread")


class Signer:
    """latest.pak redirects to a link that is good until the next `renew`."""

    def __init__(self, refusal):
        self.refusal, self.target, self.redirects = refusal, "/big.pak?link=", 0

    def renew(self):
        self.target += "x"

    def __call__(self, handler):
        if handler.path == "/latest.pak":
            self.redirects += 1
            return answering(307, {"Location": self.target})(handler)
        return handler.path != self.target and self.refusal(handler)


@pytest.mark.parametrize("refusal", [answering(403), answering(400), answering(410), servers.login_page])
def test_an_expired_link_is_renewed_once_each_time(site, files, refusal, caplog):
    site.fault = signer = Signer(refusal)
    pack = files(f"{site.url}/latest.pak")
    for name, data in PARTS.items():
        if name in "25":
            signer.renew()
        assert pack.read(name, 2**20) == data
    assert signer.redirects == 3 and "asking for a new one" in caplog.text and "link=" not in caplog.text


def test_a_hiccup_does_not_move_a_game_to_the_link_of_a_newer_build(site, files):
    site.fault = signer = Signer(answering(503))
    pack = files(f"{site.url}/latest.pak")
    worlds.make_pack(site.folder / "next.pak", {"all": os.urandom(2**20)})
    signer.target = "/next.pak"
    with pytest.raises(streamer.NetworkError, match="503"):
        pack.read("2", 2**20)
    signer.refusal = lambda handler: False
    assert pack.read("2", 2**20) == PARTS["2"]


@pytest.mark.parametrize(("strays", "says"), [({1}, {}), ({1, 2}, {"Accept-Ranges": "bytes"}), ({3, 4, 6}, {})])
def test_stray_replies_that_ignore_the_range_do_not_cost_the_whole_pack(site, files, tmp_path, strays, says):
    whole = answering(200, says, (site.folder / "big.pak").read_bytes())
    site.fault = lambda handler: len(site.visits) in strays and whole(handler)
    pack = files(f"{site.url}/big.pak")
    assert [pack.read(name, 2**20) for name in "25"] == [PARTS["2"], PARTS["5"]]
    assert sum(map(len, worlds.files_in(tmp_path / "cache").values())) < 410_000


def test_a_pack_from_a_server_without_ranges_comes_once_even_if_it_is_damaged(site, files, caplog):
    worlds.flip(site.folder / "big.pak", 100_000)
    site.fault = servers.ignoring_ranges
    pack = files(f"{site.url}/big.pak")
    with pytest.raises(streamer.CorruptDataError, match="on the server"):
        pack.read("0", 2**20)
    assert pack.read("7", 2**20) == PARTS["7"] and len(site.visits) == 2 and "whole pack" in caplog.text


def test_a_403_is_missing_only_for_a_file_that_is_optional_or_lies_lower(site, play, tmp_path, caplog):
    base = worlds.write_files(tmp_path / "base", {"low": b"low", "mod.zip/x": b"x"})
    site.fault = forbidding
    with streamer.VFS() as vfs:
        vfs.mount(base)
        vfs.mount(f"{site.url}/?key=secret")
        assert (vfs.read("low"), vfs.read("mod.zip/x"), vfs.exists("none")) == (b"low", b"x", False)
        with pytest.raises(streamer.NetworkError, match=r"none.*403"):
            vfs.read("none")
    assert f"{site.url}/low: the server answered 403" in caplog.text and "secret" not in caplog.text
    for source in (f"{site.url}/", f"{site.url}/none.pak", f"{site.url}/none.zip"):
        with pytest.raises(streamer.NetworkError, match="403"):
            play(source, worker="thread")


def test_a_bucket_that_answers_403_plays_from_the_cache_too_and_a_refusal_costs_no_copy(site, play):
    def hut():
        game = play(f"{site.url}/", scene="s.json", worker="thread")
        game.watch(0, 0, 9)
        game.settle()
        return [str(each.error) for each in game.failures] or game.shown[streamer.NodeKey("scene", "hut")].asset

    site.fault = forbidding
    assert hut() == b"hut"
    site.fault = answering(403)
    assert "s.json: the server answered 403" in hut()[0]
    site.fault = answering(503, {"Retry-After": "60"})
    assert hut() == b"hut"


def test_nginx_with_compressed_files_and_403s(site, tmp_path):
    worlds.write_files(site.folder, {"deep/z.gz": gzip.compress(TEXT)})
    settings = "gzip_static always; location /deep/ { error_page 404 =403 /f; } location = /f { return 403; }"
    with servers.nginx(site.folder, tmp_path, settings=settings) as url, streamer.VFS() as vfs:
        vfs.mount(f"{url}/big.pak")
        vfs.mount(f"{url}/deep")
        assert (vfs.read("z"), vfs.read("4")) == (TEXT, PARTS["4"])


def test_a_silent_server_delays_a_cached_world_once_and_briefly(site, files, monkeypatch, caplog):
    with zipfile.ZipFile(site.folder / "mod", "w") as archive:
        archive.writestr("zipped", b"z")
    worlds.write_files(site.folder, {"dir/a": b"a", "dir/b": b"b"})
    sources = [f"{site.url}/{name}" for name in ("big.pak", "mod", "dir")]

    def contents():
        opened = files(*sources, timeout_s=math.inf)
        return [opened.read(name, 2**20) for name in ("a", "b", "zipped", "1")]

    expected = contents()
    monkeypatch.setattr(origins, "BRIEF_WAIT_S", 0.2)
    site.fault, site.visits = servers.hanging, []
    assert contents() == expected == [b"a", b"b", b"z", PARTS["1"]]
    assert len(site.visits) <= 1 and "silent for 0.2 s, or nearly so; using the cached build" in caplog.text


def test_a_server_that_is_known_to_be_slow_is_waited_for(site, files, monkeypatch):
    monkeypatch.setattr(origins, "BRIEF_WAIT_S", 0.02)
    site.latency_s = 0.1
    for data in (b"first", b"second"):
        worlds.write_files(site.folder, {"f": data})
        assert files(f"{site.url}/").read("f", 99) == data


def test_the_time_out_is_for_silence_and_each_retry_is_logged(site, files, caplog):
    site.fault = lambda h: h.reply(200, {"Content-Length": "9"}, b"half") or servers.hanging(h)
    with pytest.raises(streamer.NetworkError, match=r"silent for 0\.05 s"):
        files(f"{site.url}/?key=secret", timeout_s=0.05).read("f", 99)
    assert caplog.text.count("retrying") == 3 and "secret" not in caplog.text


def test_a_date_in_retry_after_counts_by_the_servers_clock(site):
    def fault(handler):
        handler.date_time_string = lambda: OLD
        return answering(503, {"Retry-After": OLD.replace("10:00", "10:05")})(handler)

    site.fault = fault
    with pytest.raises(streamer.NetworkError, match=r"another (29\d|300) s"):
        read(f"{site.url}/")


@pytest.mark.parametrize("exempt", ["*", "a.example, 127.0.0.1", "127.0.0.0/8", "http://127.0.0.1:{}", "::1 127.0.0.1"])
def test_a_proxy_setting_matters_only_to_the_requests_that_need_it(site, monkeypatch, exempt):
    monkeypatch.setenv("ALL_PROXY", f"socks4://me:secret@127.0.0.1:{site.server_port}")
    monkeypatch.setenv("SSL_CERT_FILE", str(site.folder / "none.pem"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1:1,27.0.0.1,10.0.0.0/8,[")
    with pytest.raises(streamer.NetworkError, match="ALL_PROXY") as caught:
        read(f"{site.url}/")
    monkeypatch.setenv("NO_PROXY", exempt.format(site.server_port))
    assert read(f"{site.url}/") == TEXT and "secret" not in str(caught.value)


def test_an_http_proxy_is_used_and_named(site, monkeypatch, tmp_path):
    with servers.FaultyHost(tmp_path).running() as proxy:
        monkeypatch.setenv("http_proxy", f"me:secret@127.0.0.1:{proxy.server_port}")
        proxy.fault = answering(407)
        with pytest.raises(streamer.NetworkError, match=f"407.* through the proxy 127.0.0.1:{proxy.server_port}$"):
            read(f"{site.url}/")
        proxy.fault = answering(200, {}, b"proxied")
        assert read(f"{site.url}/") == b"proxied" and proxy.visits[1].target == f"{site.url}/f" and not site.visits


@contextmanager
def socks_proxy(site):
    """It asks for a password, and then hands the connection to the site."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            for reply in (b"\5\2", b"\1\0", b"\5\0\0\1" + socket.inet_aton("127.0.0.1") + b"\0\0"):
                proxy.heard += self.request.recv(999)
                self.request.sendall(reply)
            site.finish_request(self.request, self.client_address)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.heard = b""
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def test_a_socks_proxy_is_used_and_its_password_is_not_logged(site, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    with socks_proxy(site) as proxy:
        monkeypatch.setenv("all_proxy", f"socks://me:secret@127.0.0.1:{proxy.server_address[1]}/")
        assert read(f"{site.url}/") == TEXT
    assert b"secret" in proxy.heard and "secret" not in caplog.text


@pytest.mark.parametrize("source", ["big.pak", "loose/", "mod.zip"])
def test_what_was_kept_before_the_cache_was_emptied_is_kept_again(site, files, tmp_path, source):
    worlds.write_files(site.folder / "loose", PARTS)
    shutil.make_archive(site.folder / "mod", "zip", site.folder / "loose")
    opened = files(f"{site.url}/{source}")
    opened.keep("012")
    shutil.rmtree(tmp_path / "cache")
    opened.keep("34567")
    site.fault = answering(503, {"Retry-After": "60"})
    offline = files(f"{site.url}/{source}")
    assert {name: offline.read(name, 2**20) for name in PARTS} == PARTS


def test_files_that_cannot_all_be_kept_are_reported(site, files, tmp_path):
    worlds.write_files(site.folder, PARTS)
    with pytest.raises(streamer.LimitError, match="cache_limit_bytes"):
        files(f"{site.url}/", limit_bytes=700_000).keep(PARTS)
    site.fault = forbidding
    layered = files(worlds.write_files(tmp_path / "base", {"low": b""}), f"{site.url}/")
    with pytest.raises(streamer.NetworkError, match=r"none.*403"):
        layered.keep(["low", "none"])


def test_verify_speaks_of_the_server_and_not_of_the_cache(site, command):
    assert read(f"{site.url}/big.pak", "0") == PARTS["0"]
    worlds.flip(site.folder / "big.pak", 100_000)
    assert '"0" is damaged on the server' in command("verify", f"{site.url}/big.pak", fails=True)
    assert "no world.json" in command("verify", f"{site.url}/nothing/", fails=True)
