import base64
import csv
import gzip
import io
import json
import math
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import zstandard
from PIL import Image

import streamer
from tests.worlds import contents_of, files_in, write_files

GIDS = np.array([[1, 0, 3, 0x80000002, 5], [0xF0000001, 7, 0, 0, 0x40000009], [11, 12, 13, 14, 0xFFFFFFFF]], "<u4")
PACKERS = {"": bytes, "zlib": zlib.compress, "gzip": gzip.compress, "zstd": zstandard.compress}


def png(pixels, dtype="u1"):
    Image.fromarray(np.array(pixels, dtype)).save(stream := io.BytesIO(), "png")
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


def facts_of(channel):
    """Each node's name, by its map and its id."""
    nodes = nodes_in("world", channel).values()
    return {(node.properties["tiled"]["map"], node.properties["tiled"]["id"]): node.name for node in nodes}


def index_of():
    return json.loads(Path("world/tile-map/index.json").read_bytes())


def test_files_are_found_in_any_letter_case_and_unicode_form(bring):
    files = {
        "Sets/Coins.tsx": b'<tileset tilewidth="1" tileheight="1"><image source="../CAFE\xcc\x81.PNG"/></tileset>',
        "café.png": png([[7]]),
        "coin.tx": b'<template><tileset firstgid="1" source="SETS/COINS.TSX"/><object name="c" gid="1"/></template>',
        "west.tmj": tmj(
            object_layer("o", {"template": "Coin.TX"}), tilesets=[{"firstgid": 5, "source": "sets\\coins.tsx"}]
        ),
    }
    assert "warning" not in bring({"maps": [{"fileName": "WEST.tmj"}]}, files, name="Land.WORLD")
    assert nodes_in("world", "o")["c"].properties["tiled"]["gid"] == 5
    (tileset,) = index_of()["tilesets"]
    assert Path("world", tileset["image"]["path"]).read_bytes() == files["café.png"]


def test_a_name_that_fits_two_files_must_be_spelled_as_one(bring, tmp_path):
    def naming(image):
        return tmj({"type": "imagelayer", "image": image})

    bring(naming("a.png"), {"A.png": png([[1]]), "a.png": png([[2]])})
    if len(list((tmp_path / "art").glob("?.png"))) == 1:
        pytest.skip("this disk ignores letter case")
    assert Path("world/tile-map/images/a.png").read_bytes() == png([[2]])
    assert "could be A.png or a.png" in bring(naming("a.PNG"), fails=True)


def member(name, value, of=None):
    kind = {"type": "class", "propertyType": of} if of else {"type": type(value).__name__.replace("str", "string")}
    return {"name": name, "value": value} | kind


def project(*folders, **classes):
    """Each class is its uses and then its members."""
    types = [{"name": k, "type": "class", "useAs": v[0].split(), "members": v[1:]} for k, v in classes.items()]
    return {"folders": list(folders), "propertyTypes": [{"name": "Mood", "values": ["calm"]}, *types]}


def test_classes_give_their_defaults_to_all_that_has_them(bring):
    classes = project(
        ".",
        Box=("object tile", *(member(name, "class") for name in "abcd"), member("loot", {"kg": 2}, "Loot")),
        Loot=("property", member("kg", 1), member("gem", {"cut": 8}, "Gem")),
        Gem=("property", member("cut", 0), member("rare", False)),
        Wet=("map layer tileset", member("depth", 3)),
    )
    files = {
        "../game.tiled-project": classes,
        "set.tsx": b"""<tileset class="Wet" tilewidth="8" tileheight="8"><tile id="0" type="Box"><properties>
            <property name="b" value="tile"/><property name="c" value="tile"/></properties></tile></tileset>""",
        "box.tj": {
            "tileset": {"firstgid": 1, "source": "set.tsx"},
            "object": {
                "gid": 1,
                "properties": [
                    member("c", "template"),
                    member("d", "template"),
                    {"name": "spare", "type": "class", "propertytype": "Loot", "value": {"gem": {"rare": True}}},
                ],
            },
        },
    }
    body = """<tileset firstgid="1" source="set.tsx"/><objectgroup name="o" class="Wet">
      <object id="1" name="box" template="box.tj"><properties><property name="d" value="own"/></properties></object>
      <object id="2" name="puddle" type="Wet" gid="1"><properties><property name="bag" type="list">
        <item type="class" propertytype="Gem">
          <properties><property name="cut" type="int" value="5"/></properties></item>
      </property></properties></object></objectgroup>"""
    assert "game.tiled-project" in bring(tmx(body, **{"class": "Wet"}), files)
    box, puddle = (nodes_in("world", "o")[name].properties for name in ("box", "puddle"))
    del box["tiled"], puddle["tiled"]
    loot, spare = {"kg": 2, "gem": {"cut": 8, "rare": False}}, {"kg": 1, "gem": {"cut": 0, "rare": True}}
    assert box == {"a": "class", "b": "tile", "c": "template", "d": "own", "loot": loot, "spare": spare}
    assert puddle == {"b": "tile", "c": "tile", "bag": [{"cut": 5, "rare": False}]}
    index = index_of()
    assert [each["properties"] for each in (index, *index["layers"], *index["tilesets"])] == [{"depth": 3}] * 3
    tile = index["tilesets"][0]["tiles"]["0"]["properties"]
    assert tile == {"a": "class", "b": "tile", "c": "tile", "d": "class", "loot": loot}


