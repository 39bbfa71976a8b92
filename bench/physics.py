"""Long rays over levels of detail, and what colliders cost a frame beside Bullet's own step."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from panda3d import bullet, core

import streamer
from bench.game import FRAME_S
from bench.measuring import Row, duration
from scenes import woodcutter
from streamer.engines import panda3d

RAYS, FRAMES, REACH_M, SPEED = 200, 1000, 50_000, 15


def run(scratch: Path) -> Iterator[Row]:
    streamer.create(scratch, woodcutter.CHANNELS[:1]).close()
    with streamer.open(scratch, generators={"height": woodcutter.ground}) as world:
        with world.add_window(streamer.Circle(0, 0, REACH_M), detail=128):
            list(world.poll_until_settled())
            seconds = _rays(world)
        yield Row("A 50 km ray over levels, median, ms", duration(seconds), "", seconds * 1000)
        ours, bullets = np.percentile(_roll(world), 99, axis=0)
        yield Row("Colliders, 99th-percentile frame, ms", duration(ours), f"Bullet: {duration(bullets)}", ours * 1000)


def _rays(world: streamer.World) -> float:
    eye, times = (0, world.sample("height", 0, 0) + 1000, 0), []
    for turn in np.linspace(0, math.tau, RAYS):
        begun = time.perf_counter()
        world.raycast("height", eye, (math.cos(turn), -0.01, math.sin(turn)), REACH_M)
        times.append(time.perf_counter() - begun)
    return float(np.median(times))


def _roll(world: streamer.World) -> list[tuple[float, float]]:
    root, physics, body, times = core.NodePath("root"), bullet.BulletWorld(), bullet.BulletRigidBodyNode("ball"), []
    physics.set_gravity((0, 0, -9.81))
    body.add_shape(bullet.BulletSphereShape(0.5))
    body.mass = 1
    physics.attach(body)
    colliders = panda3d.Colliders(panda3d.Stage(root), world, physics)
    colliders.follow(root.attach_new_node(body))
    for _ in range(FRAMES):
        for event in world.poll_until_settled():
            colliders.handle(event)
        body.linear_velocity = (SPEED, 0, body.linear_velocity.z)
        begun = time.perf_counter()
        colliders.update()
        updated = time.perf_counter()
        physics.do_physics(FRAME_S)
        times.append((updated - begun, time.perf_counter() - updated))
    return times
