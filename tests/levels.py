"""What the manual promises about levels of detail, worked out plainly for each chunk of level 0."""

import math

import numpy as np

import streamer
from streamer.model import areas


class Ground:
    """The written chunks of one channel, and what a game holds over each."""

    def __init__(self, game, channel, cells, size):
        self.game, self.channel, self.size = game, channel, size
        self.cx, self.cz = np.array(sorted(cells)).T
        self.kept = np.zeros(len(self.cx), bool)
        """Covered at the last poll, and in a window ever since."""

    def loaded(self):
        return self.game.keys(self.channel)

    def levels(self):
        """Of the chunk that is loaded over each, or -1."""
        keys, levels = self.loaded(), np.full(len(self.cx), -1)
        for key in keys:
            above = (streamer.ChunkKey(key.channel, key.cx >> up, key.cz >> up, key.level + up) for up in range(1, 16))
            assert keys.isdisjoint(above), f"{key} is under another chunk"
        for level in {key.level for key in keys}:
            loaded = [complex(key.cx, key.cz) for key in keys if key.level == level]
            levels[np.isin((self.cx >> level) + 1j * (self.cz >> level), loaded)] = level
        return levels

    def touched(self, window, level=0, slack=0):
        x0, z0, x1, z1 = self._boxes(level)
        return areas.touches(window.area, x0 - slack, z0 - slack, x1 + slack, z1 + slack)

    def inside(self, windows):
        return np.any([np.zeros_like(self.kept), *map(self.touched, windows)], axis=0)

    def wanted(self, windows, slack=0):
        """The level over each. `windows` gives the height of each one's eye."""
        wanted = np.full(len(self.cx), 24)
        for level in range(24, 0, -1):
            (x0, z0, x1, z1), is_split = self._boxes(level), False
            for window, height in windows.items():
                x, z = areas.centre_of(window.area)
                distance = np.hypot(np.hypot(np.clip(x, x0, x1) - x, np.clip(z, z0, z1) - z), height)
                detail = max(window.detail or math.inf, 4 * self.size)
                is_split |= self.touched(window, level, slack) & (distance < detail * 2 ** (level - 1))
            wanted[is_split & (wanted == level)] = level - 1
        return wanted

    def note_moves(self, windows):
        self.kept &= self.inside(windows)

    def check_poll(self, windows):
        levels = self.levels()
        assert (levels[self.kept] >= 0).all(), f"a hole opened in {self.channel}"
        self.kept = (levels >= 0) & self.inside(windows)
        for window, height in windows.items():
            own = levels[self.touched(window)]
            if not window.failures and window.covered:
                assert (own >= 0).all()
            if not window.failures and window.ready:
                assert window.covered and (own <= self.wanted({window: height})[self.touched(window)]).all()

    def check_settled(self, windows):
        levels, inside = self.levels(), self.inside(windows)
        assert (levels[inside] >= 0).all() and (levels <= self.wanted(windows))[inside].all()
        slack = 2 * self.size * (len(windows) > 1)
        assert (levels >= self.wanted(windows, slack) - 1)[inside].all()
        for level in set(levels.tolist()) - {-1}:
            is_near = np.any([self.touched(each, level, 2 * self.size * 2**level) for each in windows], axis=0)
            assert (is_near & (levels == level)).sum() == (levels == level).sum()
        by_cell = dict(zip((self.cx + 1j * self.cz).tolist(), levels.tolist(), strict=True))
        for cell, level in by_cell.items() if len(windows) == 1 else ():
            assert all(
                min(level, by_cell.get(cell + step, -1)) < 0 or abs(level - by_cell[cell + step]) < 2
                for step in (1, 1j)
            )

    def _boxes(self, level):
        x, z, size = self.cx >> level, self.cz >> level, self.size * 2**level
        return x * size, z * size, (x + 1) * size, (z + 1) * size
