import math

import pytest


@pytest.fixture
def save(tmp_path):
    return tmp_path / "save"


@pytest.fixture
def resume(play, town_pack, save):
    """Closes the last game, and opens the save again with all of the town loaded."""
    games = []

    def resume(source=town_pack, radius=math.inf, **settings):
        if games:
            games[-1].world.close()
        games.append(game := play(source, **{"save": save} | settings))
        game.view = game.watch(0, 0, radius)
        game.settle()
        return game

    return resume
