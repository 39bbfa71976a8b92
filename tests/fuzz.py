"""`python -m tests.fuzz TARGET CORPUS_FOLDER -max_total_time=300` fuzzes a parser with atheris. CI does not run it.

Checksums are switched off, as if each input were forged, or no mutation would get past them. Whatever the bytes, the
only exception allowed is a `StreamerError`.
"""

import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["streamer"]):
    import streamer
    from streamer.formats import frames, scene_pages, scene_tree
    from streamer.packs import patches, writer
    from streamer.packs.reader import PackReader
    from streamer.planning.requests import FindKey, Listing, PageKey, Survey, SurveyKey
    from streamer.planning.table import Table
    from streamer.reading.reader import Order, open_reader
    from streamer.storage import disk
    from streamer.storage.blobs import BytesBlob

GOLDEN = Path(__file__).parent / "golden"


def stream(source):
    """All that a game would ask of a world, with no threads."""
    with ExitStack() as cleanup:
        reader, table = open_reader(source, Order(), cleanup), Table()
        for name, channel in reader.manifest.channels.items():
            (survey,) = reader.answer([SurveyKey(name)])
            ids = survey.ids[:4].tolist() if isinstance(survey, Survey) else []
            for page in reader.answer([PageKey(name, tuple(each)) for each in ids]):
                if isinstance(page, Listing):
                    table.add_page(page)
                    reader.answer([key for key in page.keys if not isinstance(key, streamer.NodeKey)][:8])
                    for row in range(len(page.nodes.names)) if page.nodes else ():
                        node = page.nodes.node(page.keys[row], row)
                        node.transform("gltf", local=True), node.properties
                        node.make_scripts({})
            if isinstance(channel, streamer.Scene):
                reader.answer([FindKey(name, ("lamp",))])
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
    if not (scratch / "w").exists():
        shutil.copytree(GOLDEN / "world-1", scratch / "w")
    (scratch / "w/fields/0_0.field").write_bytes(data)
    with suppress(streamer.StreamerError):
        stream(scratch / "w")
    with streamer.edit(scratch / "w") as editor:
        editor.write_samples("height", 1, 1, [[1]])
        editor.write_block("plants", 0, 0, [])


def patch(data, scratch):
    with writer.opened(Path(shutil.copy(GOLDEN / "world-1.pak", scratch / "p")), None) as target:
        patches.apply(target, PackReader(BytesBlob("patch", data), None), lambda share: None)


def scene(data, scratch):
    parts = data.split(b"\0\0\0")
    for page in scene_pages.split(scene_tree.load("0", lambda path: parts[len(path) % len(parts) - 1]).nodes, 4):
        nodes = scene_pages.decode(scene_pages.encode(page.nodes), "page")
        nodes.node(streamer.NodeKey("c", "n"), len(nodes.names) - 1).transform("panda3d", local=True)


def seed(target, scratch):
    if target == "pack":  # Small entries are not compressed, so that mutations reach what is inside.
        with streamer.Pack.open(GOLDEN / "world-1.pak") as built, streamer.Pack.create(scratch / "seed") as plain:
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
    return (GOLDEN / {"field": "world-1/fields/0_0.field", "patch": "world-1.patch"}[target]).read_bytes()


def main():
    target, corpus = sys.argv.pop(1), Path(sys.argv[1])
    scratch = Path(tempfile.mkdtemp())
    corpus.mkdir(exist_ok=True)
    (corpus / "seed").write_bytes(seed(target, scratch))
    check, unseal = frames.check, frames.Signature.unseal
    frames.check = lambda data, size_bytes, digest, what: check(data, size_bytes, frames.digest(data), what)
    frames.Signature.unseal = lambda self, data, name: unseal(
        self, data[:-8] + frames.digest(data[:-8]).to_bytes(8, "little"), name
    )
    disk.System.sync = disk.System.sync_folder = lambda *_: None

    def one(data):
        with suppress(streamer.StreamerError):
            globals()[target](data, scratch)

    atheris.Setup(sys.argv, one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
