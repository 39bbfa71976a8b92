"""Geometry, nodes and faults, against what the glTF 2.0 specification says."""

import base64
import csv
import json
import pickle
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
from panda3d import core

import streamer
from streamer.engines import panda3d
from tests.engines.gltf_models import QUAD, RED, Draft, box, coloured, glb, gltf, png, textured
from tests.engines.studio import BACKGROUND, colour_at, drawn_corners, load

SQUARE = QUAD[[0, 1, 2, 0, 2, 3]]
QUARTER_TURN = [0, 0, 0.5**0.5, 0.5**0.5]  # About z.


def alone(*corners, **options):
    draft = Draft()
    draft.node(mesh=draft.mesh(*corners, **options))
    return draft


def decoded(data):
    return panda3d.asset_decoders()[".gltf"](streamer.AssetFile("model.gltf", data, None))


def first_geom(model):
    return model.find("**/+GeomNode").node().get_geom(0)


@pytest.mark.parametrize("corners", [None, range(5)])
@pytest.mark.parametrize(
    ("mode", "kind", "order"),
    [
        (0, core.GeomPoints, "01234"),
        (1, core.GeomLines, "0123"),
        (2, core.GeomLines, "0112233440"),
        (3, core.GeomLines, "01122334"),
        (4, core.GeomTriangles, "012"),
        (5, core.GeomTriangles, "012132234"),
        (6, core.GeomTriangles, "120230340"),
    ],
)
def test_each_mode_joins_its_vertices_in_the_specified_order(mode, kind, order, corners, caplog):
    points = np.random.default_rng(0).random((5, 3))
    model = load(alone(corners, mode=mode, POSITION=points))
    assert isinstance(first_geom(model).get_primitive(0), kind)
    assert drawn_corners(model) == pytest.approx(points[[*map(int, order)]], abs=1e-6)
    assert ("left over" in caplog.text) == (mode in (1, 4))


def test_missing_normals_are_flat_and_empty_ones_are_mended():
    roof = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    normals = drawn_corners(load(alone((0, 1, 2, 0, 3, 1), POSITION=roof, NORMAL=None)), "normal")
    assert normals == pytest.approx(np.repeat([(0, 0, 1), (0, 1, 0)], 3, axis=0), abs=1e-6)
    mended = drawn_corners(load(alone(NORMAL=[(0, 0, 0), (0, 0, 9), (0, 0, np.nan), (0, 0, 1)])), "normal")
    assert mended == pytest.approx(np.tile((0, 0, 1), (6, 1)), abs=1e-6)


@pytest.mark.parametrize(
    ("uvs", "along", "handedness"),
    [
        ([(0, 1), (1, 1), (1, 0), (0, 0)], (1, 0, 0), 1),
        ([(1, 1), (0, 1), (0, 0), (1, 0)], (-1, 0, 0), -1),
        ([(0, 0), (0, 1), (1, 1), (1, 0)], (0, 1, 0), 1),
    ],
)
def test_tangents_follow_the_normal_maps_own_coordinates(uvs, along, handedness):
    draft = Draft()
    bumps = draft.texture(png([(128, 128, 255)])) | {"texCoord": 1}
    draft.node(mesh=draft.mesh(material={"normalTexture": bumps}, TEXCOORD_1=uvs))
    model = load(draft, pbr=True)
    assert drawn_corners(model, "tangent") == pytest.approx(np.tile(along, (6, 1)), abs=1e-6)
    assert core.GeomVertexReader(first_geom(model).get_vertex_data(), "tangent").get_data4().w == handedness


def test_quantised_positions_are_scaled_by_their_flag():
    draft = Draft(extensionsRequired=["KHR_mesh_quantization"])
    stored = np.array([(-128, 0, 0), (127, 0, 0), (0, 127, 0)], "i1")
    for normalized in (False, True):
        draft.node(mesh=draft.mesh(None, NORMAL=None))
        draft.tree["meshes"][-1]["primitives"][0]["attributes"] = {
            "POSITION": draft.rows(stored, normalized=normalized)
        }
    assert drawn_corners(load(draft)) == pytest.approx(np.vstack([stored, np.sign(stored)]), abs=1e-4)