def test_the_project_is_the_one_that_lists_the_map_or_the_one_named(bring, command):
    def giving(gold, *folders):
        return project(*folders, Box=("map", member("gold", gold)))

    document = tmj(**{"class": "Box"})
    bring(document, {"near.tiled-project": giving(1, "elsewhere")})
    assert index_of()["properties"] == {"gold": 1}
    bring(document, {"../far.tiled-project": giving(2, "ART")})
    assert index_of()["properties"] == {"gold": 2}
    assert "--project" in bring(document, {"../twin.tiled-project": giving(3, ".")})
    assert index_of()["properties"] == {}
    command("import", "tiled", "art/map.tmx", "world", "--project", "twin.tiled-project")
    assert index_of()["properties"] == {"gold": 3}


@pytest.mark.parametrize(
    "types",
    [
        b'<objecttypes><objecttype name="Box"><property name="n" type="int" default="4"/></objecttype></objecttypes>',
        json.dumps([{"name": "Box", "properties": [member("n", 4)]}]).encode(),
    ],
    ids=["xml", "json"],
)
def test_the_object_types_of_older_projects_are_classes(bring, types):
    files = {"a.tiled-project": {"objectTypesFile": "types"}, "types": types}
    bring(tmj(object_layer("o", {"name": "a", "type": "Box"})), files)
    assert nodes_in("world", "o")["a"].properties["n"] == 4


def test_classes_that_never_end_are_refused(bring):
    loop = project(A=("property", member("b", {}, "B")), B=("property", member("a", {}, "A")))
    assert "contains itself" in bring(tmj(), {"a.tiled-project": loop}, fails=True)
    doubling = {f"C{n}": ("property", *(member(name, {}, f"C{n + 1}") for name in "xy")) for n in range(40)}
    assert "limit of 10,000" in bring(tmj(), {"a.tiled-project": project(**doubling)}, fails=True)


def test_old_json_keeps_its_tiles_properties_and_a_template_fills_what_is_empty(bring):
    tileset = {"firstgid": 1, "tilewidth": 8, "tileheight": 8, "tileproperties": {"2": {"solid": True}}}
    instance = {"template": "a.tj", "name": "", "type": "", "gid": 3}
    bring(tmj(object_layer("o", instance), tilesets=[tileset]), {"a.tj": {"object": {"name": "a", "type": "Box"}}})
    found = nodes_in("world", "o")["a"].properties
    assert (found["solid"], found["tiled"]["class"]) == (True, "Box")


def test_a_tile_object_is_bounded_by_its_picture(bring):
    tileset = {"firstgid": 1, "tilewidth": 16, "tileheight": 80, "image": "a.png", "tileoffset": {"x": -16, "y": 8}}
    bring(tmj(object_layer("o", {"name": "a", "gid": 1}), tilesets=[tileset]), {"a.png": png([[0] * 16] * 80)})
    assert nodes_in("world", "o")["a"].bounds == (-1, 0, -9, 0, 0, 1)


def test_what_will_not_be_drawn_as_written_is_warned_of(bring):
    said = bring(tmj(tile_layer("a", [[1]], mode="multiply", tintcolor="102030")))
    assert "blend mode, multiply" in said and '"102030"' in said
    assert index_of()["layers"][0]["tint"] == [255] * 4


