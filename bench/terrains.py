"""One large terrain seen to its edge, beside Panda3D's own GeoMipTerrain and ShaderTerrainMesh.

Each peer reads the format that it loads fastest, and is set for triangles about as wide as ours: 9 to 18 pixels.
GeoMipTerrain loses levels evenly with distance, so it is set for about as many triangles in all.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import streamer
from bench import game, screen
from bench.measuring import Row, duration, family_bytes, terrain

SIDE, SPACING_M, DETAIL = 8192, 30, 128
SAMPLES_PER_S, ALTITUDE_M, TOP_M = 50, 2200, 2048
FRAMES, DRAWN_FRAMES = 240, 12
START = 0.3 * SIDE * SPACING_M, 0.5 * SIDE * SPACING_M

_VERTEX = """#version 150
uniform mat4 p3d_ModelViewProjectionMatrix;
uniform struct { sampler2D data_texture, heightfield; int view_index, terrain_size, chunk_size; } ShaderTerrainMesh;
in vec4 p3d_Vertex;
out float shade;

void main() {
    vec4 chunk = texelFetch(ShaderTerrainMesh.data_texture, ivec2(gl_InstanceID, ShaderTerrainMesh.view_index), 0);
    vec2 square = p3d_Vertex.xy * ShaderTerrainMesh.chunk_size;
    vec2 at = (chunk.xy + (square - chunk.w * mod(square, 2)) * chunk.z) / ShaderTerrainMesh.terrain_size;
    float height = texture(ShaderTerrainMesh.heightfield, at).r;
    shade = 0.6 + 30 * (height - textureOffset(ShaderTerrainMesh.heightfield, at, ivec2(1, 1)).r);
    gl_Position = p3d_ModelViewProjectionMatrix * vec4(at, height, 1);
}
"""
_FRAGMENT = "#version 150\nin float shade;\nout vec4 pixel;\nvoid main() { pixel = vec4(0, shade, 0, 1); }"

Step = Callable[[float, float], object]


def run(scratch: Path) -> Iterator[Row]:
    heights = terrain(SIDE + 1).clip(0, TOP_M - 1)
    channel = streamer.Raster("height", "i2", samples=8, border=2, chunk_blocks=4)
    with streamer.create(scratch / "world", [channel], block_size=8 * SPACING_M) as editor:
        editor.write_samples("height", 0, 0, heights[:-1, :-1])
    streamer.build(scratch / "world", scratch / "world.pak")
    words = heights.astype(np.uint16) * (2**16 // TOP_M)
    words[:-1, :-1].tofile(scratch / "even.raw")
    words.tofile(scratch / "odd.raw")
    names = ["ours", "GeoMipTerrain", "ShaderTerrainMesh"]
    found = {name: screen.in_child(fly, scratch, name, FRAMES) for name in names}
    drawn = {name: screen.in_child(fly, scratch, name, DRAWN_FRAMES, is_drawn=True) for name in names}
    measures = [
        ("time to the first picture", found, "first_s", duration),
        ("time to full detail", found, "ready_s", duration),
        ("memory added, with child processes", found, "bytes", lambda each: f"{each / 1e6:.0f} MB"),
        ("median frame, null driver", found, "median_s", duration),
        ("99th-percentile frame, null driver", found, "p99_s", duration),
        ("median frame, drawn in software", drawn, "median_s", duration),
    ]
    for measure, results, key, shown in measures:
        for peer in names[1:]:
            ours, theirs = results["ours"][key], results[peer][key]
            name = f"{SIDE}² terrain, {screen.SIZE}: {measure}"
            yield Row(name, shown(ours), f"{peer}: {shown(theirs)}", ours / theirs)


def fly(folder: str, name: str, frames: int) -> dict[str, float]:
    base = screen.opened(SIDE * SPACING_M)
    base.camera.set_pos_hpr((*START, ALTITUDE_M), (-90, -10, 0))
    before, begun, found = family_bytes(), time.perf_counter(), {}
    loading = {"ours": _ours, "GeoMipTerrain": _geomip, "ShaderTerrainMesh": _shader_mesh}[name](base, Path(folder))
    for step in loading:  # noqa: B007
        base.graphics_engine.render_frame()
        found["ready_s"] = time.perf_counter() - begun
        found.setdefault("first_s", found["ready_s"])
    times = []
    for frame in screen.paced(range(frames)):
        x, z = START[0] + frame * game.FRAME_S * SAMPLES_PER_S * SPACING_M, START[1]
        base.camera.set_pos(x, z, ALTITUDE_M)
        begun = time.perf_counter()
        step(x, z)
        base.graphics_engine.render_frame()
        times.append(time.perf_counter() - begun)
    if frames == DRAWN_FRAMES:
        picture = np.frombuffer(base.win.get_screenshot().get_ram_image_as("RGB"), "u1").reshape(-1, 3)
        assert 0.4 < (picture != picture[-1]).any(axis=1).mean() < 0.9, f"{name} shows no landscape"
    times_s = {"median_s": statistics.median(times), "p99_s": float(np.percentile(times, 99))}
    return found | times_s | {"bytes": family_bytes() - before}


def _ours(base: Any, folder: Path) -> Iterator[Step]:
    """It yields when all ground is covered, and again when it is at full detail."""
    from streamer.engines import panda3d

    shaders, stage, above_m = panda3d.Shaders(base.win), panda3d.Stage(base.render), ALTITUDE_M - 500
    shaders.follow(DETAIL * SPACING_M, above_m)
    world = streamer.open(folder / "world.pak", chunk_decoders={"height": panda3d.terrain_decoder(shaders=shaders)})
    view = world.add_window(streamer.Circle(*START, SIDE * SPACING_M), detail=DETAIL * SPACING_M)

    def step(x: float, z: float) -> None:
        view.move_to(x, z, height=above_m)
        for event in world.poll():
            stage.handle(event)

    while not view.covered:
        step(*START)
        time.sleep(0.001)
    yield step
    for event in world.poll_until_settled():
        stage.handle(event)
    yield step


def _heightfield(file: Path, side: int) -> Any:
    from panda3d import core

    texture = core.Texture("heights")
    texture.setup_2d_texture(side, side, core.Texture.T_unsigned_short, core.Texture.F_r16)
    with file.open("rb") as stream:
        stream.readinto(memoryview(texture.modify_ram_image()).cast("B"))
    return texture


def _geomip(base: Any, folder: Path) -> Iterator[Step]:
    from panda3d import core

    ground = core.GeoMipTerrain("ground")
    _heightfield(folder / "odd.raw", SIDE + 1).store(image := core.PNMImage())
    assert ground.set_heightfield(image)
    del image
    ground.set_block_size(128)
    ground.set_near_far(DETAIL, 12 * DETAIL)
    ground.set_focal_point(base.camera)
    ground.set_border_stitching(True)
    (scaled := base.render.attach_new_node("scaled")).set_scale(SPACING_M, SPACING_M, TOP_M)
    ground.get_root().reparent_to(scaled)
    ground.generate()
    yield lambda x, z: ground.update()


def _shader_mesh(base: Any, folder: Path) -> Iterator[Step]:
    from panda3d import core

    core.load_prc_file_data("bench", "stm-max-chunk-count 4096")
    ground = core.ShaderTerrainMesh()
    ground.heightfield = _heightfield(folder / "even.raw", SIDE)
    ground.chunk_size, ground.target_triangle_width = 32, 18
    assert ground.generate()
    path = base.render.attach_new_node(ground)
    path.set_scale(SIDE * SPACING_M, SIDE * SPACING_M, TOP_M)
    path.set_shader(core.Shader.make(core.Shader.SL_GLSL, _VERTEX, _FRAGMENT))
    yield lambda x, z: None
