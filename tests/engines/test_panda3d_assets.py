import ctypes
import io
import platform
import struct
import subprocess
import sys
import wave
from contextlib import closing

import numpy as np
import pytest
from panda3d import core
from PIL import ImageFont

import streamer
from streamer.engines import panda3d
from tests.engines.gltf_models import BLUE, GREEN, RED, box, glb, gltf, png
from tests.engines.studio import BACKGROUND, PIPES, Studio, is_colour
from tests.worlds import make_pack, node, scene_of, write_files

STRIPES = png([RED, RED], [BLUE, BLUE])


def show(studio, folder, files, *nodes, **settings):
    write_files(folder, {"scene.json": scene_of(*nodes), **files})
    return studio.open(folder, scene="scene.json", **settings)


def decoded(path, data, **options):
    return panda3d.asset_decoders(**options)["." + path.split(".")[-1]](streamer.AssetFile(path, data, None))


def bounds(studio, name):
    path = studio.stage.shown[streamer.NodeKey("scene", name)]
    return np.array(path.find("model").get_tight_bounds(studio.root))


@pytest.mark.parametrize("name", ["box.glb", "box.gltf"])
def test_a_model_takes_its_buffer_and_texture_from_a_pack(studio, tmp_path, name):
    document, buffer = box(texture="../art/two%20stripes.png")
    model = glb(document, buffer) if name == "box.glb" else gltf(document, buffer, "box.bin")
    files = {f"models/{name}": model, "models/box.bin": buffer, "art/two stripes.png": STRIPES}
    write_files(tmp_path / "loose", {"scene.json": scene_of(node("box", 0, 0, f"models/{name}"))})
    studio.open([make_pack(tmp_path / "art.pak", files), tmp_path / "loose"], scene="scene.json")
    picture = studio.from_above(0, 0, 0.9)
    assert is_colour(picture[:50], RED).all() and is_colour(picture[-50:], BLUE).all()


@pytest.mark.parametrize("uri", ["{outside}", "file://{outside}", "../outside.png", "http://127.0.0.1:1/a.png"])
def test_a_model_reads_nothing_outside_the_world(studio, tmp_path, uri):
    (outside := tmp_path / "outside.png").write_bytes(STRIPES)
    model = glb(*box(texture=uri.format(outside=outside.as_posix())))
    show(studio, tmp_path / "world", {"box.glb": model}, node("box", 0, 0, "box.glb"))
    (failure,) = studio.view.failures
    assert isinstance(failure.error.__cause__, streamer.InvalidInputError)


def damaged_models():
    document, buffer = box()
    yield glb(document, buffer)[:-9], "not a whole glTF"
    yield b"<html>", "not a glTF"
    yield glb(document, buffer[:100]), "too short"
    yield glb(document, buffer[:-1] + b"\xff"), "uses number 255"
    yield glb(document | {"extensionsRequired": ["KHR_draco_mesh_compression"]}, buffer), "draco"
    yield glb(*box(texture="data:image/png;base64,AAAA")), "not a whole PNG"


@pytest.mark.parametrize(("data", "message"), [*damaged_models()], ids=range(6))
def test_a_damaged_model_says_what_is_wrong(data, message):
    with pytest.raises(streamer.InvalidInputError, match=message):
        decoded("box.glb", data)


def test_sparse_accessors_and_missing_materials_load_in_silence(capfd):
    document, buffer = box()
    del document["meshes"][0]["primitives"][0]["material"]
    document["bufferViews"].append({"buffer": 0, "byteOffset": len(buffer), "byteLength": 16})
    indices, values = {"bufferView": 2, "componentType": 5125}, {"bufferView": 2, "byteOffset": 4}
    document["accessors"][0]["sparse"] = {"count": 1, "indices": indices, "values": values}
    model = decoded("box.glb", glb(document, buffer + struct.pack("<I3f", 7, 0, 9, 0)))
    assert model.get_tight_bounds()[1].z == pytest.approx(9)
    assert capfd.readouterr() == ("", "")