def land(**places):
    return {"type": "world", "maps": [{"fileName": f"{k}.tmj", "x": x, "y": y} for k, (x, y) in places.items()]}


def using(*names):
    return [{"firstgid": 1 + 4 * number, "source": f"{name}.tsj"} for number, name in enumerate(names)]


def tileset_of(count):
    return {"tilewidth": 8, "tileheight": 8, "tilecount": count}


def test_a_world_gives_each_tileset_one_range_of_gids_and_keeps_it(bring):
    files = {
        "a.tsj": tileset_of(4),
        "b.tsj": tileset_of(4),
        "c.tsj": tileset_of(4),
        "west.tmj": tmj(tile_layer("g", [[2, 6]]), tilesets=using("a", "b")),
        "east.tmj": tmj(tile_layer("g", [[0x80000002, 6, 0]]), tilesets=using("b", "a"), properties=[member("n", 1)]),
        "north.tmj": tmj(tile_layer("g", [[2, 6]]), tilesets=using("c", "b")),
    }
    assert "from 2 maps" in bring(land(west=(0, 0), east=(32, 0)), files, name="a.world")
    assert read("g", 0, 0, 5, 1) == [[2, 6, 0x80000006, 2, 0]]
    assert index_of()["maps"] == {"west": {}, "east": {"n": 1}}
    grown = land(north=(0, -8), east=(32, 0), west=(0, 0))
    assert "warning" not in bring(grown, name="a.world")
    first_gids = {each["source"]: each["first_gid"] for each in index_of()["tilesets"]}
    assert read("g", 0, -1, 4, 2) == [[first_gids["c"] + 1, 6, 0, 0], [2, 6, 0x80000006, 2]] and first_gids["c"] > 8
    assert "has outgrown its gids" in bring(grown, {"a.tsj": tileset_of(5)}, name="a.world")
    moved = next(each["first_gid"] for each in index_of()["tilesets"] if each["source"] == "a")
    assert read("g", 0, 0, 2, 1) == [[moved + 1, 6]] and moved > first_gids["c"] + 3


def test_patterns_place_the_maps_beside_the_world(bring):
    def holding(gid):
        return tmj(tile_layer("g", [[gid]]), tilesets=using("a"))

    files = {"m_0_0.tmj": holding(1), "m_-01_2.tmj": holding(2), "m_0_0.tmj.bak": holding(3), "a.tsj": tileset_of(4)}
    pattern = {"regexp": r"_(-?\d+)_(\d+)\.tmj", "multiplierX": 32, "multiplierY": 8, "offsetX": 48}
    assert "m_0_0.tmj.bak" in bring({"patterns": [pattern]}, files | {"._m_0_1.tmj": b"\0"}, name="a.world")
    assert read("g", 0, 0, 4, 3) == [[0, 0, 0, 1], [0] * 4, [0, 2, 0, 0]]


def test_where_maps_overlap_only_tiles_cover_tiles(bring):
    files = {"a.tmj": tmj(tile_layer("g", [[1, 1, 1]])), "b.tmj": tmj(tile_layer("g", [[0, 2, 2]]))}
    assert 'replace 1 of the tiles in "g"' in bring(land(a=(0, 0), b=(16, 0)), files, name="a.world")
    assert read("g", 0, 0, 4, 1) == [[1, 1, 2, 2]]


def test_an_isometric_world_stays_put_when_another_map_comes_first(bring):
    files = {
        f"{k}.tmj": tmj(tile_layer("g", [[n]]), orientation="isometric", height=n) for k, n in (("a", 2), ("b", 4))
    }
    bring(land(a=(0, 0)), files, name="a.world")
    bring(land(b=(-8, 4), a=(0, 0)), name="a.world")
    assert read("g", 0, 0, 2, 1) == [[2, 4]]