def test_a_ray_hits_a_mesh_that_is_stored_large_and_scaled_down():
    draft = Draft()
    draft.node(mesh=draft.mesh(POSITION=QUAD * 2**15), scale=[2**-15] * 3, translation=[0, 0, 1])
    (ray := core.CollisionNode("ray")).add_solid(core.CollisionRay(-0.3, 9, 0.6, 0, -1, 0))
    ray.set_from_collide_mask(core.GeomNode.get_default_collide_mask())
    model, traverser, hits = load(draft), core.CollisionTraverser(), core.CollisionHandlerQueue()
    traverser.add_collider(model.attach_new_node(ray), hits)
    traverser.traverse(model)
    assert list(hits.entries[0].get_surface_point(model)) == pytest.approx([-0.3, 1, 0.6], abs=1e-5)


def test_a_large_mesh_keeps_every_vertex_and_a_part_of_it_only_its_own():
    points = np.random.default_rng(1).random((70_000, 3), "f4")
    draft = alone([*range(69_999), 69_999, 0, 1], POSITION=points)
    whole = draft.tree["meshes"][0]["primitives"][0]
    draft.tree["meshes"][0]["primitives"].append(whole | {"indices": draft.rows(np.array([69_999, 5, 9], "u4"))})
    large, small = load(draft).find("**/+GeomNode").node().get_geoms()
    reader = core.GeomVertexReader(large.get_vertex_data(), "vertex")
    reader.set_row(large.get_primitive(0).get_vertex(69_999))
    upright = points[:, [0, 2, 1]] * (1, -1, 1)
    assert list(reader.get_data3()) == upright[-1].tolist() and small.get_vertex_data().get_num_rows() == 3
    assert [*large.get_bounds().get_min(), *large.get_bounds().get_max()] == [*upright.min(0), *upright.max(0)]


def test_a_flattened_copy_gets_new_bounds():
    copy = load(alone()).copy_to(holder := core.NodePath("holder"))
    copy.set_z(100)
    holder.clear_model_nodes()
    holder.flatten_strong()
    assert first_geom(holder).get_bounds().get_min().z == pytest.approx(100)


def test_further_attributes_are_there_for_shaders(caplog):
    extra = {"_WIND": [1, 2, 3, 4], "COLOR_1": [(0, 0.5, 0)] * 4, "TEXCOORD_1": [(0.25, 0)] * 4}
    data = first_geom(load(alone(**extra, _SHORT=[1, 2], vertex=[9] * 4))).get_vertex_data()
    values = [list(core.GeomVertexReader(data, name).get_data3()) for name in ("_WIND", "color.1", "texcoord.1")]
    assert values == [[1, 0, 0], [0, 0.5, 0], [0.25, 1, 0]]
    assert "_SHORT is left out" in caplog.text and "vertex is not one of glTF's" in caplog.text


def test_nodes_keep_their_names_extras_and_transforms():
    draft = Draft()
    door = draft.node(name="door", mesh=draft.mesh(), rotation=np.multiply(QUARTER_TURN, 3).tolist(), scale=[2, 1, 1])
    draft.tree["nodes"][door]["extras"] = {"locked": True}
    draft.node(name="\ud800wall", children=[door], matrix=[1, 0, 0, 0, 0, 0, 1, 0, 0, -1, 0, 0, 5, 6, 7, 1])
    model, (x, y, _) = load(draft), SQUARE.T
    assert drawn_corners(model) == pytest.approx(np.column_stack([5 - y, 6 + 0 * x, 7 + 2 * x]), abs=1e-5)
    assert model.find("**/?wall/door").get_tag("locked") == "True"


def test_instances_stand_within_their_node_and_share_one_mesh():
    draft = Draft()
    turns = draft.rows(np.array([(0, 0, 0, 127), (0, 0, 90, 90)], "i1"), normalized=True)
    given = {"TRANSLATION": draft.rows([(3, 0, 0), (0, 0, 4)]), "ROTATION": turns, "SCALE": draft.rows([(2, 2, 2)] * 2)}
    draft.node(mesh=draft.mesh(), translation=[0, 10, 0], extensions={"EXT_mesh_gpu_instancing": {"attributes": given}})
    model, turned = load(draft), SQUARE[:, [1, 0, 2]] * (-1, 1, 1)
    expected = np.vstack([2 * SQUARE + (3, 10, 0), 2 * turned + (0, 10, 4)])
    assert drawn_corners(model) == pytest.approx(expected, abs=1e-5)
    assert model.find("**/+GeomNode").node().get_num_parents() == 2


