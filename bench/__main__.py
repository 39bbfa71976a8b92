"""`python -m bench [NAME...]` prints a Markdown table. With no names, or `--write`, it also writes it into docs/."""

import compileall
import multiprocessing
import platform
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench import measuring, report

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
        # In a process of its own, or what earlier parts left in memory would hide a part's growth.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            parts[name] = fresh.submit(measuring.rows_of, name, Path(tempfile.mkdtemp(dir=scratch))).result()
        if not names or "--write" in sys.argv:
            report.write(name, parts[name])
            if name in ("flights", "reads") and {"flights", "reads"} <= parts.keys():
                report.plot(parts["flights"] + parts["reads"])
