"""The life cycle of every item. `Items.advance` follows this table, and nothing else assigns a stage.

Stages are plain integers, not an enum: numpy compares with them several times as fast.
"""

import enum
from typing import Final

import numpy as np

ABSENT: Final = 0
READING: Final = 1
READ: Final = 2  # Waiting for a decoder.
DECODING: Final = 3
READY: Final = 4
EMPTY: Final = 5  # There proved to be no such thing.
RESTING: Final = 6  # Between quick attempts.
FAILING: Final = 7  # Between slow attempts.
BROKEN: Final = 8


class Happened(enum.IntEnum):
    READ_STARTED = 0
    READ_FOR_DECODER = enum.auto()
    DECODE_STARTED = enum.auto()
    DECODE_SKIPPED = enum.auto()
    FINISHED = enum.auto()
    FOUND_EMPTY = enum.auto()
    FAILED_BRIEFLY = enum.auto()
    FAILED_FOR_NOW = enum.auto()
    FAILED_FOR_GOOD = enum.auto()
    RESTED = enum.auto()
    DISCARDED = enum.auto()


NEXT: Final = {
    (ABSENT, Happened.READ_STARTED): READING,
    (ABSENT, Happened.FINISHED): READY,  # A node comes with its page, and only needs room.
    (READING, Happened.READ_FOR_DECODER): READ,
    (READING, Happened.FINISHED): READY,
    (READING, Happened.FOUND_EMPTY): EMPTY,
    (READING, Happened.FAILED_BRIEFLY): RESTING,
    (READING, Happened.FAILED_FOR_NOW): FAILING,
    (READING, Happened.FAILED_FOR_GOOD): BROKEN,
    (READ, Happened.DECODE_STARTED): DECODING,
    (DECODING, Happened.DECODE_SKIPPED): READ,
    (DECODING, Happened.FINISHED): READY,
    (DECODING, Happened.FAILED_BRIEFLY): RESTING,
    (DECODING, Happened.FAILED_FOR_NOW): FAILING,
    (DECODING, Happened.FAILED_FOR_GOOD): BROKEN,
    (RESTING, Happened.RESTED): ABSENT,
    (FAILING, Happened.RESTED): ABSENT,
    **{(stage, Happened.DISCARDED): ABSENT for stage in range(BROKEN + 1)},
}

IMPOSSIBLE: Final = 255
NEXT_BY_HAPPENING: Final = np.array(
    [[NEXT.get((stage, happened), IMPOSSIBLE) for stage in range(BROKEN + 1)] for happened in Happened], np.uint8
)
