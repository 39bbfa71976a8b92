"""`python -m tests.fuzz TARGET CORPUS_FOLDER -max_total_time=300` fuzzes a parser with atheris. CI does not run it.

Checksums are switched off, as if each input were forged, or no mutation would get past them. Whatever the bytes, the
only exception allowed is a `StreamerError`.
"""

import itertools
import random
import shutil
import struct
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import atheris
import msgspec
import numpy as np

with atheris.instrument_imports(include=["streamer"]):
    import streamer
    from streamer.core import pages
    from streamer.core.items import Items
    from streamer.files.packs import patches, writer
    from streamer.files.packs.reader import PackReader
    from streamer.files.storage import disk
    from streamer.files.storage.blobs import BytesBlob
    from streamer.files.vfs.files import Files
    from streamer.formats import field as field_format
    from streamer.formats import frames, levels, manifest, scene_pages, scene_tree, tile_codec
    from streamer.maps import commits
    from streamer.maps.edits import EditedStore
    from streamer.maps.levels import halving, stored
    from streamer.maps.mounted_store import MountedStore
    from streamer.maps.outcomes import checked
    from streamer.sources.reader import open_reader
    from streamer.sources.requests import Listing, Order, PageKey, Survey, SurveyKey
    from streamer.tools.team import versions
    from streamer.tools.team.versions import Version

GOLDEN = Path(__file__).parent / "golden"
FIELD_CHANNELS = {
    "h": streamer.Raster("h", "i2", samples=1, chunk_blocks=2),
    "r": streamer.Records("r", ">u2", chunk_blocks=2),
}
LEVEL_CHANNELS = list(FIELD_CHANNELS.values())
FIELD_HEADER = struct.Struct("<12sqqQIIQ")
FIELD_CHUNKS = [(0, 0), (1, 0), (2, 0)]


def stream(source):
    """All that a game would ask of a world, with no threads."""
    with ExitStack() as cleanup:
        reader, table = open_reader(source, Order(), cleanup), Items(1)
        for name, channel in reader.manifest.channels.items():
            (survey,) = reader.answer([SurveyKey(name)])
            ids = survey.ids[:4].tolist() if isinstance(survey, Survey) else []
            for page in reader.answer([PageKey(name, tuple(each)) for each in ids]):
                if isinstance(page, Listing):
                    pages.listed(table, page, 1, 1)
                    reader.answer([key for key in page.keys if not isinstance(key, streamer.NodeKey)][:8])
                    for row in range(len(page.nodes.names)) if page.nodes else ():
                        node = page.nodes.node(page.keys[row], row)
                        node.transform("gltf", local=True), node.properties
                        node.make_scripts({})
            if isinstance(channel, streamer.Scene):
                with suppress(streamer.StreamerError):
                    reader._sources[name].pages.homes(["lamp"])
    with streamer.open_map(source) as opened:
        opened.extent("plants"), opened.read_samples("height", -8, 0, 44, 8)


def pack(data, scratch):
    (scratch / "p").write_bytes(data)
    with suppress(streamer.StreamerError):
        stream(scratch / "p")
    with streamer.Pack.open(scratch / "p", "w") as opened:
        for name in list(opened.names()):
            with suppress(streamer.StreamerError):
                opened.read(name)
        opened.write("new", b"new")
        opened.compact()


def field(data, scratch):
    """In memory, since opening a world and committing to it costs a hundred times what the parser does.

    Besides raising nothing else, an edit and a tidying must leave every block that could be read as it was.
    """

    def blocks(stored):
        version, found = Version((0, 0), stored, "f"), {}
        for channel in FIELD_CHANNELS.values():
            contents = checked(version.contents(channel, None)).get((0, 0))
            for cell, chunk in version.load(channel, FIELD_CHUNKS).items():
                if not isinstance(chunk, streamer.StreamerError):
                    assert contents.chunk_bytes[cell[::-1]] and chunk.present.any()
                    found[channel.name, cell] = chunk.present.tobytes(), chunk.data.tobytes()
        return version, found

    with suppress(streamer.StreamerError):  # Git's drivers take the channels from the field itself.
        versions.changes(Version((0, 0), b"", "none"), Version((0, 0), data, "f"))
    version, before = blocks(data)
    edited = EditedStore(version)
    edited.write_block(FIELD_CHANNELS["r"], 0, 0, np.arange(150, dtype=">u2"))
    (write,) = commits.prepare(version, edited, FIELD_CHANNELS).values() or [None]
    try:
        if write is not None:
            version, after = blocks(write.rewrite.applied_to(data))
            assert before.items() - after.items() <= {(("r", (0, 0)), before.get(("r", (0, 0))))}
            tidied = field_format.tidy(header_of(version.data), version.layers, BytesBlob("f", version.data).read)
            assert blocks(tidied.applied_to(version.data))[1] == after
    except streamer.StreamerError as error:
        raise AssertionError("we wrote a field that we cannot read") from error


