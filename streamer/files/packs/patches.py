"""Making a small update from two packs, and applying it."""

from collections.abc import Callable
from pathlib import Path

from streamer.errors import CorruptDataError, InvalidInputError
from streamer.files.packs import writer
from streamer.files.packs.reader import EntryBlob, PackReader, identity
from streamer.formats import patch
from streamer.formats.pack import Record
from streamer.formats.patch import Read, Recipe, Step
from streamer.model import paths


def diff(
    old: PackReader, new: PackReader, output: Path, key: bytes | None, on_progress: Callable[[float], None]
) -> Recipe:
    """The patch is encrypted if either pack is, since it shows names and contents of both."""
    old_files, new_files = ({record.path: record for record in each.files()} for each in (old, new))
    known = {record.content_id for record in old_files.values()}
    changed = [
        each
        for path, each in new_files.items()
        if path not in old_files or old_files[path].content_id != each.content_id
    ]
    steps = []
    with writer.replacing(output, key if old.cipher.overhead_bytes or new.cipher.overhead_bytes else None) as patched:
        for number, record in enumerate(changed, 1):
            steps.append(Step(record.path, record.content_id, record.size_bytes, record.content_id not in known))
            if record.content_id not in known:
                known.add(record.content_id)
                before, after = _reading(old, old_files.get(record.path)), _reading(new, record)
                patched.write_pieces(
                    patch.difference_path(record.content_id), patch.difference(before, after, record.size_bytes)
                )
            on_progress(number / len(changed))
        removals = sorted(old_files.keys() - new_files.keys())
        recipe = Recipe(identity(old_files.values()), identity(new_files.values()), removals, steps)
        patched.write(patch.RECIPE_PATH, patch.encode_recipe(recipe))
    return recipe


def apply(target: writer.PackWriter, update: PackReader, on_progress: Callable[[float], None]) -> bool:
    """All or nothing. Returns False if the pack already is what the patch makes."""
    parts = {record.path: record for record in update.files()}
    if patch.RECIPE_PATH not in parts:
        raise InvalidInputError(f"{update.name} is a pack, not a patch; make one with `streamer pack diff`")
    recipe = patch.decode_recipe(update.contents(parts[patch.RECIPE_PATH]), update.name)
    old_files = {record.path: record for record in target.files()}
    if (current := identity(old_files.values())) == recipe.result:
        return False
    if current != recipe.base:
        raise InvalidInputError(
            f"{update.name} was made for another version of {target.file.name} (base {recipe.base.hex()[:12]}, "
            f"but the pack is {current.hex()[:12]}); nothing was changed"
        )
    for record in parts.values():  # A damaged download should not get as far as the first write.
        update.verify(record)
    for path in recipe.removals:
        target.remove(paths.file_path(path))
    for number, step in enumerate(recipe.steps, 1):
        what = f'{update.name}: the update to "{step.path}"'
        if step.has_difference:
            stored = _reading(update, parts.get(patch.difference_path(step.content_id)))
            before = _reading(target.reader, old_files.get(step.path))
            target.write_pieces(paths.file_path(step.path), patch.restore(before, stored, step.size_bytes, what))
        elif not target.link(paths.file_path(step.path), step.content_id):
            raise CorruptDataError(f"{what} needs contents that are damaged in {target.file.name}")
        on_progress(number / len(recipe.steps))
    if identity(target.files()) != recipe.result:
        raise CorruptDataError(f"{update.name} is damaged: it does not give the result that it promises")
    target.commit()
    return True


def _reading(reader: PackReader, record: Record | None) -> Read:
    return (lambda offset, length: b"") if record is None else EntryBlob(reader, record).read
