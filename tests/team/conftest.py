import os
import shutil
import subprocess

import numpy as np
import pytest

import streamer
from tests import worlds

CHANNELS = [streamer.Raster("height", "f4", fill=-7), streamer.Records("plants", worlds.PLANT, chunk_blocks=4)]
PLACE = "maps/big isle"


def git(folder, *arguments, fails=False):
    done = subprocess.run(["git", *map(str, arguments)], cwd=folder, capture_output=True, encoding="utf-8")
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stdout + done.stderr if fails else done.stdout


class Member:
    """One clone, and the person who works in it."""

    def __init__(self, root, command, place=PLACE):
        self.root, self.world, self.email, self._command = root, root / place, f"{root.name}@example.com", command
        self.git("config", "user.email", self.email)

    def git(self, *arguments, fails=False):
        return git(self.root, *arguments, fails=fails)

    def field(self, action, *arguments, fails=False):
        return self._command("field", action, self.world, *arguments, fails=fails)

    def paint(self, value, *blocks):
        with streamer.edit(self.world) as editor:
            for bx, bz in blocks:
                if value is None:
                    editor.delete_block("height", bx, bz)
                else:
                    editor.write_block("height", bx, bz, np.full((4, 4), value))

    def heights(self, *blocks):
        with streamer.open_map(self.world) as world:
            found = [world.read_block("height", bx, bz) for bx, bz in blocks]
        return [None if block is None else block[0, 0] for block in found]

    def commit(self, *, push=False):
        self.git("add", "--all")
        self.git("commit", "-m", "By hand")
        if push:
            self.git("push")

    def configure(self, settings):
        with (self.root / ".git/config").open("a") as file:
            file.write(settings)

    def hook(self, name, script):
        write_hook(self.root / ".git", name, script)


class Hub:
    """A bare remote."""

    def __init__(self, folder, command):
        self.folder, self._command = folder, command

    def clone(self, name, *options, place=PLACE):
        git(self.folder.parent, "clone", *options, self.folder, name)
        return Member(self.folder.parent / name, self._command, place)

    def heights(self, *blocks, place=PLACE):
        """As a new clone has them."""
        return self.clone(f"newcomer{len(list(self.folder.parent.iterdir()))}", place=place).heights(*blocks)

    def locked(self):
        return sorted(git(self.folder, "for-each-ref", "--format=%(refname:lstrip=-1)", "refs/streamer").split())

    def git(self, *arguments):
        return git(self.folder, *arguments)

    def hook(self, name, script):
        write_hook(self.folder, name, script)


def write_hook(git_folder, name, script):
    worlds.write_files(git_folder, {f"hooks/{name}": f"#!/bin/sh\n{script}\n".encode()})
    (git_folder / "hooks" / name).chmod(0o755)


@pytest.fixture(autouse=True)
def own_git_settings(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_") or name == "EMAIL"]:
        monkeypatch.delenv(name)
    settings = "[user]\nname = Tester\nuseConfigOnly = true\n[init]\ndefaultBranch = main\ntemplateDir =\n"
    (tmp_path / "gitconfig").write_text(f"{settings}[pull]\nrebase = false\n[gc]\nauto = 0\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))


@pytest.fixture
def empty_hub(tmp_path, command):
    git(tmp_path, "init", "--bare", "hub.git")
    return Hub(tmp_path / "hub.git", command)


@pytest.fixture(scope="session")
def first_hub():
    """Where the first test left its remote, which later ones copy."""
    return []


@pytest.fixture
def hub(empty_hub, first_hub, tmp_path_factory):
    """Holds a world that is set up, with a height of 1 in blocks of fields 0,0 and -1,-2."""
    if not first_hub:
        founder = empty_hub.clone("founder")
        streamer.create(founder.world, CHANNELS).close()
        founder.paint(1, (0, 0), (1, 0), (2, 0), (-1, -65))
        (founder.root / "notes.txt").write_text("first\n")
        founder.field("setup")
        founder.commit(push=True)
        first_hub.append(shutil.copytree(empty_hub.folder, tmp_path_factory.mktemp("hub") / "hub.git"))
    else:
        shutil.copytree(first_hub[0], empty_hub.folder, dirs_exist_ok=True)
    return empty_hub


@pytest.fixture
def artist(hub):
    return hub.clone("artist")


@pytest.fixture
def designer(hub):
    return hub.clone("designer")
