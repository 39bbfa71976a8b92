"""Real Bullet over streamed ground, near zero and 1,000 km out."""

import logging
import math
import threading

import numpy as np
import pytest
from panda3d import bullet, core

import streamer
from streamer.engines import panda3d
from streamer.engines.panda3d import models
from streamer.formats.gltf import baking
from tests.engines.gltf_models import RED, Draft, box, glb
from tests.engines.studio import BACKGROUND, is_colour
from tests.worlds import node, scene_of, write_files

FAR_M, STEP_S = 1_000_448, 1 / 60


def hills(region):
    """They repeat every 64 m, so the ground at `FAR_M` is the ground at zero."""
    z, x = np.ogrid[region.sz : region.sz + region.depth, region.sx : region.sx + region.width]
    return np.sin(x % 64 * np.pi / 16) + 0.5 * np.cos(z % 64 * np.pi / 8)


def flat(region):
    return np.zeros((region.depth, region.width))


class Playground:
    def __init__(self, play, folder, *nodes, ground=hills, floating=True, root=None, files=(), fill=0, **settings):
        channels = [streamer.Raster("height", "f4", fill=fill), streamer.Scene("things", "things.json")]
        streamer.create(folder / "world", channels).close()
        assets = {"box.glb": glb(*box(colour=RED)), **dict(files)}
        write_files(folder / "world", {"things.json": scene_of(*nodes), **assets})
        self.game = play(
            folder / "world",
            save=folder / "save",
            generators={"height": ground} if ground else {},
            chunk_decoders={"height": panda3d.terrain_decoder(lambda x, y, z, slope: np.dstack([slope, y, 0 * y]))},
            asset_decoders={".glb": lambda file: models.finish(baking.bake(file, pbr=False))},  # With no child process.
        )
        self.world, self.root, self.physics = self.game.world, root or core.NodePath("root"), bullet.BulletWorld()
        self.physics.set_gravity((0, 0, -10))
        self.stage = panda3d.Stage(self.root, floating_origin=floating)
        self.colliders = panda3d.Colliders(self.stage, self.world, self.physics, **settings)

    def ball(self, x, y, z, **options):
        body = bullet.BulletRigidBodyNode("ball")
        body.mass = 1
        body.add_shape(bullet.BulletSphereShape(0.5))
        return self.add(body, x, y, z, **options)

    def add(self, body, x, y, z, **options):
        (path := self.root.attach_new_node(body)).set_pos(self.stage.from_world(x, y, z))
        self.physics.attach(body)
        self.colliders.follow(path, **options)
        return path

    def step(self, frames=1, *, waits=True):
        for _ in range(frames):
            for event in self.game.settle() if waits else self.game.poll():
                self.stage.handle(event)
                self.colliders.handle(event)
            self.colliders.update()
            self.physics.do_physics(STEP_S, 1, STEP_S)

    def clearance(self, path):
        x, y, z = self.stage.to_world(path)
        return y - self.world.sample("height", x, z)

    def top_at(self, x, z):
        hit = self.physics.ray_test_closest(self.stage.from_world(x, 99, z), self.stage.from_world(x, -99, z))
        return hit.get_hit_pos().z if hit.has_hit() else None

    def solids(self):
        return {body.name for body in self.physics.rigid_bodies} - {"ball", "height"}


def test_the_ground_collides_where_sample_says_and_holes_are_open(play, tmp_path):
    field = Playground(play, tmp_path, ground=None, fill=-2)
    heights = np.random.default_rng(1).uniform(0, 3, (12, 12))
    heights[3, 3] = np.nan
    field.world.changes.write_samples("height", -12, -6, heights)
    field.ball(0, 200, 0)
    field.step(2)
    for x, z in [*np.random.default_rng(2).uniform(-9, 8, (200, 2)), (-9.1, -3.2)]:
        truth = field.world.sample("height", x, z)
        assert field.top_at(x, z) == (None if math.isnan(truth) else pytest.approx(truth, abs=1e-4))
    assert field.top_at(-9.1, -3.2) is None and field.top_at(7, 7) == pytest.approx(-2, abs=1e-4)


