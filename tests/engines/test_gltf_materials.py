"""Materials, textures and lights, against what the glTF 2.0 specification and its extensions say."""

import io
import struct
import zlib

import numpy as np
import pytest
from panda3d import core
from PIL import Image

import streamer
from streamer.engines import panda3d
from tests.engines.gltf_models import BLUE, GREEN, RED, Draft, coloured, png, textured
from tests.engines.studio import BACKGROUND, colour_at, load
from tests.worlds import node, scene_of, write_files

WHITE, GLOSSY = (255, 255, 255), "KHR_materials_pbrSpecularGlossiness"
QUARTERS = png([RED, GREEN], [BLUE, WHITE])


def made_of(material, **attributes):
    """`material` is given the draft, to put textures in."""
    draft = Draft(samplers=[{"magFilter": 9728, "minFilter": 9728}])
    draft.node(mesh=draft.mesh(material=material(draft), **attributes))
    return draft


def raw_png(bits, colour_type, samples, *chunks, side=1):
    """One pixel, in layouts that Pillow does not write."""
    header = struct.pack(">IIBBBBB", side, side, bits, colour_type, 0, 0, 0)
    body = zlib.compress(b"\0" + struct.pack(f">{len(samples)}{'H' if bits == 16 else 'B'}", *samples))
    parts = [b"IHDR" + header, *chunks, b"IDAT" + body, b"IEND"]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("image", "rgba"),
    [
        (raw_png(16, 0, [0x8000]), [128, 128, 128, 255]),
        (raw_png(16, 0, [0x8000], b"tRNS\x80\0"), [128, 128, 128, 0]),
        (raw_png(16, 4, [0x4000, 0xC000]), [64, 64, 64, 192]),
        (raw_png(16, 2, [0x1000, 0x2000, 0x3000]), [16, 32, 48, 255]),
        (raw_png(16, 6, [0x1000, 0x2000, 0x3000, 0x4000]), [16, 32, 48, 64]),
        (raw_png(8, 0, [9]), [9, 9, 9, 255]),
        (raw_png(8, 3, [0], b"PLTE\1\2\3", b"tRNS\4"), [1, 2, 3, 4]),
        (raw_png(1, 0, [0x80]), [255, 255, 255, 255]),
    ],
    ids=range(8),
)
def test_every_kind_of_png_keeps_its_levels_alone_and_in_a_model(image, rgba):
    (inside,) = load(made_of(lambda draft: textured(draft.texture(image)))).find_all_textures()
    for texture in inside, panda3d.asset_decoders()[".png"](streamer.AssetFile("a.png", image, None)):
        assert list(bytes(texture.get_ram_image_as("RGBA"))) == rgba and texture.get_num_ram_mipmap_images() == 1


