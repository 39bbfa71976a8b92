"""Decoders for the files that Panda3D takes. None of them touches the real disk."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec import Struct
from panda3d import core

from streamer.engines import texts
from streamer.engines.panda3d import materials, models
from streamer.errors import InvalidInputError
from streamer.formats import images
from streamer.formats.gltf import baking
from streamer.runtime.asset_file import AssetFile
from streamer.runtime.offload import offload

_SOUND_STEP_SAMPLES = 8192  # Decoding holds the GIL, so the game's thread gets a turn between steps.
_MOST_SAMPLES = 2**28


def asset_decoders(*, pbr: bool = False) -> dict[str, Callable[[AssetFile], Any]]:
    """A new dict of decoders for models, images, sounds, fonts, text and JSON.

    Models draw with or without shaders. With `pbr` they keep all of their materials, and need a shader such as
    simplepbr's.
    """
    model = offload(partial(baking.bake, pbr=pbr), finish=models.finish)
    texture = offload(images.read, finish=_texture)
    return {
        **dict.fromkeys((".glb", ".gltf"), model),
        **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".tga", ".webp"), texture),
        **dict.fromkeys((".wav", ".ogg", ".opus", ".flac"), _sound),
        **dict.fromkeys((".ttf", ".otf"), _font),
        ".txt": texts.decode_text,
        ".json": texts.decode_json,
    }


class Sound(Struct, frozen=True):
    """Decoded sound, as 16-bit samples."""

    _rate_hz: int
    _channels: int
    _samples: bytes

    @property
    def nbytes(self) -> int:
        return len(self._samples)

    def source(self) -> core.MovieAudio:
        """For `loader.load_sfx` or `load_music`. A source serves one `AudioSound`, so each call makes a new one."""
        source = core.UserDataAudio(self._rate_hz, self._channels, False)
        source.append(self._samples)
        source.done()
        return source


class _Texture(core.Texture):
    @property
    def nbytes(self) -> int:
        return int(self.estimate_texture_memory())


def _texture(image: images.Picture) -> core.Texture:
    return materials.load_pixels(_Texture(image.path), image.pixels)


def _sound(file: AssetFile) -> Sound:
    with _in_memory(file) as name:
        if (cursor := core.MovieAudio.get(name).open()) is None:
            raise InvalidInputError("it is not a sound that Panda3D can read")
        rate_hz, channels = cursor.audio_rate(), cursor.audio_channels()
        count = round(cursor.length() * rate_hz)
        if not 0 <= count * channels <= _MOST_SAMPLES:
            raise InvalidInputError("it is too long to hold in memory, or does not state its length")
        samples = core.Datagram()
        for start in range(0, count, _SOUND_STEP_SAMPLES):
            cursor.read_samples(min(_SOUND_STEP_SAMPLES, count - start), samples)
        del cursor  # It reads from the file, so it must go first.
    return Sound(rate_hz, channels, bytes(samples))


def _font(file: AssetFile) -> core.TextFont:
    with _in_memory(file) as name:
        font = core.DynamicTextFont(name)
    if not font.is_valid():
        raise InvalidInputError("it is not a font that Panda3D can read")
    return font


@contextmanager
def _in_memory(file: AssetFile) -> Iterator[core.Filename]:
    """For loaders that take only a file's name."""
    files, disk, folder = core.VirtualFileSystem.get_global_ptr(), core.VirtualFileMountRamdisk(), f"/{uuid.uuid4()}"
    files.mount(disk, folder, 0)
    try:
        name = core.Filename.binary_filename(f"{folder}/asset.{file.path.rpartition('.')[2].lower()}")
        files.write_file(name, file.data, False)
        yield name
    finally:
        files.unmount(disk)