def test_a_ball_rolls_across_chunks_with_no_help_and_leaves_no_colliders_behind(play, tmp_path):
    field = Playground(play, tmp_path)
    ball = field.ball(-40, 3, -40, keep_above=False)
    while field.stage.to_world(ball)[0] < 70:
        ball.node().linear_velocity = (14, 11, ball.node().linear_velocity.z)
        field.step()
        assert not field.clearance(ball) < 0.3 and len(field.physics.rigid_bodies) <= 10
    assert 0.3 < field.clearance(ball) < 9
    removed = field.ball(900, 3, 0)
    field.step()
    field.physics.remove(removed.node())
    removed.remove_node()
    field.step()
    assert not field.world.windows_at(900, 0) and field.top_at(900, 0) is None
    field.colliders.close()
    field.step()
    assert list(field.physics.rigid_bodies) == [ball.node()] and list(field.root.children) == [ball]


@pytest.mark.parametrize("height", [-4, 0.3, 6])
def test_a_sleeping_ball_follows_the_ground_when_it_is_dug_or_raised(play, tmp_path, height):
    field = Playground(play, tmp_path, ground=flat)
    ball = field.ball(0.2, 0.6, 0.1)
    field.step(200)
    assert not ball.node().is_active()
    field.world.changes.write_samples("height", -6, -6, np.full((12, 12), height))
    for _ in range(90):
        field.step()
        assert field.clearance(ball) > 0
    assert ball.get_z() == pytest.approx(height + 0.5, abs=0.03)


@pytest.mark.parametrize("height", [0.2, 0.5, 0.9, 1.5])
def test_a_capsule_is_never_left_stuck_in_ground_that_rose_around_it(play, tmp_path, height):
    field, body = Playground(play, tmp_path, ground=flat), bullet.BulletRigidBodyNode("ball")
    body.add_shape(bullet.BulletCapsuleShape(0.4, 1, bullet.Z_up))
    body.mass, body.angular_factor = 80, (0, 0, 0)
    walker = field.add(body, 0, 0.9, 0)
    field.step(2)
    field.world.changes.write_samples("height", -6, -6, np.full((12, 12), height))
    field.step(60)
    assert tuple(walker.get_pos()) == pytest.approx((0, 0, height + 0.9), abs=0.1)


@pytest.mark.parametrize(
    ("shape", "scale", "rests_at"),
    [
        (bullet.BulletCapsuleShape(0.4, 1, bullet.X_up), 1, 0.4),
        (bullet.BulletBoxShape((2, 1, 0.25)), 1, 0.25),
        (bullet.BulletSphereShape(1), 0.3, 0.3),
        (bullet.BulletConeShape(1, 1, bullet.Z_up), 1, 0.5),
    ],
)
def test_bodies_of_other_shapes_come_up_and_lie_still(play, tmp_path, shape, scale, rests_at):
    field, body = Playground(play, tmp_path, ground=flat), bullet.BulletRigidBodyNode("ball")
    body.add_shape(shape)
    body.mass, body.angular_factor = 1, (0, 0, 0)
    body.set_transform(core.TransformState.make_scale(scale))
    path = field.add(body, 0.3, -5, 0.1)
    field.step(60)
    assert path.get_z() == pytest.approx(rests_at, abs=0.06) and body.linear_velocity.length() < 0.1


def test_a_fast_ball_still_bounces(play, tmp_path):
    field = Playground(play, tmp_path, ground=flat)
    ball = field.ball(0.3, 2, 0.1)
    field.step()
    for body in field.physics.rigid_bodies:
        body.restitution = 0.9
    ball.node().linear_velocity = (0, 0, -60)
    field.step(5)
    assert ball.node().linear_velocity.z > 40


