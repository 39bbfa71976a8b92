"""`python -m bench [NAME...]` prints a Markdown table. Run it on a quiet machine."""

import importlib
import platform
import sys
import tempfile
from pathlib import Path

NAMES = ["windows", "packs", "web", "flights", "editing", "reload"]

print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}\n")
print("| Measure | Ours | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"there is no benchmark {name!r}; there are {', '.join(NAMES)}")
    with tempfile.TemporaryDirectory() as scratch:
        for row in importlib.import_module(f"bench.{name}").run(Path(scratch)):
            print(row, flush=True)
