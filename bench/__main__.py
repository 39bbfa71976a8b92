"""`python -m bench [NAME...]` prints a Markdown table. With no names, or `--write`, it also writes it into docs/."""

import compileall
import importlib
import platform
import sys
import tempfile
from pathlib import Path

from bench import report

NAMES = [
    "flights",
    "reads",
    "windows",
    "scale",
    "players",
    "saves",
    "soak",
    "web",
    "levels",
    "packs",
    "building",
    "editing",
    "reload",
    "importing",
    "geo",
    "continent",
    "panda",
    "physics",
    "forests",
    "terrains",
]

names = [each for each in sys.argv[1:] if each != "--write"]
if unknown := set(names) - set(NAMES):
    sys.exit(f"there is no benchmark {unknown.pop()!r}; there are {', '.join(NAMES)}")
# As pip does on installing. Where Python is told not to, each child would compile the source again.
compileall.compile_dir(Path(__file__).parents[1] / "streamer", quiet=1)
print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}\n\n{report.HEAD}")
parts: dict[str, list] = {}
# Removed only at the end: for a while after many files are deleted, ext4 can be ten times as slow to create one.
with tempfile.TemporaryDirectory() as scratch:
    for name in names or NAMES:
        for row in importlib.import_module(f"bench.{name}").run(Path(tempfile.mkdtemp(dir=scratch))):
            print(row, flush=True)
            parts.setdefault(name, []).append(row)
        if not names or "--write" in sys.argv:
            report.write(name, parts[name])
            if name in ("flights", "reads") and {"flights", "reads"} <= parts.keys():
                report.plot(parts["flights"] + parts["reads"])