@pytest.mark.parametrize(
    ("outer", "inner", "x", "colour"),
    [([-1, 1, 1], [1, 1, 1], -0.5, RED), ([-1, 1, 1], [-1, 1, 1], 0.5, RED), ([1, 1, -1], [1, 1, 1], 0.5, BACKGROUND)],
)
def test_mirrors_keep_the_front_of_a_face_in_front(studio, outer, inner, x, colour):
    draft = Draft()
    draft.node(scale=outer, children=[1])
    draft.node(scale=inner, mesh=draft.mesh(material=coloured(RED)))
    assert colour_at(studio.from_the_front(draft), x, 0.5) == colour


def test_only_the_visible_nodes_of_the_chosen_scene_are_drawn(studio):
    draft = Draft(scene=1, scenes=[{"nodes": [0]}, {"nodes": [1, 2]}])
    for x in (-2, -1, 0):
        draft.node(mesh=draft.mesh(material=coloured(RED)), translation=[x, 0, 0])
    draft.tree["nodes"][2]["extensions"] = {"KHR_node_visibility": {"visible": False}}
    picture = studio.from_the_front(draft)
    assert [colour_at(picture, x, 0.5) for x in (-1.5, -0.5, 0.5)] == [BACKGROUND, RED, BACKGROUND]


def test_a_camera_sees_what_gltfs_would():
    draft = Draft(cameras=[{"perspective": {"yfov": np.pi / 2, "aspectRatio": 2, "znear": 0.1}}])
    draft.node(camera=0, translation=[0, 0, 5])
    camera, seen = (model := load(draft)).find("**/+Camera"), core.LPoint2()
    assert camera.node().get_lens().project(camera.get_relative_point(model, (-5, 0, 2.5)), seen)
    assert list(seen) == pytest.approx([0.5, 0.5], abs=1e-5)


def saved_in_other_ways():
    document, buffer = box()
    plain = gltf(document, buffer).decode()
    yield plain.encode("utf-8-sig")
    yield plain.encode("utf-16")
    yield re.sub(r'("(?:count|mesh|byteLength|componentType)": \d+)', r"\1.0", plain).encode()
    yield plain.replace('"count": 8', '"count": 8, "min": [NaN]').encode()
    yield plain.replace('"scenes": [{"nodes": [0]}], ', "").encode()
    yield gltf(document, buffer, "data:;base64," + base64.b64encode(buffer).decode().rstrip("="))
    yield gltf(document, buffer, "data:application/gltf-buffer," + "".join(f"%{byte:02x}" for byte in buffer))
    whole = glb(*box()) + struct.pack("<I4s4s", 4, b"MORE", b"more")
    yield whole[:8] + struct.pack("<I", len(whole)) + whole[12:]


@pytest.mark.parametrize("data", [*saved_in_other_ways()], ids=range(8))
def test_a_model_is_the_same_however_it_was_saved(data):
    corners = drawn_corners(decoded(data))
    assert len(corners) == 36 and corners.tolist() == drawn_corners(decoded(glb(*box()))).tolist()


def changed(path, value):
    document, buffer = box()
    *steps, last = [int(each) if each.isdigit() else each for each in path.split("/")]
    place = document
    for step in steps:
        place = place[step]
    place[last] = value
    return glb(document, buffer)


SPARSE = {"count": 1, "indices": {"bufferView": 0, "componentType": 5125}, "values": {"bufferView": 0}}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("asset/version", "1.0", "export the model as glTF 2"),
        ("asset/minVersion", "2.1", "glTF 2.1"),
        ("extensionsRequired", ["EXT_meshopt_compression"], "EXT_meshopt_compression"),
        ("scene", 4, "scene 4"),
        ("nodes/0/mesh", 3, "mesh 3"),
        ("nodes/0/mesh", -1, r"nodes\[0\].mesh"),
        ("nodes/0/children", [0], "cycle"),
        ("nodes/0/scale", [1, float("nan"), 1], r"nodes\[0\].scale"),
        ("nodes/0/matrix", [1] * 16, "not affine"),
        ("meshes/0/primitives/0/mode", 7, "mode"),
        ("meshes/0/primitives/0/material", 1, "material 1"),
        ("meshes/0/primitives/0/indices", 0, "indices cannot be"),
        ("meshes/0/primitives/0/attributes/NORMAL", 1, "NORMAL cannot be"),
        ("accessors/1/count", 7, "8 positions but 7 of TEXCOORD_0"),
        ("accessors/0/sparse", SPARSE, "sparse values outside"),
        ("bufferViews/0/byteStride", 4, "stride of 4"),
        ("bufferViews/0/buffer", 1, "buffer 1"),
        ("buffers/0/uri", "data:;base64,A", "damaged"),
    ],
)
def test_a_fault_in_the_shape_is_named(path, value, message):
    with pytest.raises(streamer.InvalidInputError, match=message):
        decoded(changed(path, value))


