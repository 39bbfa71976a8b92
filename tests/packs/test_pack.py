import io
import os
import random
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamer
from streamer import Pack
from streamer.files.packs.space import Layout
from tests.worlds import KEY, contents_of, make_pack

MIB = 2**20
NAMES = st.sampled_from(["a", "b", "d/a", "d/b", "d/e/f", "g/é"])
STEPS = st.lists(
    st.tuples(st.sampled_from(["write", "write", "remove", "commit", "compact", "reopen"]), NAMES, st.integers(0, 9)),
    max_size=25,
)


@settings(max_examples=60)
@given(STEPS, st.sampled_from([None, KEY]))
def test_a_pack_agrees_with_a_dict(tmp_path_factory, steps, key):
    location, model = tmp_path_factory.mktemp("pack") / "p.pak", {}
    pack = Pack.create(location, encryption_key=key)
    for action, name, seed in steps:
        if action == "write":
            model[name] = random.Random(seed).randbytes(seed * 37) * (seed % 3 + 1)
            pack.write(name, model[name])
        elif action == "remove" and model.pop(name, None) is not None:
            pack.remove(name.upper())
        elif action == "commit":
            pack.commit()
        elif action == "compact":
            pack.compact(seed * 100)
        elif action == "reopen":
            pack.close()
            pack = Pack.open(location, "w", encryption_key=key)
        assert {name: pack.read(name) for name in pack.names()} == model
    pack.close()
    assert contents_of(location, key) == model
    with streamer.VFS() as vfs:
        vfs.mount(location, encryption_key=key)
        assert vfs.listdir() == sorted({name.partition("/")[0] for name in model})


def test_names_follow_the_one_rule(tmp_path):
    with Pack.create(tmp_path / "p.pak") as pack:
        pack.write("Data\\Cafe\u0301.txt", b"1")
        with pytest.raises(streamer.InvalidInputError, match="differ only in case"):
            pack.write("data/café.TXT", b"2")
        for name in ("../x", "", "data", "data/café.txt/x"):
            with pytest.raises(streamer.InvalidInputError):
                pack.write(name, b"")
        assert pack.read("/DATA/CAFÉ.txt") == b"1" and list(pack.names()) == ["Data/Café.txt"]
        with pytest.raises(streamer.NotFoundError):
            pack.read("data")


def test_contents_are_stored_once_and_compressed_where_it_pays(tmp_path):
    noise = random.Random(0).randbytes(MIB + 50_000)
    files = {f"copy {number}": noise for number in range(5)} | {"text": b"words " * 500_000}
    assert make_pack(tmp_path / "p.pak", files).stat().st_size < len(noise) + 5_000
    assert contents_of(tmp_path / "p.pak") == files


def test_an_exception_drops_the_changes_and_a_second_writer_is_refused(tmp_path):
    location = make_pack(tmp_path / "p.pak", {"a": b"1"})
    before = location.read_bytes()
    with pytest.raises(KeyError), Pack.open(location, "w") as pack:
        pack.write("a", os.urandom(3 * MIB))
        with pytest.raises(streamer.LockedError):
            Pack.open(location, "w")
        raise KeyError
    assert location.read_bytes() == before
    with pytest.raises(streamer.InvalidInputError, match="already exists"):
        Pack.create(location)
    with Pack.open(location) as pack, pytest.raises(streamer.InvalidInputError, match="open for reading"):
        pack.write("a", b"")


def test_encryption_hides_names_and_contents(tmp_path):
    files = {"secret name": b"secret words", "big": random.Random(0).randbytes(2 * MIB)}
    stored = make_pack(tmp_path / "p.pak", files, KEY).read_bytes()
    assert b"secret" not in stored and files["big"][:32] not in stored
    assert contents_of(tmp_path / "p.pak", KEY) == files
    for key in (None, bytes(32)):
        with pytest.raises(streamer.WrongKeyError):
            Pack.open(tmp_path / "p.pak", encryption_key=key)
    with pytest.raises(streamer.InvalidInputError, match="32 bytes"):
        Pack.open(tmp_path / "p.pak", encryption_key=b"password")


