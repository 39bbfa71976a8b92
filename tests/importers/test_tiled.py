import base64
import csv
import gzip
import io
import json
import math
import re
import zlib

import numpy as np
import pytest
import zstandard
from PIL import Image

import streamer
from tests.worlds import contents_of, files_in, write_files

GIDS = np.array([[1, 0, 3, 0x80000002, 5], [0xF0000001, 7, 0, 0, 0x40000009], [11, 12, 13, 14, 0xFFFFFFFF]], "<u4")
PACKERS = {"": bytes, "zlib": zlib.compress, "gzip": gzip.compress, "zstd": zstandard.compress}


def png(pixels):
    Image.fromarray(np.array(pixels, "u1")).save(stream := io.BytesIO(), "png")
    return stream.getvalue()


def tmx(body, **attributes):
    attributes = " ".join(f'{k}="{v}"' for k, v in ({"tilewidth": 16, "tileheight": 8} | attributes).items())
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<map {attributes}>{body}</map>'.encode()


def tmj(*layers, **more):
    return {"type": "map", "tilewidth": 16, "tileheight": 8, "layers": list(layers), **more}


def tile_layer(name, gids, **more):
    height, width = np.shape(gids)
    return {
        "type": "tilelayer",
        "name": name,
        "width": width,
        "height": height,
        "data": np.ravel(gids).tolist(),
        **more,
    }


def object_layer(name, *objects, **more):
    return {"type": "objectgroup", "name": name, "objects": list(objects), **more}


def encoded(data, compression):
    return base64.b64encode(PACKERS[compression](data)).decode()


def read(channel, sx, sz, width, depth):
    with streamer.open_map("world") as world:
        return world.read_samples(channel, sx, sz, width, depth).tolist()


def nodes_in(source, channel):
    with streamer.open(source) as world:
        view = world.add_window(streamer.Circle(0, 0, math.inf), channels=[channel])
        nodes = {e.node.name: e.node for e in world.poll_until_settled(20) if isinstance(e, streamer.NodeLoaded)}
        assert not view.failures
        return nodes


@pytest.fixture
def bring(command, tmp_path):
    def bring(document, files=None, name="map.tmx", **expected):
        write_files(tmp_path / "art", {name: document, **(files or {})})
        return command("import", "tiled", f"art/{name}", "world", **expected)

    return bring


@pytest.mark.parametrize("is_infinite", [False, True])
@pytest.mark.parametrize("form", ["xml", "csv", "array", *(f"{kind}:{c}" for kind in ("tmx", "json") for c in PACKERS)])
def test_every_encoding_gives_the_same_tiles(bring, form, is_infinite):
    kind, _, compression = form.partition(":")
    x, y = (-35, -2) if is_infinite else (0, 0)
    if kind in ("array", "json"):
        layer = tile_layer("a", GIDS)
        if kind == "json":
            layer |= {"encoding": "base64", "compression": compression, "data": encoded(GIDS.tobytes(), compression)}
        if is_infinite:
            layer["chunks"] = [{"x": x, "y": y, "width": 5, "height": 3, "data": layer.pop("data")}]
        bring(tmj(layer, infinite=is_infinite), name="map.json")
    else:
        how, data = {
            "xml": ("", "".join(f'<tile gid="{gid}"/>' if gid else "<tile/>" for gid in GIDS.flat)),
            "csv": ('encoding="csv"', ",\r\n".join(",".join(map(str, row)) for row in GIDS)),
            "tmx": (f'encoding="base64" compression="{compression}"', f"\n {encoded(GIDS.tobytes(), compression)}\n"),
        }[kind]
        data = f'<chunk x="{x}" y="{y}" width="5" height="3">{data}</chunk>' if is_infinite else data
        bring(tmx(f'<layer name="a" width="5" height="3"><data {how}>{data}</data></layer>', infinite=int(is_infinite)))
    assert read("a", x - 1, y - 1, 7, 5) == np.pad(GIDS, 1).tolist()