def test_positions_must_be_numbers_and_compressed_ones_are_not_taken_for_zeros():
    with pytest.raises(streamer.InvalidInputError, match="NaN"):
        load(alone(POSITION=QUAD + np.inf))
    del (draft := alone()).tree["accessors"][0]["bufferView"]
    draft.tree["meshes"][0]["primitives"][0]["extensions"] = {"KHR_draco_mesh_compression": {}}
    with pytest.raises(streamer.InvalidInputError, match="KHR_draco_mesh_compression"):
        load(draft)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("accessors/0/count", 2**40, "rows"),
        ("nodes", [*({"children": [n + 1]} for n in range(1000)), {}], "nest deeper"),
        ("nodes", [*({"children": [n + 1], "scale": [1e5] * 3} for n in range(2)), {"mesh": 0}], "scaled beyond"),
        ("nodes", [{"children": [1], "scale": [9] * 3}, {"translation": [1e15, 0, 0]}], "reach beyond"),
        ("nodes", [*({"children": [n + 1, n + 2]} for n in range(90)), {}, {}], "250,000 nodes"),
    ],
)
def test_a_small_file_cannot_ask_for_too_much(path, value, message):
    with pytest.raises(streamer.LimitError, match=message):
        decoded(changed(path, value))


def test_an_extension_that_is_not_drawn_is_named_once(caplog):
    names = ["KHR_materials_transmission", "KHR_texture_transform"]
    assert len(drawn_corners(decoded(glb(box()[0] | {"extensionsUsed": names, "extensionsRequired": names}, box()[1]))))
    ((logger, _, message),) = caplog.record_tuples
    assert logger == "streamer" and message.startswith("model.gltf: ") and names[0] in message


def test_the_first_step_needs_no_panda3d_and_gives_plain_data(caplog):
    from streamer.engines.panda3d import models

    draft = Draft(extensionsUsed=["KHR_materials_sheen"])
    mesh = draft.mesh(material=textured(draft.texture(png([RED]))), targets=[{"POSITION": QUAD}])
    draft.animate(draft.node(mesh=mesh, weights=[1]), "scale", [0, 1], [(1, 1, 1), (2, 2, 2)])
    code = (
        "import pickle, sys; sys.modules['panda3d'] = None; import streamer, streamer.formats.gltf.baking as baking;"
        "file = streamer.AssetFile('a.glb', sys.stdin.buffer.read(), None);"
        "pickle.dump(baking.bake(file, pbr=True), sys.stdout.buffer)"
    )
    sent = subprocess.run([sys.executable, "-c", code], input=draft.glb(), capture_output=True, check=True).stdout
    assert drawn_corners(models.finish(pickle.loads(sent))) == pytest.approx(2 * SQUARE, abs=1e-5)
    assert "KHR_materials_sheen" in caplog.text


def test_artists_models_have_what_another_reader_finds(shared, caplog):
    with open(shared / "SOURCES.tsv", encoding="utf-8") as file:
        rows = [each for each in csv.DictReader(file, delimiter="\t") if each["facts"].startswith("MODEL")]
    assert len(rows) >= 16
    for row in rows:
        file = streamer.AssetFile(row["file"], (shared / row["file"]).read_bytes(), lambda p: (shared / p).read_bytes())
        model, facts = panda3d.asset_decoders()[".glb"](file), dict(re.findall(r"(\w+)=(\d+)", row["facts"]))
        geoms = [geom for path in model.find_all_matches("**/+GeomNode") for geom in path.node().get_geoms()]
        assert sum(each.get_vertex_data().get_num_rows() for each in geoms) == int(facts["verts"])
        assert sum(each.get_primitive(0).get_num_faces() for each in geoms) == int(facts["tris"])
        assert len(model.find_all_matches("**/+AnimBundleNode")) == int(facts["anims"])
        corners = np.array([corner for each in geoms for corner in (each.get_bounds().min, each.get_bounds().max)])
        corners = corners[:, [0, 2, 1]] * (1, 1, -1)
        stated = [json.loads(each) for each in re.search(r"=(\[.*?\])\.\.(\[.*?\])", row["facts"]).groups()]
        assert np.array([corners.min(axis=0), corners.max(axis=0)]) == pytest.approx(np.array(stated), abs=1e-4)
    assert not caplog.records