def test_an_entry_seeks_and_follows_compaction(tmp_path):
    data = random.Random(0).randbytes(3 * MIB + 5)
    with Pack.create(tmp_path / "p.pak") as pack, streamer.VFS() as vfs:
        pack.write("junk", os.urandom(4 * MIB))
        pack.write("film", io.BytesIO(data))
        pack.commit()
        vfs.mount(tmp_path / "p.pak")
        with vfs.open("film") as film:
            film.seek(MIB - 3)
            assert film.read(6) == data[MIB - 3 : MIB + 3]
            pack.remove("junk")
            assert pack.compact() == 0
            film.seek(-9, io.SEEK_END)
            assert film.read() == data[-9:]


@pytest.mark.parametrize("edge", [2**31, 2**32])
def test_entries_read_across_the_edges_of_32_bits(tmp_path, monkeypatch, edge):
    location, data, free_space = tmp_path / "p.pak", os.urandom(2 * MIB), Layout.free_space

    def far_out(layout):  # It leaves a sparse file, where real contents would take minutes to write.
        (space := free_space(layout)).keep_above(edge - MIB)
        return space

    with monkeypatch.context() as patched:
        patched.setattr(Layout, "free_space", far_out)
        make_pack(location, {"across": data, "beyond": b"small"})
    assert location.stat().st_size > edge and contents_of(location) == {"across": data, "beyond": b"small"}
    with Pack.open(location, "w") as pack:
        assert pack.compact() == 0 and pack.read("across") == data


def test_opening_and_patching_a_large_pack_touch_little_of_it(tmp_path):
    location = make_pack(tmp_path / "p.pak", {f"d{n % 7}/{n}": b"%d" % n for n in range(20_000)})
    size_bytes = location.stat().st_size
    with Pack.open(location, "w") as pack:
        assert pack.read("d1/15") == b"15" and len(pack._reader._leaves) == 1
        pack.write("d1/15", b"new")
    assert location.stat().st_size < size_bytes + 30_000 and len(contents_of(location)) == 20_000


@pytest.mark.parametrize("seed", range(4))
def test_repeated_compaction_reaches_the_live_bytes_a_budget_at_a_time(tmp_path, seed):
    rng, model = random.Random(seed), {}
    with Pack.create(tmp_path / "p.pak") as pack:
        for _ in range(8):
            for name in map(str, rng.sample(range(300), 150)):
                model[name] = rng.randbytes(int(rng.paretovariate(1) * 2000) % 400_000)
                pack.write(name, model[name])
            pack.commit()
        for name in rng.sample(sorted(model), 150):
            del model[name]
            pack.remove(name)
        assert pack.compact(50_000) > 0
        assert any(pack.compact(200_000) == 0 for _ in range(100))
    assert (tmp_path / "p.pak").stat().st_size < sum(map(len, model.values())) + 20_000
    assert contents_of(tmp_path / "p.pak") == model


def test_readers_follow_commits_and_never_call_them_damage(tmp_path):
    location, done, seen = make_pack(tmp_path / "p.pak", {"a": bytes(9)}), threading.Event(), []

    def patch():
        with Pack.open(location, "w") as pack:
            for number in range(1, 80):
                pack.write("a", bytes([number]) + random.Random(number).randbytes(number * 999))
                pack.compact()
        done.set()

    with Pack.open(location) as pack:
        threading.Thread(target=patch).start()
        while not done.is_set():
            data = pack.read("a")
            assert not data[0] or data[1:] == random.Random(data[0]).randbytes(data[0] * 999)
            seen.append(data[0])
        assert seen == sorted(seen) and pack.read("a")[0] == 79


def test_an_empty_pack_is_a_pack_and_a_closed_one_says_so(tmp_path):
    with Pack.create(str(tmp_path / "p.pak")) as pack:
        assert (list(pack.names()), pack.wasted_bytes, pack.compact()) == ([], 0, 0)
    pack.close()
    for call in (pack.names, pack.commit, pack.compact, lambda: pack.read("a"), lambda: pack.write("a", b"")):
        with pytest.raises(streamer.InvalidInputError, match="closed"):
            call()
    assert contents_of(tmp_path / "p.pak") == {}
    with pytest.raises(streamer.NotFoundError):
        Pack.open(tmp_path / "none.pak", "w")