def test_pbr_models_keep_their_materials():
    (material,) = decoded("box.glb", glb(*box(colour=RED)), pbr=True).find_all_materials()
    assert material.base_color == (1, 0, 0, 1)


def test_a_model_faces_as_it_would_in_unity(studio, tmp_path):
    files = {"arm.glb": glb(*box((1, 0, 3), (2, 1, 4)))}
    show(studio, tmp_path, files, node("still", 0, 0, "arm.glb"), node("turned", 0, 0, "arm.glb", Rotation=[0, 90, 0]))
    assert bounds(studio, "still") == pytest.approx(np.array([(-2, 3, 0), (-1, 4, 1)]), abs=1e-4)
    assert bounds(studio, "turned") == pytest.approx(np.array([(3, 1, 0), (4, 2, 1)]), abs=1e-4)


@pytest.mark.parametrize("scale", [[3, 1, 1], [-3, 1, 1]])
def test_the_lamp_stands_on_its_table_and_moves_with_it(studio, tmp_path, scale):
    files = {"table.glb": glb(*box(colour=GREEN)), "lamp.glb": glb(*box(colour=RED))}
    lamp = {"Name": "lamp", "Source": "lamp.glb", "Position": [5, 1, 2], "Scale": 0.5}
    show(studio, tmp_path, files, node("table", 5, 2, "table.glb", lamp, Rotation=[0, 60, 0], Scale=scale))
    assert bounds(studio, "lamp") == pytest.approx(np.array([(4.75, 1.75, 1), (5.25, 2.25, 1.5)]), abs=1e-4)
    column = studio.from_the_south(5, 1, 2)[:, 64]
    assert is_colour(column[2:62], GREEN).all() and is_colour(column[66:94], RED).all()
    studio.stage.shown[streamer.NodeKey("scene", "table")].set_z(10)
    assert bounds(studio, "lamp")[0, 2] == pytest.approx(11)


def test_nodes_share_their_model_and_leave_nothing_behind(studio, tmp_path):
    nodes = [node(f"box {x}", x, 0, "box.glb", node(f"lid {x}", x, 1, "box.glb")) for x in range(3)]
    events = show(studio, tmp_path, {"box.glb": glb(*box())}, *nodes, node("lost", 0, 0, "absent.glb"))
    (model,) = (event.value for event in events if isinstance(event, streamer.AssetLoaded))
    assert model.node().get_num_parents() == 6
    studio.stage.shown[streamer.NodeKey("scene", "box 0")].remove_node()
    studio.view.close()
    studio.settle()
    assert not studio.stage.shown and studio.scene.get_num_children() == model.node().get_num_parents() == 0


def test_unloading_a_model_frees_its_buffers_and_textures(tmp_path):
    if not ((pipe := PIPES.make_module_pipe("p3headlessgl")) and pipe.is_valid()):
        pytest.skip("there is no OpenGL without a display here")
    files = {"box.glb": glb(*box(texture="a.png")), "a.png": png([RED]), "s": scene_of(node("box", 0, 0, "box.glb"))}
    with closing(Studio(pipe)) as studio:
        studio.open(write_files(tmp_path, files), scene="s")
        card = studio.buffer.get_gsg().get_prepared_objects()
        for x, count in (0, 1), (5000, 0), (0, 1):
            studio.view.move_to(x, 0)
            studio.settle()
            assert is_colour(studio.from_above(0, 0, 0.5), RED if count else BACKGROUND).all()
            assert card.get_num_prepared_vertex_buffers() == card.get_num_prepared_index_buffers() == count
            assert card.get_num_prepared_textures() == count


def test_clearing_the_stage_empties_the_scene(studio, tmp_path):
    show(studio, tmp_path, {"box.glb": glb(*box())}, node("box", 0, 0, "box.glb", node("lid", 0, 1, "box.glb")))
    studio.stage.clear()
    assert is_colour(studio.from_above(0, 0, 5), BACKGROUND).all() and not studio.stage.shown


