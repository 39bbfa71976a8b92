"""Names for nodes.

Tiled knows an object by its map and its id, and a save knows a node by its channel and its name. So an object keeps the
name that it first had in the world, and no other gets that name, even after this one is deleted.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamer.formats.tile_map import Object, Pair
from streamer.tools.importers.names import numbered
from streamer.tools.importers.tiled.objects import Thing


class Given(Struct, frozen=True):
    """A name that an import gave."""

    channel: str
    map: str
    id: int
    name: str
    in_tiled: str
    """What the object was last called there."""


class Earlier(Struct, frozen=True):
    """What earlier imports left in the world."""

    live: dict[Given, Pair]
    """With their nodes' places."""
    retired: list[Given]
    is_same_file: bool


class Names:
    def __init__(
        self, earlier: Earlier, scenes: Mapping[str, Sequence[Thing]], maps: set[str], warn: Callable[[str], None]
    ) -> None:
        self._warn = warn
        self._channels: dict[tuple[str, int], set[str]] = {}
        """Where each object was."""
        self._unclaimed: dict[str, dict[str, Given]] = {}
        """By channel and name."""
        renamed = _renamed_maps(earlier.live, scenes, maps)
        for written in (*earlier.retired, *earlier.live):
            given = replace(written, map=renamed.get(written.map, written.map))
            # Files from before Tiled 0.11 have no ids, and then a name is all there is to go by.
            if given.id and (earlier.is_same_file or given.map in maps):
                self._unclaimed.setdefault(given.channel, {})[given.name] = given
                if written in earlier.live:
                    self._channels.setdefault((given.map, given.id), set()).add(given.channel)

    def give(self, channel: str, objects: Sequence[Object], *, is_world: bool) -> list[str]:
        """Once for each channel."""
        unclaimed = self._unclaimed.setdefault(channel, {})
        names = self._keep(objects, unclaimed)
        taken, counts = {*names.values(), *unclaimed}, Counter(each.name for each in objects)
        spare: dict[str, Iterator[str]] = {}
        for place, each in enumerate(objects):
            if place in names:
                continue
            plain = [each.name] if each.name and counts[each.name] == 1 else []
            full = f"{each.name}#{each.id}@{each.map}" if is_world else f"{each.name}#{each.id}"
            choices = itertools.chain(plain, spare.setdefault(full, numbered(full)))
            names[place] = name = next(choice for choice in choices if choice not in taken)
            taken.add(name)
            if plain and name != each.name:
                self._warn(f'saves know another object as "{each.name}", so the node of object {each.id} is "{name}"')
            if (before := self._channels.get((each.map, each.id))) and channel not in before:
                self._warn(f'objects have moved from "{min(before)}" to "{channel}"; saves will not know them there')
        return [names[place] for place in range(len(objects))]

    def retired(self) -> list[Given]:
        """The names that no object has now."""
        return [given for channel in self._unclaimed.values() for given in channel.values()]

    def _keep(self, objects: Sequence[Object], unclaimed: dict[str, Given]) -> dict[int, str]:
        """The names that they have already, by their places."""
        by_id: dict[tuple[str, int], dict[str, Given]] = {}
        for name, one in unclaimed.items():
            by_id.setdefault((one.map, one.id), {})[name] = one
        names: dict[int, str] = {}
        # A merge in git can leave two objects with one id, so those that are called the same as before choose first.
        for is_renamed, (place, each) in itertools.product((False, True), enumerate(objects)):
            choices = by_id.get((each.map, each.id), {}) if place not in names else {}
            if given := next((one for one in choices.values() if is_renamed or one.in_tiled == each.name), None):
                names[place] = name = given.name
                del choices[name], unclaimed[name]
                if is_renamed and each.name != name:
                    self._warn(f'object {each.id} is now called "{each.name}"; for saves, its node is still "{name}"')
        return names


def _renamed_maps(live: dict[Given, Pair], scenes: Mapping[str, Sequence[Thing]], maps: set[str]) -> dict[str, str]:
    """A map that is gone lives on in a new one that has most of its objects, just as they were."""
    counts = Counter(given.map for given in live)
    gone = {(each.id, each.in_tiled, place): each.map for each, place in live.items() if each.map not in maps}
    found = (
        (gone.get((thing.facts.id, thing.facts.name, thing.position)), thing.facts.map)
        for things in scenes.values()
        for thing in things
        if thing.facts.map not in counts
    )
    return {old: new for (old, new), votes in Counter(found).items() if old is not None and 2 * votes > counts[old]}