@pytest.mark.parametrize("is_character", [False, True])
def test_a_teleported_body_waits_for_its_ground_and_lands_on_top(play, tmp_path, is_character):
    gate = threading.Event()

    def plateau(region):
        assert region.sx < 500 or gate.wait(30)
        return flat(region) + 50 * (region.sx > 500)

    field = Playground(play, tmp_path, ground=plateau)
    walker = bullet.BulletCharacterControllerNode(bullet.BulletCapsuleShape(0.3, 0.4), 0.3, "ball")
    body = field.add(walker, 0, 1, 0) if is_character else field.ball(0, 1, 0)
    field.step(5)
    body.set_pos(field.stage.from_world(FAR_M, 1, 0))
    assert field.stage.recenter(body)
    field.colliders.update()
    field.step(30, waits=False)
    assert field.colliders.is_held(body) and field.stage.to_world(body) == pytest.approx((FAR_M, 1, 0), abs=1e-5)
    gate.set()
    field.step(60)
    assert not field.colliders.is_held(body)
    assert body.get_z() == pytest.approx(50.5, abs=0.04)


def test_a_ball_too_fast_for_bullet_does_not_end_under_the_ground(play, tmp_path):
    field = Playground(play, tmp_path, ground=flat)
    ball = field.ball(0.3, 2, 0.1)
    ball.node().linear_velocity = (0, 0, -400)
    field.step(60)
    assert ball.get_z() == pytest.approx(0.5, abs=0.03)


def test_coarse_ground_neither_lifts_nor_carries_a_ball(play, tmp_path):
    gate = threading.Event()

    def gorge(region, step=1):
        assert step > 1 or region.sx < 500 or gate.wait(30)
        return flat(region) + 20 * (abs(region.sx + np.arange(region.width) * step - 1005) > 2)

    field = Playground(play, tmp_path, ground=gorge)
    field.game.watch(0, 1000, 1500, detail=0.1, channels=["height"])
    field.step()
    assert field.world.sample("height", 1005, 3) == 20
    ball = field.ball(1005, 1, 3)
    field.step(5, waits=False)
    gate.set()
    field.step(40)
    assert ball.get_z() == pytest.approx(0.5, abs=0.03)


def test_a_ball_waits_over_ground_that_failed(play, tmp_path):
    field = Playground(play, tmp_path, ground=lambda region: 1 / 0)
    ball = field.ball(5, 2, 5)
    field.step(10)
    assert field.colliders.is_held(ball) and ball.get_z() == 2 and field.game.failures


def test_nodes_are_solid_near_a_body_and_follow_their_changes(play, tmp_path, caplog):
    ramp = Draft()
    ramp.node(mesh=ramp.mesh(POSITION=[(-1, 0, -1), (1, 0, -1), (1, 2, 1), (-1, 2, 1)]))
    nodes = [
        node("table", 0, 0, "box.glb", Scale=[-3, 2, 1], Rotation=[0, 90, 0]),
        *(node(kind, x, 0, "ramp.glb", collider=kind) for kind, x in (("hull", 3), ("box", 6))),
        node("odd", -3, 0, "ramp.glb", Collider=[7]),
        node("ghost", 0, 4, "box.glb", Collider=False),
        node("lost", 0, 5, "absent.glb"),
        node("pier", 0, 105, "box.glb", Scale=[1, 1, 200], Bounds=[1, 1, 200]),
        node("distant", 90, 0, "box.glb"),
    ]
    field = Playground(play, tmp_path, *nodes, ground=flat, files={"ramp.glb": ramp.glb()})
    field.game.watch(0, 0, 100)
    ball = field.ball(0, 3, -1.2)
    with caplog.at_level(logging.WARNING, "streamer"):
        field.step(190)
    assert field.solids() == {"table", "hull", "box", "odd", "pier"} and 'node "odd": Collider' in caplog.text
    assert ball.get_z() == pytest.approx(2.5, abs=0.03)
    tops = [field.top_at(*at) for at in ((0, 1.4), (0.6, 0), (3, 0.5), (6, 0.5), (-3, 0.5), (0, 4), (0, 7))]
    assert tops == pytest.approx([2, 0, 1.5, 2, 1.5, 0, 1], abs=0.03)
    field.world.changes.move_node(streamer.NodeKey("things", "table"), (90, 0, 3))
    field.step(60)
    assert ball.get_z() == pytest.approx(0.5, abs=0.03)
    ball.set_pos(90, -3, 1)
    field.step(2)
    assert {"table", "distant"} <= field.solids() <= {"table", "distant", "pier"}