def test_the_shared_maps_agree_with_their_sources(shared, command, tmp_path):
    with (shared / "SOURCES.tsv").open(encoding="utf-8") as stream:
        facts = {row["file"]: row["facts"] for row in csv.DictReader(stream, delimiter="\t")}
    maps = [file for file in (shared / "tiled").rglob("*") if file.suffix in (".tmx", ".tmj")]
    assert maps
    for file in maps:
        command("import", "tiled", file, world := tmp_path / file.stem)
        said = facts[file.relative_to(shared).as_posix()]
        tiles = re.findall(r'tile "(.*?)" \S+ cells=\d+ nonzero=(\d+) flipped=(\d+) gidsum=(\d+) maxgid=(\d+)', said)
        objects = re.findall(r'objects "(.*?)" n=(\d+)', said)
        with streamer.open_map(world) as opened:
            assert set(opened.channels) == {name for name, *_ in tiles + objects}
            for name, *expected in tiles:
                gids = opened.read_samples(name, -64, -64, 256, 256)
                ids = gids & 0x0FFFFFFF
                found = np.count_nonzero(gids), np.count_nonzero(gids != ids), ids.sum(), ids.max()
                assert found == tuple(map(int, expected)), (file, name)
            for name, x, y in re.findall(r'tile "([^"]*)" [^;]*min_origin=\((-?\d+),(-?\d+)\)', said):
                assert opened.extent(name)[:2] == (int(x) // 4, int(y) // 4)
        for name, count in objects:
            assert len(nodes_in(world, name)) == int(count), (file, name)


def test_groups_prefix_names_and_repeats_are_told_apart(bring):
    group = {"type": "group", "name": "g", "layers": [tile_layer("a", [[5]]), object_layer("a")]}
    layers = [tile_layer(name, [[gid]]) for gid, name in enumerate(["a", "a", "a (2)", "../[b]"], 1)]
    assert '"a (3)"' in bring(tmj({"type": "imagelayer", "name": "a"}, *layers, group))
    assert [read(name, 0, 0, 1, 1) for name in ("a", "a (3)", "a (2)", "../[b]", "g/a")] == [[[n]] for n in range(1, 6)]
    assert nodes_in("world", "g/a (2)") == {}


def test_objects_become_nodes_in_metres(bring):
    bring(
        tmx("""<objectgroup name="things" offsetx="16">
          <object id="1" name="door" class="Door" x="32" y="-16" width="32" height="8" rotation="90"><properties>
            <property name="locked" type="bool" value="false"/><property name="code" value="007"/>
            <property name="note">two
lines</property>
            <property name="Source" value="spring"/><property name="CODE" type="int" value="7"/>
            <property name="loot" type="class"><properties><property name="kg" type="float" value="1.5"/></properties>
            </property><property name="keys" type="list"><item type="int" value="4"/></property>
          </properties></object>
          <object id="2" name="tree" x="0" y="0"><polygon points="0,0 -16,8 32,16"/></object>
          <object id="3" name="tree" x="8" y="4"><point/></object>
          <object id="4" x="0" y="8" gid="2147483651" width="16" height="16"/>
        </objectgroup>""")
    )
    nodes = nodes_in("world", "things")
    assert sorted(nodes) == ["#4", "door", "tree#2", "tree#3"]
    door = nodes["door"].properties
    facts = door.pop("tiled")
    assert door == {"locked": False, "code": "007", "note": "two\nlines", "loot": {"kg": 1.5}, "keys": [4]}
    assert (facts["class"], facts["size"], facts["properties"]) == ("Door", [2, 1], {"Source": "spring", "CODE": 7})
    assert (nodes["door"].position, nodes["door"].rotation, nodes["door"].source) == ((3, 0, -2), (0, -90, 0), None)
    assert nodes["door"].bounds == pytest.approx((2.5, 0, -2, 3, 0, 2))
    assert nodes["tree#2"].properties["tiled"]["points"] == [[0, 0], [-1, 1], [2, 2]]
    assert nodes["tree#3"].position == (1.5, 0, 0.5)
    assert (nodes["#4"].bounds, nodes["#4"].properties["tiled"]["gid"]) == ((1, 0, -1, 2, 0, 1), 0x80000003)


def test_an_isometric_object_stands_on_its_tile(bring):
    bring(tmj(object_layer("o", {"name": "a", "x": 24, "y": 16}), orientation="isometric"))
    assert nodes_in("world", "o")["a"].position == (3, 0, 2)


def test_templates_fill_in_objects_and_their_tiles_are_renumbered(bring):
    files = {
        "sets/coins.tsx": b"""<tileset tilewidth="8" tileheight="8" tilecount="4"><tile id="2" type="Coin"><properties>
            <property name="worth" type="int" value="1"/><property name="shiny" type="bool" value="true"/>
            </properties></tile></tileset>""",
        "sets/unused.tsj": {"type": "tileset", "tilewidth": 8, "tileheight": 8},
        "kinds/coin.tx": b"""<template><tileset firstgid="1" source="../sets/coins.tsx"/>
            <object name="coin" gid="1073741827" width="16" height="8"><properties>
            <property name="worth" type="int" value="5"/><property name="metal" value="tin"/>
            </properties></object></template>""",
        "kinds/other.tj": {"tileset": {"firstgid": 1, "source": "../sets/unused.tsj"}, "object": {"gid": 2}},
    }
    gold = [{"name": "metal", "value": "gold"}]
    coin = {"template": "kinds\\coin.tx", "x": 0, "y": 0, "width": 32, "properties": gold}
    other = {"template": "kinds/other.tj", "name": "other", "x": 0, "y": 0}
    bring(tmj(object_layer("o", coin, other), tilesets=[{"firstgid": 50, "source": "sets/coins.tsx"}]), files)
    nodes = nodes_in("world", "o")
    found = nodes["coin"].properties
    facts = found.pop("tiled")
    assert found == {"worth": 5, "shiny": True, "metal": "gold"}
    assert (facts["gid"], facts["class"], facts["size"]) == (0x40000000 + 52, "Coin", [2, 1])
    assert nodes["other"].properties["tiled"]["gid"] == 55


def test_images_reach_the_pack_and_nothing_else_does(bring, tmp_path):
    images = {"../.a.png": png([[1]]), "one/b.png": png([[2]]), "two/B.png": png([[3]])}
    named = [*images, "gone.png", "notes.txt"]
    tilesets = [{"firstgid": n, "tilewidth": 1, "tileheight": 1, "image": name} for n, name in enumerate(named, 1)]
    (tmp_path / "art").mkdir()
    said = bring(tmj(object_layer("../../up"), tilesets=tilesets), images | {"notes.txt": b"private"})
    assert "gone.png was not found" in said and "notes.txt was left out" in said
    assert {each.name for each in tmp_path.iterdir()} == {".a.png", "art", "world"}
    streamer.build("world", "world.pak")
    packed = set(contents_of("world.pak").values())
    assert packed >= set(images.values()) and b"private" not in packed


def test_importing_again_replaces(bring):
    far = {"x": -(10**8), "y": 10**8, "width": 1, "height": 1, "data": [9]}
    wide = {"type": "tilelayer", "name": "a", "chunks": [far, far | {"x": 2, "y": 0}]}
    thing = {"name": "old", "x": 0, "y": 0}
    bring(tmj(wide, tile_layer("b", [[4]]), object_layer("o", thing), object_layer("p", thing)))
    assert 'no longer has a layer "b"' in bring(tmj(tile_layer("a", [[2]]), object_layer("o", thing | {"name": "new"})))
    with streamer.open_map("world") as world:
        assert (world.extent("a"), world.extent("b")) == ((0, 0, 1, 1), None)
    assert read("a", 0, 0, 3, 1) == [[2, 0, 0]]
    assert (list(nodes_in("world", "o")), nodes_in("world", "p")) == (["new"], {})
    assert "it stays" in bring(tmj(tile_layer("c", [[1]])), name="another.tmj")
    assert read("a", 0, 0, 1, 1) == [[2]]


def test_importing_again_spares_a_channel_named_like_an_image_layer(bring):
    with streamer.create("world", [streamer.Raster("height", "f4")]) as editor:
        editor.write_samples("height", 0, 0, [[7]])
    for _ in range(2):
        assert "warning" not in bring(tmj({"type": "imagelayer", "name": "height"}))
    assert read("height", 0, 0, 1, 1) == [[7]]


def test_a_failed_import_leaves_the_world_as_it_was(bring, tmp_path):
    bring(tmj(tile_layer("a", [[1]]), object_layer("o"), tile_layer("b", [[1]])))
    before = files_in(tmp_path / "world")
    changed = tmj(tile_layer("a", [[2]]), object_layer("o", {"x": 0, "y": 0}), object_layer("b"))
    assert 'a channel "b" of another kind' in bring(changed, fails=True)
    assert files_in(tmp_path / "world") == before


def test_a_tile_is_a_metre_whatever_the_block_size(bring):
    streamer.create("world", [], block_size=6).close()
    bring(tmj(tile_layer("a", GIDS)))
    with streamer.open("world") as world:
        world.add_window(streamer.Circle(0, 0, 8))
        assert list(world.poll_until_settled(20)) and world.channels["a"].dtype == np.uint32
        assert world.sample("a", 4, 1, method="nearest") == GIDS[1, 4]


def layer_of(data, how='encoding="csv"', side=2):
    return tmx(f'<layer name="a" width="{side}" height="{side}"><data {how}>{data}</data></layer>')


def packed(data, compression, cut=0, side=2):
    data = PACKERS[compression](data)
    return layer_of(encoded(data[: len(data) - cut], ""), f'encoding="base64" compression="{compression}"', side)


REFUSALS = {
    "need 4 numbers, found 3": layer_of("1,2,3"),
    "<= 4294967295": layer_of("1,2,3,4294967296"),
    ">= 0": layer_of("1,2,3,-1"),
    "between commas": layer_of("1;2;3;4"),
    "base64 data is damaged": layer_of("AAAA*AAA", 'encoding="base64"'),
    "'lzma'": layer_of("", 'encoding="base64" compression="lzma"'),
    "ends too early": packed(bytes(16), "zlib", cut=2),
    "more than the 4 tiles": packed(bytes(2**24), "gzip"),
    "holds more than": packed(bytes(2**24), "zstd"),
    "the limit is 134,217,728": packed(bytes(16), "zlib", side=10**6),
    "either data or chunks": tmj({"type": "tilelayer", "name": "a"}),
    "XML entities": b'<!DOCTYPE map [<!ENTITY a "aaaa">]><map>&a;</map>',
    "line 2, column": layer_of("1,2,3,4")[:-9],
    "nesting is deeper": tmx("<group>" * 5000 + "</group>" * 5000),
    "not a Tiled map": b'<tileset name="a"/>',
    "appears twice": b'{"tilewidth": 1, "tilewidth": 2, "tileheight": 1, "layers": []}',
    "gone.tsx: there is no such tileset": tmx('<tileset firstgid="1" source="gone.tsx"/>'),
    "gone.tx: there is no such template": tmj(object_layer("o", {"template": "gone.tx"})),
    'layer "o": object 7': tmx('<objectgroup name="o"><object id="7" x="nan" y="0"/></objectgroup>'),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_map_is_refused_with_its_cause(bring, tmp_path, cause):
    said = bring(REFUSALS[cause], fails=True)
    assert cause in said and "map.tmx" in said
    assert not (tmp_path / "world").exists()


def test_utf16_and_byte_order_marks_are_read(bring):
    text = layer_of("1,2,3,4").decode().replace('"a"', '"é"')
    as_json = json.dumps(tmj(tile_layer("é", [[1, 2], [3, 4]])), ensure_ascii=False)
    for data in (text.encode("utf-8-sig"), text.replace("UTF-8", "UTF-16").encode("utf-16"), as_json.encode("utf-16")):
        bring(data)
        assert read("é", 0, 0, 2, 2) == [[1, 2], [3, 4]]
