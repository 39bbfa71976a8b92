"""`python -m bench [NAME...]` prints a Markdown table. With no names it also writes it into docs/."""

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

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"there is no benchmark {unknown.pop()!r}; there are {', '.join(NAMES)}")
head = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}\n\n"
print(head := head + "| Measure | Ours | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
rows = []
# Removed only at the end: for a while after many files are deleted, ext4 can be ten times as slow to create one.
with tempfile.TemporaryDirectory() as scratch:
    for name in sys.argv[1:] or NAMES:
        for row in importlib.import_module(f"bench.{name}").run(Path(tempfile.mkdtemp(dir=scratch))):
            print(row, flush=True)
            rows.append(row)
if not sys.argv[1:]:
    report.write("\n".join([head, *map(str, rows)]), rows)
