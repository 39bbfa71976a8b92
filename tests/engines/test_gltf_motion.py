"""Skins, morph targets and animations, against the glTF 2.0 specification's formulas."""

import numpy as np
import pytest
from direct.actor.Actor import Actor
from panda3d import core

import streamer
from tests.engines.gltf_models import QUAD, Draft
from tests.engines.studio import drawn_corners, load

ORDER = [0, 1, 2, 0, 2, 3]
SQUARE, X = QUAD[ORDER], np.array([1, 0, 0])
RIGID = {"JOINTS_0": np.zeros((4, 4), "u1"), "WEIGHTS_0": [(1, 0, 0, 0)] * 4}


@pytest.fixture
def actor_of():
    actors = []

    def make(draft):
        actors.append(Actor(load(draft)))
        return actors[-1]

    yield make
    for each in actors:
        each.cleanup()


def posed(actor, seconds, name="act"):
    actor.pose(name, seconds * actor.get_frame_rate(name))
    return drawn_corners(actor)


def turn(axis, angle):
    return [*(np.sin(angle / 2) * np.divide(axis, np.linalg.norm(axis))), np.cos(angle / 2)]


def matrix(translation, axis, angle, scale):
    """For column vectors, by Rodrigues' formula."""
    cross, whole = np.cross(np.eye(3), np.divide(axis, np.linalg.norm(axis))), np.eye(4)
    whole[:3, :3] = (np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross) @ np.diag(scale)
    whole[:3, 3] = translation
    return whole


def moving(path, times, values, interpolation="LINEAR", **node):
    draft = Draft()
    draft.animate(draft.node(mesh=draft.mesh(), **node), path, times, values, interpolation)
    return draft


@pytest.mark.parametrize("seed", range(4))
def test_skins_follow_their_joints_whatever_their_bind_poses(seed, actor_of):
    """Two skins bind one chain of joints differently, with eight weights a vertex. A link of the chain is no joint."""
    random, draft = np.random.default_rng(seed), Draft()

    def pose():
        return random.normal(size=3), random.normal(size=3), random.uniform(-3, 3), random.uniform(0.7, 1.4, 3)

    rest, later, joints = [pose() for _ in range(9)], {1: pose(), 3: pose(), 6: pose()}, [8, 0, 1, 2, 4, 5, 6, 7]
    for index, (translation, axis, angle, scale) in enumerate(rest):
        placed = {"translation": list(translation), "rotation": turn(axis, angle), "scale": list(scale)}
        draft.node(name="bone", children=[index + 1][: 8 - index], **placed)
    for index, (translation, axis, angle, scale) in later.items():
        for path, value in ("translation", translation), ("rotation", turn(axis, angle)), ("scale", scale):
            draft.animate(index, path, [0, 1], [draft.tree["nodes"][index][path], value])
    skins = []
    for size in 1, 1e-5:
        inverses, weights = np.array([matrix(*pose()) for _ in joints]), random.dirichlet(np.ones(8), 4)
        stored = inverses @ np.diag([size, size, size, 1])
        skin = draft.put("skins", joints=joints, inverseBindMatrices=draft.rows(stored.swapaxes(1, 2)))
        sets = {f"JOINTS_{n}": np.tile(np.arange(4 * n, 4 * n + 4, dtype="u1"), (4, 1)) for n in (0, 1)}
        mesh = draft.mesh(POSITION=QUAD / size, WEIGHTS_0=weights[:, :4], WEIGHTS_1=weights[:, 4:], **sets)
        draft.node(mesh=mesh, skin=skin, translation=[50, 0, 0])
        skins.append((inverses, weights))

    def expected(poses):
        nets = [np.linalg.multi_dot([np.eye(4), *(matrix(*each) for each in poses[: joint + 1])]) for joint in joints]
        points = np.column_stack([QUAD, np.ones(4)])
        return np.vstack([np.einsum("vj,jab,vb->va", w, nets @ inverses, points)[ORDER, :3] for inverses, w in skins])

    assert drawn_corners(load(draft)) == pytest.approx(expected(rest), abs=1e-3)
    actor = actor_of(draft)
    assert drawn_corners(actor) == pytest.approx(expected(rest), abs=1e-3)
    assert posed(actor, 1) == pytest.approx(expected([later.get(n, each) for n, each in enumerate(rest)]), abs=1e-3)


