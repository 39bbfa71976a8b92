"""Symbolic links in a zip. Such an entry holds its target's path, and is followed as a link in a folder would be."""

import stat
import zipfile

from streamer.model import paths

_HOPS = 40
_UNIX_SYSTEMS = (3, 19)  # The second is macOS. Only these keep a file's mode in the upper half of its attributes.


class BrokenLink(Exception):
    """Its text says how."""


def kind_of(info: zipfile.ZipInfo) -> int:
    """As in `stat`, or 0 if the entry does not say."""
    return stat.S_IFMT(info.external_attr >> 16) if info.create_system in _UNIX_SYSTEMS else 0


def followed(folded: str, targets: dict[str, str]) -> str:
    """The folded path that a folded path leads to. `targets` has what each link holds, by the link's folded path."""
    here, ahead, hops = "", folded.split("/")[::-1], 0
    while ahead:
        if (part := ahead.pop()) == "..":
            if not here:
                raise BrokenLink("leads outside the zip")
            here = here.rpartition("/")[0]
        elif part in ("", "."):
            continue
        elif (target := targets.get(paths.join(here, part))) is None:
            here = paths.join(here, part)
        elif target.startswith("/"):
            raise BrokenLink("leads outside the zip")
        elif (hops := hops + 1) > _HOPS:
            raise BrokenLink("leads in a circle")
        else:
            ahead += paths.fold(target).split("/")[::-1]
    return here