def test_a_new_texture_repaints_a_parent_and_keeps_its_child(studio, tmp_path):
    files = {"box.glb": glb(*box(texture="a.png")), "a.png": png([RED]), "lid.glb": glb(*box(colour=GREEN))}
    scene = scene_of(node("box", -1, 0, "box.glb", node("lid", 1, 0, "lid.glb")))
    with streamer.VFS() as vfs:
        vfs.mount(write_files(tmp_path / "game", {"scene.json": scene, **files}))
        studio.open(vfs, scene="scene.json", watch=True)
        vfs.mount(write_files(tmp_path / "mod", {"a.png": png([BLUE])}))
        while not any(isinstance(event, streamer.AssetUnloaded) for event in studio.settle()):
            pass
    row = studio.from_above(0, 0, 4)[64]
    assert is_colour(row[32], BLUE) and is_colour(row[96], GREEN) and studio.scene.get_num_children() == 1


def test_artists_models_are_all_textured(studio, shared, tmp_path):
    folder = shared / "models"
    names = sorted(each.relative_to(folder).as_posix() for each in folder.rglob("*.gl*"))
    write_files(tmp_path, {"scene.json": scene_of(*(node(name, 5 * n, 0, name) for n, name in enumerate(names)))})
    studio.open([folder, tmp_path], radius=500, scene="scene.json")
    assert not studio.view.failures
    for name in names:
        low, high = bounds(studio, name)
        picture = studio.from_the_south(*((low + high) / 2)[::2], (high - low).max())
        colours = picture[~is_colour(picture, BACKGROUND)]
        assert len(colours) and (~is_colour(colours, 255)).mean() > 0.3, name


def test_an_image_is_a_texture_the_right_way_up():
    texture, image = decoded("a.png", STRIPES), core.PNMImage()
    texture.store(image)
    assert (image.get_xel(0, 0), image.get_xel(0, 1), texture.nbytes) == ((1, 0, 0), (0, 0, 1), 16)


def test_a_sound_can_be_opened_many_times_at_once():
    samples = np.arange(-20_000, 20_000, dtype="<i2").tobytes()
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, 2, 8000, 0, "NONE", ""))
        writer.writeframes(samples)
    sound = decoded("a.wav", file.getvalue())
    for cursor in [sound.source().open(), sound.source().open()]:
        cursor.read_samples(20_000, heard := core.Datagram())
        assert (cursor.audio_rate(), cursor.audio_channels(), bytes(heard)) == (8000, 2, samples)


def test_a_font_sets_text():
    label = core.TextNode("label")
    label.font = decoded("a.ttf", ImageFont.load_default(12).font_bytes)
    assert label.calc_width("WW") > 2 * label.calc_width("ii") > 0


def test_text_and_json_may_have_byte_order_marks():
    assert decoded("a.txt", "é".encode("utf-16")) == "é" and decoded("a.json", '["é"]'.encode("utf-8-sig")) == ["é"]


@pytest.mark.parametrize("name", ["a.png", "a.wav", "a.ogg", "a.ttf"])
def test_rubbish_is_refused(name):
    with pytest.raises(streamer.InvalidInputError):
        decoded(name, b"rubbish" * 20)


def test_a_missing_engine_is_one_line_that_says_what_to_install():
    code = "import sys; sys.modules['panda3d'] = None; import streamer.engines.panda3d"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].endswith('pip install "world-streamer[panda3d]"')


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc shares the break with Panda3D")
def test_panda3ds_allocator_cannot_race_with_the_systems():
    sbrk = ctypes.CDLL(None).sbrk
    sbrk.restype, sbrk.argtypes = ctypes.c_void_p, [ctypes.c_ssize_t]
    before = sbrk(0)
    arrays = [core.PTA_uchar.empty_array(40_000) for _ in range(2000)]
    assert len(arrays[-1]) == 40_000 and sbrk(0) == before
