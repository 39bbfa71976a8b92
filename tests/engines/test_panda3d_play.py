"""Picking, actors and sounds."""

import io
import logging
import math
import os
import wave

import numpy as np
import pytest
from direct.showbase.Audio3DManager import Audio3DManager
from panda3d import core

import streamer
from streamer.engines import panda3d
from tests.engines.gltf_models import GREEN, RED, Draft, box, coloured, glb
from tests.engines.studio import PIXELS, drawn_corners, is_colour
from tests.engines.test_panda3d_physics import FAR_M, Playground
from tests.worlds import node, scene_of, write_files


def key(name, channel="scene"):
    return streamer.NodeKey(channel, name)


@pytest.mark.parametrize("lens", [core.PerspectiveLens, core.OrthographicLens])
def test_the_mouse_picks_what_is_drawn_under_it(play, studio, tmp_path, lens):
    nodes = [
        node("crate", FAR_M + 2, 3, "box.glb", node("lid", FAR_M - 2, 2, "green.glb", Scale=2.5), Scale=[1, 3, 2]),
        node("hidden", FAR_M, 0, "green.glb", Scale=3),
    ]
    files = {"green.glb": glb(*box(colour=GREEN))}
    field = Playground(play, tmp_path, *nodes, root=studio.root.attach_new_node("scene"), files=files)
    stage, camera = field.stage, studio.camera
    stage.move_origin(FAR_M, 0)
    camera.node().set_lens(lens())
    if lens is core.OrthographicLens:
        camera.node().get_lens().set_film_size(9, 9)
    camera.set_pos_hpr((0.3, -9, 7), (3, -30, 0))
    assert panda3d.pick(stage, field.world, camera) is None
    field.game.watch(FAR_M, 0, 60)
    field.step()
    stage.shown[key("hidden", "things")].hide()
    for each, path in stage.shown.items():
        if isinstance(each, streamer.ChunkKey):
            path.set_color(0, 0, 1, 1, priority=1)
    studio.engine.render_frame()
    picture = np.frombuffer(studio.buffer.get_screenshot().get_ram_image_as("RGB"), "u1").reshape(PIXELS, PIXELS, 3)
    seen = set()
    for row, column in np.mgrid[4:110:8, 4:PIXELS:8].reshape(2, -1).T:
        around = picture[row - 2 : row + 3, column - 2 : column + 3]
        point = core.LPoint2(*((np.array([column, row]) + 0.5) / PIXELS * 2 - 1))
        for name, colour in ("crate", RED), ("lid", GREEN), (None, (0, 0, 255)):
            if is_colour(around, colour).all():
                hit, drawn_at = panda3d.pick(stage, field.world, camera, point), core.LPoint2()
                assert hit.key == (name and key(name, "things"))
                camera.node().get_lens().project(
                    camera.get_relative_point(field.root, stage.from_world(*hit.position)), drawn_at
                )
                assert drawn_at.almost_equal(point, 1e-4)
                assert panda3d.pick(stage, field.world, camera, point, max_distance=hit.distance - 0.01) is None
                seen.add(name)
    assert seen == {"crate", "lid", None}
    for camera, point, message in (studio.root, (0, 0), "lens"), (studio.camera, (math.nan, 0), "point's x"):
        with pytest.raises(streamer.InvalidInputError, match=message):
            panda3d.pick(stage, field.world, camera, point)


def lift():
    """A square that rises by 2 m in a second."""
    draft = Draft()
    draft.animate(draft.node(mesh=draft.mesh(material=coloured(RED))), "translation", [0, 1], [(0, 0, 0), (0, 2, 0)])
    return draft.glb()


@pytest.fixture
def clock():
    (clock := core.ClockObject.get_global_clock()).mode = core.ClockObject.M_slave
    yield clock
    clock.mode = core.ClockObject.M_normal