def test_an_actor_has_the_whole_model_and_moves_alone(actor_of):
    draft = Draft(skins=[{"joints": [0]}])
    hand = draft.node(name="hand", children=[1, 2])
    draft.node(name="sword", mesh=draft.mesh(), translation=[0, 0, 2])
    draft.node(name="socket", translation=[0, 5, 0])
    draft.node(name="body", mesh=draft.mesh(**RIGID), skin=0)
    draft.node(name="plinth", mesh=draft.mesh(), translation=[0, -1, 0])
    draft.animate(hand, "translation", [0, 1], [(0, 0, 0), (3, 0, 0)])
    actor = actor_of(draft)
    twin, socket = Actor(other=actor), actor.expose_joint(None, "modelRoot", "socket")
    posed(actor, 1)
    for name, rest, moved in ("sword", (0, 0, 2), 3), ("body", (0, 0, 0), 3), ("plinth", (0, -1, 0), 0):
        assert drawn_corners(actor.find(f"**/{name}")) == pytest.approx(SQUARE + rest + moved * X, abs=1e-5)
        assert drawn_corners(twin.find(f"**/{name}")) == pytest.approx(SQUARE + rest, abs=1e-5)
    assert list(socket.get_pos(actor)) == pytest.approx([-3, 0, 5], abs=1e-5)
    twin.cleanup()


def test_a_skeleton_outside_the_scene_or_scaled_to_nothing_still_works(actor_of):
    draft = Draft(skins=[{"joints": [1]}], scenes=[{"nodes": [0]}])
    draft.node(mesh=draft.mesh(**RIGID), skin=0)
    draft.animate(draft.node(translation=[4, 0, 0], scale=[0, 0, 0]), "scale", [0, 1], [(1, 1, 1), (2, 2, 2)])
    actor = actor_of(draft)
    assert drawn_corners(actor) == pytest.approx(0 * SQUARE + 4 * X, abs=1e-4)
    assert posed(actor, 1) == pytest.approx(2 * SQUARE + 4 * X, abs=1e-4)


@pytest.mark.parametrize(
    ("joints", "inverses", "message"),
    [
        ([0, 1], [np.eye(4)] * 2, "uses joint 2"),
        ([0, 1, 0], [np.eye(4)], "3 joints but 1"),
        ([7], [np.eye(4)], "node 7"),
    ],
)
def test_a_skin_that_does_not_fit_its_mesh_is_refused(joints, inverses, message):
    draft = Draft(nodes=[{}, {}])
    draft.put("skins", joints=joints, inverseBindMatrices=draft.rows(inverses))
    draft.node(mesh=draft.mesh(**RIGID | {"JOINTS_0": np.full((4, 4), 2, "u1")}), skin=0)
    with pytest.raises(streamer.InvalidInputError, match=message):
        load(draft)