def trajectory(play, folder, start, floating):
    field, places = Playground(play, folder, floating=floating), []
    if floating:
        field.stage.move_origin(start, start)
    ball = field.ball(start + 500, 2, start + 3)
    ball.node().linear_velocity = (9, 1, 0)
    for _ in range(150):
        if floating:
            field.stage.recenter(ball)
        field.step()
        places.append(np.subtract(field.stage.to_world(ball), (start, 0, start)))
    assert field.stage.origin == ((start + 512, start) if floating else (0, 0))
    return np.array(places)


def test_a_ball_rolls_1000_km_out_as_it_does_at_zero(play, tmp_path):
    home, near, far, unhelped = (
        trajectory(play, tmp_path / str(number), *each)
        for number, each in enumerate([(0, False), (0, True), (FAR_M, True), (FAR_M, False)])
    )
    assert np.array_equal(far, near)
    assert np.abs(far - home).max() < 0.01 and np.abs(unhelped - home).max() > 0.2


def pictures(play, studio, folder, start, floating):
    crate = node("crate", start + 1.03, start + 3.01, "box.glb", node("lid", start - 0.52, start + 4.04, "box.glb"))
    field = Playground(play, folder, crate, floating=floating, root=studio.root.attach_new_node("scene"))
    view = field.game.watch(start, start, 40)
    studio.camera.node().set_lens(lens := core.PerspectiveLens())
    lens.set_near_far(0.1, 30)
    studio.camera.reparent_to(field.root)
    field.step()  # It loads while the origin is still far away.
    taken = []
    for step in range(4):
        if floating:
            field.stage.move_origin(start + 600 * (step % 2), start)
        studio.camera.set_pos_hpr(field.stage.from_world(start + 0.013 * step, 4, start - 3), (0, -30, 0))
        studio.engine.render_frame()
        taken.append(np.frombuffer(studio.buffer.get_screenshot().get_ram_image_as("RGB"), "u1").reshape(-1, 3))
        for x in (start + 200, start):  # The chunks come back from the cache.
            view.move_to(x, start)
            field.step()
    studio.camera.reparent_to(studio.root)
    field.stage.clear()
    assert not field.root.get_num_children()
    return np.array(taken, int)


def test_the_picture_1000_km_out_is_the_picture_at_zero(play, studio, tmp_path):
    home, far, unhelped = (
        pictures(play, studio, tmp_path / str(number), *each)
        for number, each in enumerate([(0, False), (FAR_M, True), (FAR_M, False)])
    )
    assert is_colour(home, RED).mean() > 0.01 and is_colour(home, BACKGROUND).mean() < 0.2
    wrong, wrong_unhelped = ((np.abs(each - home).max(axis=-1) > 4).mean() for each in (far, unhelped))
    assert wrong < 0.001 and wrong_unhelped > 0.02


def test_mistakes_are_named(play, tmp_path):
    field = Playground(play, tmp_path, floating=False)
    for call, message in [
        (lambda: field.stage.move_origin(0, 0), "floating_origin=True"),
        (lambda: panda3d.Stage(field.root, floating_origin=True).move_origin(math.nan, 0), "x must be"),
        (lambda: field.colliders.follow(field.root), "rigid body"),
        (lambda: field.ball(0, 0, 0, radius=1e6), "radius"),
        (lambda: panda3d.Colliders(field.stage, field.world, None), "BulletWorld"),
        (lambda: panda3d.Colliders(field.stage, field.world, field.physics, channel="things"), "things"),
        (lambda: panda3d.Colliders(field.stage, field.world, field.physics, nodes="cone"), "cone"),
    ]:
        with pytest.raises(streamer.InvalidInputError, match=message):
            call()
