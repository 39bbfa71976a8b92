"""Three-way merges of a world's own files: a field block by block, and world.json channel by channel."""

from msgspec import Struct

from streamer.errors import StreamerError
from streamer.formats import manifest
from streamer.maps import commits
from streamer.maps.edits import EditedStore
from streamer.model.grid import Array
from streamer.tools.team import versions
from streamer.tools.team.versions import Address, Version


class ConflictError(StreamerError):
    """Both sides changed one thing, differently. Nothing was overwritten."""


class Merged(Struct, frozen=True):
    data: bytes
    """The field with both sides' changes, and our block wherever they conflict."""
    conflicts: list[Address]


def merge_file(path: str, base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """A field or world.json, unless there is a conflict. Empty bytes are a file that does not exist."""
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    if path.endswith(manifest.PATH):
        return _merge_manifest(path, base, ours, theirs)
    merged = merge_field(path, base, ours, theirs)
    if merged.conflicts:
        raise ConflictError(f"{path}: both sides changed {versions.summary(merged.conflicts)}")
    return merged.data


def merge_field(path: str, base_data: bytes, our_data: bytes, their_data: bytes) -> Merged:
    cell = versions.cell_of(path)
    base = Version(cell, base_data, f"{path} (base)")
    ours, theirs = Version(cell, our_data, f"{path} (ours)"), Version(cell, their_data, f"{path} (theirs)")
    our_blocks, their_blocks = versions.changed_blocks(base, ours), versions.changed_blocks(base, theirs)
    if not our_blocks:
        return Merged(their_data, [])
    for name in sorted(ours.layers.keys() & theirs.layers.keys()):
        if (one := ours.layers[name].layout) != (other := theirs.layers[name].layout):
            raise ConflictError(f'{path}: channel "{name}" is stored as {one} on one side and {other} on the other')
    shared = our_blocks.keys() & their_blocks.keys()
    conflicts = sorted(each for each in shared if not versions.same_block(our_blocks[each], their_blocks[each]))
    taken = {address: block for address, block in their_blocks.items() if address not in shared}
    return Merged(_with_blocks(ours, theirs, taken), conflicts)


def _with_blocks(ours: Version, theirs: Version, blocks: dict[Address, Array | None]) -> bytes:
    """Our file as an editor would leave it after writing their blocks, so that git stores a small difference."""
    names = {address.channel for address in blocks}
    channels = {name: (ours if name in ours.layers else theirs).channel(name) for name in names}
    edited = EditedStore(ours)
    for address, block in blocks.items():
        edited.write_block(channels[address.channel], address.bx, address.bz, block)
    write = commits.prepare(ours, edited, channels).get(ours.cell)
    if write is None:
        return ours.data
    return b"" if write.rewrite.is_empty else write.rewrite.applied_to(ours.data)


def _merge_manifest(path: str, base_data: bytes, our_data: bytes, their_data: bytes) -> bytes:
    """Editors add channels at the end of the list, where a merge by lines always conflicts."""
    if not our_data or not their_data:
        raise ConflictError(f"{path}: one side removed the world")
    ours, theirs = manifest.decode(our_data, f"{path} (ours)"), manifest.decode(their_data, f"{path} (theirs)")
    base = manifest.decode(base_data, f"{path} (base)") if base_data else manifest.make(ours.block_size, [])
    if ours == base:
        return their_data
    if ours.block_size != theirs.block_size:
        raise ConflictError(f"{path}: the two sides have different block sizes")
    merged = []
    for name in {**theirs.channels, **ours.channels}:
        old, one, other = (side.channels.get(name) for side in (base, ours, theirs))
        if one != other and old not in (one, other):
            raise ConflictError(f'{path}: both sides changed channel "{name}"')
        merged.append(other if one == old else one)
    return manifest.encode(manifest.make(ours.block_size, filter(None, merged)))
