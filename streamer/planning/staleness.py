"""What a change to the world means for the table: what is forgotten, and what must be read again."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamer.model.grid import Array
from streamer.model.keys import AssetKey
from streamer.planning.lane import Role
from streamer.planning.plan import Plan
from streamer.planning.requests import Answer, Ground, Key, Listing, PageKey, Survey, SurveyKey
from streamer.planning.table import ABSENT, LOADED, NO_SLOTS, PAGE, SILENT, Page


def of_ground(plan: Plan, ground: Ground, field_chunks: int) -> list[Key]:
    """Returns the loaded chunks there, and then the pages that were read."""
    table, (channel, x0, z0, x1, z1) = plan.table, ground
    pages, chunks = [], [NO_SLOTS]
    for slot, key in _pages_of(plan, channel).items():
        fx, fz = (each * field_chunks for each in key.id)
        if x0 < fx + field_chunks and fx < x1 and z0 < fz + field_chunks and fz < z1:
            pages.append(slot)
            if isinstance(page := table.contents[slot], Page):
                x, z = page.boxes[:2]
                chunks.append(page.slots[(x0 <= x) & (x < x1) & (z0 <= z) & (z < z1)])
    pages += filter(None, [table.slots.get(SurveyKey(channel))])
    return _to_read_again(plan, np.concatenate([*chunks, np.array(pages, np.intp)]))


def of_assets(plan: Plan, keys: Iterable[AssetKey]) -> list[Key]:
    """Returns those that are loaded."""
    return _to_read_again(plan, np.array([plan.table.slots[key] for key in keys if key in plan.table.slots], np.intp))


def relist(plan: Plan, answers: Mapping[Key, Answer]) -> None:
    """Put new listings or surveys in the place of old ones."""
    table, slots = plan.table, set()
    for key, answer in answers.items():
        if (slot := table.slots.get(key)) is not None and table.stage[slot] in (SILENT, ABSENT):
            table.contents[slot] = table.add_page(answer) if isinstance(answer, Listing) else answer
            table.stage[slot] = SILENT
            table.forget_failure(slot)
            slots.add(slot)
    plan.notice_pages(slots, at_once=True)


def pages_needed(plan: Plan, channel: str, survey: Survey) -> list[PageKey]:
    """The pages of a scene's new version that must arrive with it, or a moved node would go missing for a while."""
    near = np.zeros(len(survey.ids), bool)
    for lane in plan.lanes:
        if lane.source.root == SurveyKey(channel) and lane.role is Role.DELIVER:
            near |= lane.would_keep(survey.boxes)
    keys = [PageKey(channel, tuple(each)) for each in survey.ids[near].tolist()]
    return [key for key in keys if key not in plan.table.slots or plan.table.stage[plan.table.slots[key]] != SILENT]


def replace_scene(plan: Plan, channel: str, survey: Survey, keys: Sequence[PageKey], pages: Sequence[Answer]) -> None:
    """A page's id holds a stamp of its contents, so those that did not change stay as they are."""
    table, ids = plan.table, set(map(tuple, survey.ids.tolist()))
    table.has_versions = True
    gone = [slot for slot, key in _pages_of(plan, channel).items() if key.id not in ids]
    plan.outdate(np.array(gone, np.intp))
    root = table.intern([SurveyKey(channel)])
    plan.outdate(root)
    listed: dict[Key, Answer] = {key: page for key, page in zip(keys, pages, strict=True) if isinstance(page, Listing)}
    table.intern(list(listed))
    relist(plan, listed | {SurveyKey(channel): survey})


def _pages_of(plan: Plan, channel: str) -> dict[int, PageKey]:
    keys = plan.table.keys
    slots = np.flatnonzero((plan.table.kind == PAGE) & (plan.table.stage != ABSENT)).tolist()
    return {slot: key for slot in slots if type(key := keys[slot]) is PageKey and key.channel == channel}


def _to_read_again(plan: Plan, slots: Array) -> list[Key]:
    table = plan.table
    is_in_use = (table.told[slots] == LOADED) | ((table.kind[slots] == PAGE) & (table.stage[slots] == SILENT))
    plan.outdate(slots[~is_in_use])
    return [table.keys[slot] for slot in slots[is_in_use].tolist()]