@pytest.mark.parametrize(
    ("interpolation", "times", "xs", "expected"),
    [
        ("LINEAR", [0.5, 0.6, 2], [1, 2, 9], {0: 1, 0.55: 1.5, 1.3: 5.5, 2: 9}),
        ("LINEAR", [0, 0.025, 0.05, 1], [0, 4, 0, 1], {0.025: 4, 0.05: 0}),
        ("LINEAR", [0, 1, 1, 2], [0, 1, 5, 6], {0.5: 0.5, 1: 5, 1.5: 5.5}),
        ("LINEAR", [0.7], [3], {0: 3, 0.7: 3}),
        ("STEP", [0, 0.1, 1], [1, 2, 1], {0.09: 1, 0.1: 2, 0.99: 2, 1: 1}),
        ("STEP", [0, 5 / 24, 0.51, 1], [0, 1, 2, 3], {0.2: 0, 5 / 24 + 1e-4: 1, 0.5: 1, 0.51: 2, 1: 3}),
        ("CUBICSPLINE", [0, 2], [7, 0, 0, 12, 8, 7], {0.5: 0.125, 1: 1, 1.5: 3.375, 2: 8}),  # The cube of the time.
    ],
)
def test_a_node_is_where_its_keys_put_it(actor_of, interpolation, times, xs, expected):
    actor = actor_of(moving("translation", times, np.outer(xs, X).astype("f4"), interpolation))
    assert {at: posed(actor, at)[0, 0] for at in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("axis", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, -2, 3)])
def test_a_rotation_takes_the_short_way_at_an_even_speed(actor_of, axis):
    actor = actor_of(moving("rotation", [0, 2], [turn(axis, 0), np.negative(turn(axis, np.pi * 0.8))]))
    for seconds in 0.3, 1.25, 1.51:
        expected = SQUARE @ matrix(0, axis, seconds * np.pi * 0.4, [1, 1, 1])[:3, :3].T
        assert posed(actor, seconds) == pytest.approx(expected, abs=2e-3)


def test_what_an_animation_does_not_name_keeps_its_own_value(actor_of):
    above = matrix((1, 2, 3), (1, 1, 0), np.pi, [-2, 1, 3])
    draft = moving("translation", [0, 1], [(0, 0, 0), (1, 0, 0)], scale=[2, 2, 2])
    draft.node(children=[0], matrix=above.T.ravel().tolist())
    draft.animate(0, "scale", [0], [(5, 5, 5)], name="other")
    assert posed(actor_of(draft), 1) == pytest.approx((2 * SQUARE + X) @ above[:3, :3].T + (1, 2, 3), abs=1e-4)


def test_a_loop_lasts_as_long_as_its_keys(actor_of):
    actor = actor_of(moving("translation", [0, 1, 2], [(0, 0, 0), (3, 0, 0), (0, 0, 0)]))
    assert (actor.get_duration("act"), actor.get_frame_rate("act")) == (2, 30)
    assert posed(actor, 1.99)[0, 0] == pytest.approx(0.03, abs=1e-3)


def test_morph_targets_have_weights_for_each_node_and_can_be_animated(actor_of):
    draft = Draft()
    mesh = draft.mesh(
        targets=[{"POSITION": [(0, 0, 0), (1, 0, 0), (0, 0, 0), (0, 0, 0)]}, {"POSITION": [(0, 0, 2)] * 4}]
    )
    draft.tree["meshes"][mesh] |= {"weights": [1, 0], "extras": {"targetNames": ["Key.001", "morph"]}}
    draft.node(mesh=mesh)
    draft.animate(draft.node(mesh=mesh, weights=[0, 0.5]), "weights", [0, 1], [0, 0, 4, 1])
    wide, near = np.outer(np.equal(ORDER, 1), X), np.array([0, 0, 2])
    actor = actor_of(draft)
    assert drawn_corners(actor) == pytest.approx(np.vstack([SQUARE + wide, SQUARE + near / 2]), abs=1e-5)
    assert posed(actor, 0.25) == pytest.approx(np.vstack([SQUARE + wide, SQUARE + wide + near / 4]), abs=1e-5)
    actor.find("**/+Character").node().find_slider("Key.001").apply_freeze_scalar(3)
    assert drawn_corners(actor)[:6] == pytest.approx(SQUARE + 3 * wide, abs=1e-5)


