"""The code and the commands that the manual shows work, and its links lead somewhere."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

import streamer
from streamer.cli.main import app
from tests.importers import rasters

ROOT = Path(__file__).parents[1]
MANUAL = sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))
PAGES = {page: (ROOT / page).read_text("utf-8") for page in ["README.md", "scenes/README.md", *MANUAL]}
RUN_IN_AN_ENGINE = {
    "docs/tutorial.md": "",  # engines/test_lamplighter.py
    "docs/panda3d.md": "from direct",  # engines/test_panda3d_levels.py
    "docs/panda3d-games.md": "from ",  # engines/test_panda3d_recipes.py
    "docs/pygame.md": ("import pygame", "hero", "moved"),  # engines/test_pygame.py and test_pygame_games.py
}
"""How the blocks begin that other tests run. This file runs all the rest."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def programs(page):
    return [each for each in blocks(page, "python") if not each.startswith(RUN_IN_AN_ENGINE.get(page, ()))]


def command_lines(page):
    return [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]


def prose(page):
    return re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)


@pytest.fixture
def alps(command):
    command("import", "geo", rasters.save("tile.tif", np.ones((8, 8), "i2"), corner=(526_000, 5_233_000)), "alps")
    command("build", "alps", "alps.pak")


@pytest.fixture
def setup_script(monkeypatch):
    """Only asks for the name, since a real `build_apps` downloads wheels."""
    pytest.importorskip("setuptools")
    monkeypatch.setattr("sys.argv", ["setup.py", "--name"])


@pytest.mark.parametrize("page", [page for page in PAGES if programs(page)])
def test_the_programs_run(page, town_pack, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    for program in programs(page):
        if "alps.pak" in program:
            request.getfixturevalue("alps")
        if "setuptools" in program:
            request.getfixturevalue("setup_script")
        program = re.sub(r'"https?://.*?"', lambda _: repr(request.getfixturevalue("town_url")), program)
        exec(program.replace('"demo-world"', repr(str(town_pack))), {})


def test_the_commands_have_those_arguments_and_options():
    lines = [line for page in PAGES for line in command_lines(page) if line[0] == "streamer"]
    assert lines
    for _, *arguments in lines:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("streamer", arguments)


def test_the_shipping_commands_work_in_order(command):
    with streamer.create("my-world", [streamer.Raster("height", "f4")]) as editor:
        editor.write_samples("height", 0, 0, [[7]])
    for program, *arguments in command_lines("docs/shipping.md"):
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
        else:
            command(*arguments)
    with streamer.open_map("secret.pak", encryption_key=Path("game.key").read_bytes()) as built:
        assert built.sample("height", 0, 0) == 7


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        without_code = re.sub(r"`[^`]*`", "", prose(page))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code):
            target = ((ROOT / page).parent / path if path else ROOT / page).resolve()
            if not target.exists() or (anchor and anchor not in anchors(target.relative_to(ROOT.resolve()).as_posix())):
                broken.append(f"{page}: {path}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    index = PAGES["README.md"].partition("## Manual")[2]
    assert [page for page in MANUAL if f"]({page})" not in index] == []


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    is_current = script["PAGE"].read_text("utf-8") == script["page"]()
    assert is_current, "run: python docs/make_reference.py"
