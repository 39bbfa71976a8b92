"""Files of a world that git knows of and has not written. To a build they would look like ground that nobody made."""

import os
import subprocess
from pathlib import Path

from streamer.errors import InvalidInputError
from streamer.formats import field
from streamer.maps import build_inputs
from streamer.model import paths

# A repository's own settings may name a program for git to run, and a partial clone would go to its remote.
_LIST = "git", "-c", "core.fsmonitor=false", "ls-files", "-t", "-z"
SET_BY_HOOKS = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"
"""Inside one of git's hooks, these would send our own git to that hook's repository."""
_WAY_OUT = "run `git sparse-checkout disable`, or build from a full clone"


def check(folder: Path) -> list[str]:
    """Refuses a map with holes. Returns warnings of all else."""
    real = folder.resolve()
    if (git := next(filter(os.path.lexists, (each / ".git" for each in (real, *real.parents))), None)) is None:
        return []
    env = {name: value for name, value in os.environ.items() if name not in SET_BY_HOOKS} | {"GIT_NO_LAZY_FETCH": "1"}
    try:
        listing = subprocess.run(_LIST, cwd=real, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        if os.path.exists(git / "info" / "sparse-checkout"):
            return [f"{folder} may be a sparse checkout, and git could not be asked whether it leaves anything out"]
        return []
    skipped = (os.fsdecode(line[2:]) for line in listing.stdout.split(b"\0") if line.startswith(b"S "))
    absent = [path for path in skipped if not os.path.lexists(real / path)]
    if fields := [path for path in absent if field.is_path(paths.fold(path))]:
        raise InvalidInputError(f"{folder}: git has left out {_some(fields)}, so the map would have holes; {_WAY_OUT}")
    others = [path for path in absent if not any(map(build_inputs.is_litter, path.split("/")))]
    return [f"git has left out {_some(others)}; to ship all of the world, {_WAY_OUT}"] if others else []


def _some(files: list[str]) -> str:
    return f'"{files[0]}"' + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