@pytest.mark.parametrize("side", [12_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_vast_image_is_refused_before_it_is_decoded(side):
    with pytest.raises(streamer.LimitError, match="pixels"):
        panda3d.asset_decoders()[".png"](streamer.AssetFile("a.png", raw_png(8, 0, [0], side=side), None))


@pytest.mark.parametrize(
    ("transform", "top_left", "bottom_left"),
    [
        ({}, RED, BLUE),
        ({"offset": [0.5, 0]}, GREEN, WHITE),
        ({"offset": [0, 0.5], "scale": [1, 0.5]}, BLUE, BLUE),
        ({"offset": [0, 1], "rotation": np.pi / 2}, BLUE, WHITE),
        ({"texCoord": 1}, GREEN, GREEN),
    ],
)
def test_a_texture_is_moved_by_its_transform(studio, transform, top_left, bottom_left):
    moved = {"extensions": {"KHR_texture_transform": transform}}
    draft = made_of(lambda draft: textured(draft.texture(QUARTERS, sampler=0) | moved), TEXCOORD_1=[(0.75, 0.25)] * 4)
    picture = studio.from_the_front(draft)
    assert [colour_at(picture, 0.25, y) for y in (0.75, 0.25)] == [top_left, bottom_left]


def test_one_image_can_be_sampled_in_two_ways():
    draft = Draft(samplers=[{"wrapS": 33071, "wrapT": 33648, "minFilter": 9987}])
    plain, clamped = draft.texture(QUARTERS), {"index": draft.put("textures", source=0, sampler=0)}
    for each in plain, clamped, plain:
        draft.node(mesh=draft.mesh(material=textured(each)))
    state, textures = core.SamplerState, load(draft).find_all_textures()
    assert len(textures) == 2 and {(each.wrap_u, each.wrap_v, each.minfilter) for each in textures} == {
        (state.WM_repeat, state.WM_repeat, state.FT_default),
        (state.WM_clamp, state.WM_mirror, state.FT_linear_mipmap_linear),
    }


def test_a_webp_texture_is_drawn_and_one_with_no_image_is_named(studio, caplog):
    Image.new("RGB", (2, 2), BLUE).save(file := io.BytesIO(), "WEBP", lossless=True)
    draft = made_of(lambda draft: textured(draft.texture(file.getvalue())))
    draft.tree["textures"] = [{"extensions": {"EXT_texture_webp": {"source": 0}}}]
    assert colour_at(studio.from_the_front(draft), 0.5, 0.5) == BLUE and not caplog.records
    draft.tree["textures"] = [{"extensions": {"KHR_texture_basisu": {"source": 0}}}]
    assert colour_at(studio.from_the_front(draft), 0.5, 0.5) == WHITE and "texture 0 has no" in caplog.text


@pytest.mark.parametrize(
    ("material", "colour"),
    [
        (coloured(GREEN, 0.1), GREEN),
        (coloured(GREEN, 0.4, alphaMode="MASK"), BACKGROUND),
        (coloured(GREEN, 0.4, alphaMode="MASK", alphaCutoff=0.3), GREEN),
        (coloured(GREEN, 0.5, alphaMode="BLEND"), (128, 128, 128)),
        ({"extensions": {GLOSSY: {"diffuseFactor": [0, 1, 0, 1]}}}, GREEN),
        ({"extensions": {GLOSSY: {"diffuseFactor": [0, 0, 0, 1], "specularFactor": [1, 1, 0]}}}, (255, 255, 0)),
        (coloured(RED, extensions={GLOSSY: {"diffuseFactor": [0, 0, 0, 1]}}), RED),
    ],
)
def test_a_material_covers_what_is_behind_it_with_its_colour(studio, material, colour):
    assert colour_at(studio.from_the_front(made_of(lambda draft: material)), 0.5, 0.5) == colour


def test_vertex_colours_are_linear_and_multiply_the_materials(studio):
    draft = made_of(lambda draft: coloured((255, 255, 0)), COLOR_0=np.array([(14_000, 65_535, 65_535)] * 4, "u2"))
    assert colour_at(studio.from_the_front(draft), 0.5, 0.5) == (127, 255, 0)


@pytest.mark.parametrize("is_two_sided", [False, True])
def test_the_back_of_a_face_shows_only_if_its_material_says_so(studio, is_two_sided):
    draft = made_of(lambda draft: coloured(RED, doubleSided=is_two_sided), corners=(0, 2, 1, 0, 3, 2))
    assert colour_at(studio.from_the_front(draft), 0.5, 0.5) == (RED if is_two_sided else BACKGROUND)


@pytest.mark.parametrize("pbr", [False, True])
def test_an_unlit_material_shows_in_the_dark(studio, pbr):
    (dark := core.AmbientLight("dark")).color = (0, 0, 0, 1)
    studio.scene.set_light(studio.root.attach_new_node(dark))
    for extensions, colour in ({}, (0, 0, 0)), ({"KHR_materials_unlit": {}}, RED):
        draft = made_of(lambda draft, extensions=extensions: coloured(RED, extensions=extensions))
        assert colour_at(studio.from_the_front(draft, pbr=pbr), 0.5, 0.5) == colour


def test_a_pbr_material_has_the_stages_that_shaders_look_for(caplog):
    def material(draft):
        image = draft.texture(QUARTERS)
        surface = {"baseColorTexture": image, "metallicRoughnessTexture": image, "roughnessFactor": 0.25}
        glow = {
            "emissiveFactor": [1, 0, 0.5],
            "extensions": {"KHR_materials_emissive_strength": {"emissiveStrength": 4}},
        }
        maps = dict.fromkeys(["normalTexture", "emissiveTexture", "occlusionTexture"], image)
        return {"name": "brass", "pbrMetallicRoughness": surface, **maps, **glow}

    model, stage, texture = load(made_of(material), pbr=True), core.TextureStage, core.Texture
    assert {each.name: (each.mode, model.find_texture(each).format) for each in model.find_all_texture_stages()} == {
        "Base Color": (stage.M_modulate, texture.F_srgb),
        "Metal Rough": (stage.M_selector, texture.F_rgb),
        "Normal": (stage.M_normal, texture.F_rgb),
        "Emissive": (stage.M_emission, texture.F_srgb),
    }
    brass = model.find_material("brass")
    assert (brass.metallic, brass.roughness, brass.emission) == (1, 0.25, (4, 0, 2, 0)) and not caplog.records


@pytest.mark.parametrize(
    ("material", "pbr", "feature"),
    [
        (lambda image: {"emissiveFactor": [1, 1, 1]}, False, "emissive"),
        (lambda image: {"alphaMode": "ADD"}, False, "alphaMode ADD"),
        (lambda image: textured(image | {"texCoord": 3}), False, "TEXCOORD_3"),
        (lambda image: {"occlusionTexture": image}, True, "occlusionTexture"),
        (lambda image: {"normalTexture": image | {"scale": 2}}, True, "normalTexture"),
        (lambda image: {"extensions": {GLOSSY: {"specularGlossinessTexture": image}}}, True, GLOSSY),
    ],
)
def test_what_a_material_loses_is_named(material, pbr, feature, caplog):
    load(made_of(lambda draft: material(draft.texture(QUARTERS))), pbr=pbr)
    assert feature in caplog.text


def test_each_placed_lamp_shines_where_it_stands_and_is_freed(studio, tmp_path):
    draft = made_of(lambda draft: {})
    draft.tree["extensions"] = {"KHR_lights_punctual": {"lights": [{"type": "point", "intensity": 683, "range": 9}]}}
    draft.node(translation=[0, 2, 0], extensions={"KHR_lights_punctual": {"light": 0}})
    scene = scene_of(node("a", 10, 0, "lamp.glb"), node("b", 20, 0, "lamp.glb"))
    write_files(tmp_path, {"scene.json": scene, "lamp.glb": draft.glb()})
    studio.open(tmp_path, scene="scene.json", asset_decoders=panda3d.asset_decoders(pbr=True))
    for name, x in ("a", 10), ("b", 20):
        (light,) = studio.scene.find(f"{name}/**/+GeomNode").get_net_state().get_attrib(core.LightAttrib).on_lights
        assert list(light.get_pos(studio.root)) == pytest.approx([x, 0, 2], abs=1e-5)
        assert (light.node().color.x, light.node().max_distance) == pytest.approx((4 * np.pi, 9))

    model = load(draft, pbr=True)
    assert model.find("**/+GeomNode").get_net_state().get_attrib(core.LightAttrib).get_num_on_lights() == 1
    top = model.get_child(0).node()
    del model
    assert not top.has_attrib(core.LightAttrib)
