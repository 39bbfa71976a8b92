"""A reader with a save and generators laid over it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from streamer.model import channels
from streamer.model.channels import Scene
from streamer.model.keys import ChunkKey
from streamer.overlay.ground import Generator, OverlaidStore
from streamer.overlay.nodes import OverlaidScene
from streamer.overlay.save import Save
from streamer.planning.requests import Answer, Key, Notice, PageKey, RescanKey, SurveyKey
from streamer.reading.map_source import MapSource
from streamer.reading.reader import Reader, answer_by_kind


class OverlaidReader:
    def __init__(self, base: Reader, save: Save | None, generators: Mapping[str, Generator]) -> None:
        self.manifest, self.link, self.counts = base.manifest, base.link, base.counts
        self.on_notice: Callable[[Notice], None] = lambda notice: None
        """Told, on any thread, when there is more to show than there was."""
        self._base = base
        self._stores: dict[str, OverlaidStore] = {}
        self._sources: dict[str, MapSource | OverlaidScene] = {}
        for name in generators:
            channels.find_raster(base.manifest.channels, name)
        for name, channel in base.manifest.channels.items():
            if not isinstance(channel, Scene) and (save or name in generators):
                self._stores[name] = OverlaidStore(base, channel, save, generators.get(name))
                self._sources[name] = MapSource(self._stores[name], channel, base.manifest.block_size)
            elif isinstance(channel, Scene) and save:
                self._sources[name] = OverlaidScene(base, channel, save, partial(self._ask_for_rescan, name))

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        return answer_by_kind(keys, self._answer_alike)

    def _ask_for_rescan(self, channel: str) -> None:
        self.on_notice(Notice(scenes=[channel]))

    def _answer_alike(self, keys: list[Any]) -> Sequence[Answer]:
        match keys[0], self._sources.get(getattr(keys[0], "channel", None)):  # type: ignore[arg-type]
            case ChunkKey(channel), MapSource() as source:
                plain = list(filter(self._stores[channel].is_plain, keys))
                answers = dict(zip(plain, self._base.answer(plain) if plain else (), strict=True))
                if rest := [key for key in keys if key not in answers]:
                    answers.update(zip(rest, source.chunks(rest), strict=True))
                return [answers[key] for key in keys]
            case PageKey(), MapSource() | OverlaidScene() as listed:
                return listed.listings([key.id for key in keys])
            case SurveyKey(), MapSource() | OverlaidScene() as surveyed:
                return [surveyed.survey()]
            case RescanKey(), OverlaidScene() as scene:
                return [scene.rescan()]
        return self._base.answer(keys)