def header_of(data):
    return field_format.decode_header(data[: field_format.HEADER_BYTES], (0, 0), "f")


def field_seed():
    """Has holes and a split chunk. Its frames are not compressed, so that mutations reach what is inside."""

    def frame(plain):
        start = b"\x28\xb5\x2f\xfd\xa0" + len(plain).to_bytes(4, "little")
        return field_format.Frame(start + (len(plain) << 3 | 1).to_bytes(3, "little") + plain, len(plain))

    def records(count):
        return frame(np.array([count, 0, 0, 0], "<u4").tobytes() + bytes(range(2 * count)))

    mask, data = np.zeros((64, 64), bool), b""
    mask[:2, :4] = True
    for frames_by_name in (
        {"h": {0: frame(bytes(range(8))), 1: frame(bytes(8))}, "r": {0: records(1), 1: records(2)}},
        {"r": {0: records(3)}},
        {"r": {1: records(70)}},
    ):
        changes = {
            name: field_format.LayerChange(manifest.layout_of(FIELD_CHANNELS[name]), mask, each)
            for name, each in frames_by_name.items()
        }
        version = Version((0, 0), data, "seed")
        data = field_format.rewrite((0, 0), header_of(data) if data else None, version.layers, changes).applied_to(data)
    return data


def mutate_field(data, max_bytes, seed):
    """Most of a field is masks and holes, and one inserted byte shifts it all. So change one part, in its own terms."""
    rng = random.Random(seed)

    def mutated(value):
        if isinstance(value, dict):
            return dict(mutated([list(item) for item in value.items()]))
        if isinstance(value, list) and value:
            at = rng.randrange(len(value))
            middle = [mutated(value[at])] if rng.random() < 0.85 else rng.choice([[], [value[at]] * 2, [None]])
            return [*value[:at], *middle, *value[at + 1 :]]
        if isinstance(value, int):
            return (
                rng.choice(
                    [value + rng.randint(-3, 3), rng.randrange(40), 2 ** rng.choice([7, 16, 28, 32, 63, 64]) - 1]
                )
                % 2**64
            )
        if isinstance(value, str):
            return atheris.Mutate(value.encode(), 200).decode(errors="ignore")
        return in_place(value, 0, 16) if isinstance(value, bytes) else value

    def in_place(whole, start, length):
        part = whole[start : start + length]
        return whole[:start] + atheris.Mutate(part, len(part)).ljust(len(part), b"\0") + whole[start + length :]

    with suppress(Exception):  # An earlier mutation may have left it any shape at all.
        header = list(FIELD_HEADER.unpack_from(data))
        start, kind = header[4] * field_format.CLUSTER_BYTES, rng.random()
        index = msgspec.msgpack.decode(data[start : start + header[5]])
        if kind < 0.25:
            cluster = rng.choice(list(rng.choice(list(index.values()))[2].values()))[3][0][0]
            return in_place(data, cluster * field_format.CLUSTER_BYTES, 40)[:max_bytes]
        if kind < 0.9:
            encoded = msgspec.msgpack.encode(mutated(index) if kind < 0.85 else index)
            header[5] = len(encoded)
            header = header if kind < 0.85 else mutated(header)
            return (FIELD_HEADER.pack(*header) + data[FIELD_HEADER.size : start] + encoded)[:max_bytes]
    return atheris.Mutate(data, max_bytes)


def tile(data, scratch):
    """Any rectangle of a tile that passes its check must equal that rectangle of the whole."""
    dtype, (side, bands, *ends) = np.dtype("i2"), data[:6].ljust(6)
    side, bands = side % 40 + 1, bands % 2 + 1
    encoded = tile_codec.checked(data[6:], dtype, side, bands, "tile")
    (whole,) = tile_codec.decode([encoded], dtype)
    rows, columns = (slice(min(a % side, b % side), max(a % side, b % side) + 1) for a, b in (ends[:2], ends[2:]))
    part = np.empty(whole[rows, columns].shape, dtype)
    tile_codec.decode_strip([tile_codec.Part(encoded, rows, columns, 0)], part)
    assert np.array_equal(part, whole[rows, columns])


def tile_seeds():
    for side, steepness in itertools.product((7, 35), (9, 9000)):
        square = np.random.default_rng(0).integers(steepness, size=(side, side), dtype="i2")
        square[3, 3] = 999
        yield from (bytes([side - 1, 0, 1, 33, 0, 5]) + each for each in tile_codec.candidates(square))


