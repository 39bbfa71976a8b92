"""The code that the manual shows runs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = "streaming", "levels", "maps", "shipping", "changing", "servers"


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_whole_programs_run(page, town_pack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    programs = re.findall(r"```python\n(import .*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert programs
    for program in programs:
        exec(program.replace('"demo-world"', repr(str(town_pack))), {})


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    is_current = script["PAGE"].read_text("utf-8") == script["page"]()
    assert is_current, "run: python docs/make_reference.py"
