"""The few lines that Git LFS leaves in a file's place when a checkout, an archive or a host did not fetch it."""

import re

from streamer.errors import InvalidInputError

POINTER_BYTES = 1024
"""Every pointer is shorter."""

_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/\w+\r?\n(ext-.*\n)*oid \w+:\w+\r?\nsize \d")


def is_pointer(data: bytes) -> bool:
    return len(data) < POINTER_BYTES and bool(_POINTER.match(data))


def pointer_error(name: str) -> InvalidInputError:
    return InvalidInputError(f"{name} is a Git LFS pointer, not the file itself; run `git lfs pull` where it came from")


def checked(data: bytes, name: str) -> bytes:
    if is_pointer(data):
        raise pointer_error(name)
    return data