def test_one_name_moves_every_mesh_that_has_the_target(actor_of):
    draft = Draft()
    for _ in range(2):
        draft.node(mesh=draft.mesh(targets=[{"POSITION": QUAD}]))
        draft.tree["meshes"][-1]["extras"] = {"targetNames": ["smile"]}
    (actor := actor_of(draft)).find("**/+Character").node().find_slider("smile").apply_freeze_scalar(1)
    assert drawn_corners(actor) == pytest.approx(np.vstack([2 * SQUARE] * 2), abs=1e-5)


def test_morphs_are_not_left_to_a_shader_that_skins():
    draft, flag = Draft(), core.ShaderAttrib.F_hardware_skinning
    draft.node(mesh=draft.mesh(targets=[{"POSITION": QUAD}]))
    above = core.RenderState.make(core.ShaderAttrib.make().set_flag(flag, True))
    own = load(draft, pbr=True).find("**/+GeomNode").node().get_geom_state(0)
    assert not above.compose(own).get_attrib(core.ShaderAttrib).get_flag(flag)


def test_a_morph_comes_before_the_skin_and_turns_flat_normals():
    draft = Draft(skins=[{"joints": [1]}])
    tilt = [{"POSITION": QUAD[:, 1:2] * np.array([0, -1, -1], "f4")}]
    draft.node(mesh=draft.mesh(NORMAL=None, targets=tilt, **RIGID), skin=0, weights=[1])
    draft.node(rotation=turn((0, 0, 1), np.pi / 2))
    model = load(draft)
    assert drawn_corners(model) == pytest.approx(SQUARE[:, [2, 0, 1]] * (1, 1, -1), abs=1e-5)
    assert drawn_corners(model, "normal") == pytest.approx(np.tile(-X, (6, 1)), abs=1e-5)


@pytest.mark.parametrize(
    ("path", "times", "values", "interpolation", "message"),
    [
        ("translation", [1, 0], [X, X], "LINEAR", "out of order"),
        ("translation", [0, 1], [X], "LINEAR", "need 6 numbers"),
        ("translation", [0, 1e9], [X, X], "LINEAR", "longer than"),
        ("translation", [0], [X * np.nan], "LINEAR", "NaN"),
        ("translation", [0], [X], "CATMULLROMSPLINE", "CATMULLROMSPLINE"),
        ("weights", [0], [1], "LINEAR", "need 0 numbers"),
        ("pointer", [0], [1], "LINEAR", "pointer"),
    ],
)
def test_a_channel_at_fault_is_named_and_the_rest_plays(actor_of, caplog, path, times, values, interpolation, message):
    draft = moving(path, times, values, interpolation)
    draft.animate(0, "scale", [0, 1], [(1, 1, 1), (2, 2, 2)])
    assert posed(actor_of(draft), 1) == pytest.approx(2 * SQUARE, abs=1e-5) and message in caplog.text


def test_a_mesh_with_very_many_blends_is_whole():
    random, draft, count = np.random.default_rng(0), Draft(skins=[{"joints": [0, 1, 2, 3]}]), 15_000
    shifts, points, weights = np.eye(4, 3), random.random((count, 3)), random.dirichlet(np.ones(4), count)
    for shift in shifts:
        draft.node(translation=list(shift))
    lift = np.outer(np.arange(count) > 13_000, (0, 1, 0)).astype("f4")
    skinned = {"JOINTS_0": np.tile(np.arange(4, dtype="u1"), (count, 1)), "WEIGHTS_0": weights}
    draft.node(mesh=draft.mesh(None, POSITION=points, targets=[{"POSITION": lift}], **skinned), skin=0, weights=[1])
    assert np.abs(drawn_corners(load(draft)) - (points + lift + weights @ shifts)).max() < 1 / 256


def test_a_skinned_model_has_the_bounds_of_its_pose():
    draft = Draft(skins=[{"joints": [1]}])
    draft.node(mesh=draft.mesh(**RIGID), skin=0)
    draft.node(translation=[0, 100, 0])
    assert load(draft).get_bounds().contains(core.LPoint3(-0.5, 0, 100.5))