def test_nodes_play_their_own_clips_from_one_model(studio, tmp_path, clock, caplog):
    nodes = [
        node("looping", 0, 0, "lift.glb", Animation="act"),
        node("slow", 2, 0, "lift.glb", animation="act", PlayRate=0.2),
        node("once", 4, 0, "lift.glb", Animation="act", Loop=False),
        node("still", 6, 0, "lift.glb"),
        node("misspelt", 8, 0, "lift.glb", Animation="cat"),
        node("lost", 9, 0, "models/absent.glb", Animation="act"),
    ]
    write_files(tmp_path, {"scene.json": scene_of(*nodes), "lift.glb": lift()})
    with caplog.at_level(logging.WARNING, "streamer"):
        events, stage = studio.open(tmp_path, scene="scene.json"), studio.stage
    assert "\"misspelt\": Animation must be one of the clips of lift.glb (act), so 'cat' is ignored" in caplog.text
    assert ["models/absent.glb" in str(each.error) for each in studio.view.failures] == [True]
    clock.frame_time, clock.frame_count = clock.frame_time + 1.5, clock.frame_count + 1
    heights = [drawn_corners(stage.shown[key(each["Name"])])[:, 1].min() for each in nodes[:5]]
    assert heights == pytest.approx([1, 0.6, 2, 0, 0], abs=0.08)

    (model,) = (event.value for event in events if isinstance(event, streamer.AssetLoaded))
    actors = [stage.actor(key(name)) for name in ("looping", "still")]
    arrays = {each.find("**/+GeomNode").node().get_geom(0).get_vertex_data().get_array(0).this for each in actors}
    assert len(arrays) == len({each.get_anim_control("act").get_anim().this for each in actors}) == 1
    actors[1].pose("act", 15)
    assert drawn_corners(stage.shown[key("still")])[:, 1].min() == pytest.approx(1, abs=0.01)
    assert drawn_corners(model)[:, 1].min() == 0 and stage.actor(key("still")) is actors[1]
    with pytest.raises(streamer.InvalidInputError, match=r"lost.*no animated model"):
        stage.actor(key("lost"))
    studio.view.close()
    studio.settle()
    assert all(each.is_empty() for each in actors) and model.node().get_num_parents() == 0


@pytest.fixture
def audio(studio):
    os.environ["ALSOFT_DRIVERS"] = "null"  # It mixes as usual, for no loudspeaker.
    core.load_prc_file_data("", "audio-library-name p3openal_audio")
    if not (manager := core.AudioManager.create_AudioManager()).is_valid():
        pytest.skip("OpenAL does not start here")
    yield (audio := Audio3DManager(manager, studio.camera, studio.root))
    audio.disable()
    manager.shutdown()


def test_a_sound_starts_and_stops_with_its_node(studio, tmp_path, audio):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.arange(4000, dtype="<i2").tobytes())
    nodes = node("brook", 5, 7, "a.wav", Volume=0.5, MinDistance=9), node("bell", 0, 0, "a.wav", Loop=False, Volume="x")
    stage = studio.stage = panda3d.Stage(studio.scene, audio=audio, floating_origin=True)
    studio.open(write_files(tmp_path, {"scene.json": scene_of(*nodes), "a.wav": file.getvalue()}), scene="scene.json")
    for leave in (lambda: (studio.view.move_to(5000, 0), studio.settle()), stage.clear):
        brook, bell = stage.sounds[key("brook")], stage.sounds[key("bell")]
        assert brook.status() == brook.PLAYING and brook.length() == 0.5
        assert (brook.get_loop(), brook.get_volume(), brook.get_3d_min_distance()) == (True, 0.5, 9)
        assert (bell.get_loop(), bell.get_volume()) == (False, 1)
        assert audio.get_sounds_on_object(stage.shown[key("brook")]) == [brook]
        leave()
        assert brook.status() == brook.READY and not stage.sounds and not audio.sound_dict
        studio.view.move_to(0, 0)
        studio.settle()