WORLD_REFUSALS = {
    "has no maps": {"type": "world"},
    "gone.tmj: there is no such map": land(a=(0, 0), gone=(0, 0)),
    "b.tmj is orthogonal with tiles of 32×8, but a.tmj is orthogonal with tiles of 16×8": land(a=(0, 0), b=(16, 0)),
    "not a Tiled map, but a 'world'": {"type": "world", "maps": [{"fileName": "a.world"}]},
    "not a regular expression": {"patterns": [{"regexp": "("}]},
    "needs two groups": {"patterns": [{"regexp": "(a)"}]},
    "no two numbers in a.tmj": {"patterns": [{"regexp": r"(a)\.(tmj)"}]},
    "the limit is 134,217,728": land(a=(0, 0), vast=(0, 0)),
}


@pytest.mark.parametrize("cause", WORLD_REFUSALS)
def test_a_bad_world_is_refused_with_its_cause(bring, tmp_path, cause):
    vast = tile_layer("g", [[1]]) | {"width": 2**14, "height": 2**13}
    files = {"a.tmj": tmj(tile_layer("g", [[1]])), "b.tmj": tmj(tilewidth=32), "vast.tmj": tmj(vast)}
    said = bring(WORLD_REFUSALS[cause], files, name="a.world", fails=True)
    assert cause in said and "a.world" in said
    assert not (tmp_path / "world").exists()


def called(*objects, layer="o"):
    """Each is an id and a name."""
    return tmj(object_layer(layer, *({"id": number, "name": name, "x": 16 * number} for number, name in objects)))


def test_an_object_keeps_its_node_name_and_no_other_ever_gets_it(bring):
    bring(called((1, "chest"), (2, "well"), (3, "tree"), (4, "tree"), (5, "key")))
    said = bring(called((2, "chest"), (1, "well"), (3, "tree"), (6, "chest")))
    assert 'its node is still "chest"' in said
    kept = {("map", 1): "chest", ("map", 2): "well", ("map", 3): "tree#3"}
    assert facts_of("o") == kept | {("map", 6): "chest#6"}
    assert 'object 7 is "key#7"' in bring(called((7, "key"), (4, "oak")))
    assert facts_of("o") == {("map", 7): "key#7", ("map", 4): "tree#4"}
    bring(called((7, "key"), (4, "oak"), (1, "back")), name="renamed.tmj")
    assert facts_of("o") == {("renamed", 7): "key#7", ("renamed", 4): "tree#4", ("renamed", 1): "chest"}
    bring(called((1, "door"), (9, "key")), name="unrelated.tmj")
    assert facts_of("o") == {("unrelated", 1): "door", ("unrelated", 9): "key"}


def test_objects_that_share_an_id_keep_their_own_names(bring):
    bring(called((1, "a")))
    for objects in ([(1, "b"), (1, "a")], [(1, "a"), (1, "b")]):
        bring(called(*objects))
        assert {name: node.properties["tiled"]["name"] for name, node in nodes_in("world", "o").items()} == {
            "a": "a",
            "b": "b",
        }


def test_objects_that_change_layer_are_warned_of(bring):
    bring(called((1, "a")))
    assert 'moved from "o" to "p"' in bring(called((1, "a"), layer="p"))


def test_maps_of_a_world_may_use_the_same_ids(bring):
    files = {"west.tmj": called((1, "chest"), (2, "")), "east.tmj": called((1, "chest"), (2, "well"))}
    bring(files["west.tmj"], files, name="west.tmj")
    bring(land(east=(160, 16), west=(0, 0)), name="a.world")
    names = {("west", 1): "chest", ("west", 2): "#2", ("east", 1): "chest#1@east", ("east", 2): "well"}
    assert facts_of("o") == names and nodes_in("world", "o")["well"].position == (12, 0, 2)


def test_a_save_of_the_first_release_still_applies_after_a_rename(bring, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "golden/tile-map-1", tmp_path / "world")
    with streamer.open("world", save="save") as world:
        world.changes.remove_node(streamer.NodeKey("things", "gem"))
    bring(called((1, "ruby"), (2, "gem"), layer="things"), name="golden.tmj")
    with streamer.open("world", save="save") as world:
        world.add_window(streamer.Circle(0, 0, 9), channels=["things"])
        assert [event.node.properties["tiled"]["id"] for event in world.poll_until_settled(20)] == [2]


def test_a_damaged_record_of_names_stops_the_import(bring):
    bring(called((1, "a")))
    next(Path("world/tile-map/objects").iterdir()).write_bytes(b"<<<<<<< HEAD")
    assert "delete it to forget" in bring(called((1, "b")), fails=True)