def level_tile(data, scratch):
    """A tile that is accepted can be halved, and stored again as it was."""
    kind, level = data[:2].ljust(2)
    channel, area = LEVEL_CHANNELS[kind % 2], levels.Area(level % 61 + 1, -2, 0, 2)
    found = levels.decode(channel, area, data[2:], "tile")
    halving.tile(channel, levels.Area(area.level + 1, -2, 0, 2), [(area, found)])
    for form in levels.forms(channel, area, found):
        again = levels.decode(channel, area, form.data, "again")
        assert all(map(np.array_equal, msgspec.structs.astuple(again), msgspec.structs.astuple(found)))


def level_tile_seeds():
    samples, blocks = np.arange(16, dtype="i2").reshape(4, 4), np.array([[-1024, 3], [-5, 999]])
    records = levels.RecordTile(np.ones((2, 2), "u1"), blocks, np.array([8, 9], "u1"))
    for kind, found in (
        (0, levels.RasterTile(samples, None)),
        (0, levels.RasterTile(samples, samples > 3)),
        (1, records),
    ):
        forms = levels.forms(LEVEL_CHANNELS[kind], levels.Area(8, -2, 0, 2), found)
        yield from (bytes([kind, 7]) + form.data for form in forms)


def levelled_pack(data, scratch):
    """Its levels count as stored, whatever has become of the map."""
    (scratch / "p").write_bytes(data)
    stored.StoredLevels.is_stale = lambda self: False
    with streamer.VFS() as vfs:
        vfs.mount(scratch / "p")
        store = MountedStore(Files(vfs))
        for channel, level in itertools.product(store.require_manifest().channels.values(), (1, 2, 4)):
            if not isinstance(channel, streamer.Scene):
                store.level(level).contents(channel, store.level(level).fields()[:4])
                store.level(level).load_padded(channel, [(-1, 0), (0, 0), (64 >> level, -1)])


def patch(data, scratch):
    with writer.opened(Path(shutil.copy(GOLDEN / "world-1.pak", scratch / "p")), None) as target:
        patches.apply(target, PackReader(BytesBlob("patch", data), None), lambda share: None)


def scene(data, scratch):
    parts = data.split(b"\0\0\0")
    for page in scene_pages.split(scene_tree.load("0", lambda path: parts[len(path) % len(parts) - 1]).nodes, 4):
        nodes = scene_pages.decode(scene_pages.encode(page.nodes), "page")
        nodes.node(streamer.NodeKey("c", "n"), len(nodes.names) - 1).transform("panda3d", local=True)


def seed(target, scratch):
    if target.endswith("pack"):  # Small entries are not compressed, so that mutations reach what is inside.
        golden = GOLDEN / ("world-1.pak" if target == "pack" else "levels-1.pak")
        with streamer.Pack.open(golden) as built, streamer.Pack.create(scratch / "seed") as plain:
            squeeze = plain._writer._packer.squeeze
            plain._writer._packer.squeeze = lambda segment: squeeze(segment) if len(segment) > 4000 else segment
            for name in set(built.names()) - {"long.txt"}:
                plain.write(name, built.read(name))
        return (scratch / "seed").read_bytes()
    if target == "scene":
        inner = b'{"AssetList":[{"Name":"c","Rotation":[0,1,0,1],"Bounds":[1,2,3],"Scripts":[{"Type":"T"}],"x":[{}]}]}'
        return (
            b'{"AssetList":[{"Name":"a","Type":1,"Source":"in","Scale":2,"Position":{"x":1,"y":2,"z":3}}]}\0\0\0'
            + inner
        )
    return field_seed() if target == "field" else (GOLDEN / "world-1.patch").read_bytes()


def main():
    target, corpus = sys.argv.pop(1), Path(sys.argv[1])
    scratch = Path(tempfile.mkdtemp())
    corpus.mkdir(exist_ok=True)
    seeds = {"tile": tile_seeds, "level_tile": level_tile_seeds}.get(target, lambda: [seed(target, scratch)])
    for number, data in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(data)
    check, unseal = frames.check, frames.Signature.unseal
    frames.check = lambda data, size_bytes, digest, what: check(data, size_bytes, frames.digest(data), what)
    frames.Signature.unseal = lambda self, data, name: unseal(
        self, data[:-8] + frames.digest(data[:-8]).to_bytes(8, "little"), name
    )
    disk.System.sync = disk.System.sync_folder = lambda *_: None

    def one(data):
        with suppress(streamer.StreamerError):
            globals()[target](data, scratch)

    atheris.Setup(sys.argv, one, **({"custom_mutator": mutate_field} if target == "field" else {}))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
