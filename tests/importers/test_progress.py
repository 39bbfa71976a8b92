from contextlib import nullcontext

import pytest

from streamer.tools import terminal
from tests.importers.test_tiled import tile_layer, tmj
from tests.worlds import node, scene_of, write_files

FILES = {
    "heightmap.raw": bytes(2 * 300 * 300),
    "tiled.tmj": tmj(tile_layer("a", [[1]]), tile_layer("b", [[1]])),
    "scene.json": scene_of(node("a", source="a.bin"), node("b", source="b.bin")),
}


@pytest.mark.parametrize("name", FILES)
def test_every_import_shows_its_progress(command, monkeypatch, tmp_path, name):
    write_files(tmp_path, FILES | {"a.bin": b"a", "b.bin": b"b"})
    shares = []
    monkeypatch.setattr(terminal, "progress", lambda what: nullcontext(shares.append))
    command("import", name.partition(".")[0], name, "w")
    assert len(shares) == 2 and 0 < shares[0] < shares[1] <= 1
