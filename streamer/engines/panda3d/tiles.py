"""One chunk of terrain, whose rim can be moved to meet its neighbours'."""

from functools import cached_property

import numpy as np
from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.grids import Layout, Patch
from streamer.model.chunks import Chunk
from streamer.model.grid import Array


class Tile(meshes.Built):
    """Any thread may make one. From then on it is the game thread's.

    Where levels meet, one side has vertices in the middle of the other's edges, and rounding opens pinholes there. So
    a tile of a coarse level, or beside one, has a *skirt*: a short wall that hangs from its rim.
    """

    def __init__(
        self,
        path: core.NodePath,
        chunk: Chunk,
        layout: Layout,
        vertices: Array,
        patch: Patch,
        has_holes: bool,
        painting: core.Texture | None,
    ) -> None:
        self.has_holes, self.has_border = has_holes, len(chunk.padded) > len(chunk.data)
        self.is_altered = self.is_beside_coarser = False
        self._layout, self._patch, self._painting, self._is_coarse = layout, patch, painting, chunk.key.level > 0
        self._skirt_m = 0 if path.has_transparency() else chunk.size / len(chunk.data)  # It would show through water.
        vertices = vertices.reshape(-1, layout.words)
        nbytes = 2 * meshes.NODE_BYTES + vertices.nbytes + patch.nbytes
        if self._is_coarse or not self.has_border:  # Two rims and a skirt. Few other tiles ever need them.
            nbytes += 3 * patch.grid.rim.size * vertices[0].nbytes
        nbytes += painting.estimate_texture_memory() if painting else 0
        super().__init__(path, nbytes, self._show(path, vertices, self._is_coarse))

    @property
    def is_as_decoded(self) -> bool:
        """False if a game's decoder has made another mesh of it, which has no rim that we know."""
        if not (node := self.node()).get_num_geoms():
            return False
        data = node.get_geom(0).get_vertex_data()
        return bool(data.format == self._layout.format and data.get_num_rows() >= self._patch.grid.rim.shape[1] ** 2)

    @cached_property
    def own_rim(self) -> Array:
        """[side, vertex, number], as it was decoded."""
        return self._layout.unpack(self._vertices()[self._patch.grid.rim])

    @cached_property
    def rim(self) -> Array:
        """The same as it is drawn."""
        return self.own_rim

    def set_rim(self, rim: Array, is_beside_coarser: bool) -> None:
        vertices, places = self._vertices().copy(), self._patch.grid.rim
        self._layout.pack(rim, edges := vertices[places])
        vertices[places] = edges
        self.rim, self.is_altered, self.is_beside_coarser = rim, rim is not self.own_rim, is_beside_coarser
        self._keep(self._show(self, vertices, self._is_coarse or is_beside_coarser))

    def release_buffers(self) -> None:
        super().release_buffers()
        if self._painting:
            self._painting.release_all()

    def _vertices(self) -> Array:
        stored = self.node().get_geom(0).get_vertex_data().get_array(0)
        shape = self._patch.grid.rim.shape[1] ** 2, self._layout.words
        return np.ndarray(shape, np.float32, memoryview(stored).cast("B"))

    def _show(self, path: core.NodePath, vertices: Array, has_skirt: bool) -> list[meshes.Surface]:
        if not (has_skirt and self._skirt_m):
            return self._patch.show(path, self._layout, vertices)
        feet = vertices[self._patch.grid.rim.ravel()]
        heights = feet[:, self._layout.heights]
        # Along a coarser edge, our vertices do not blend quite in step with its two ends.
        feet[:, self._layout.heights] = heights - (self._skirt_m + np.abs(heights[:, 0] - heights[:, -1]).max())
        return self._patch.skirted.show(path, self._layout, np.concatenate([vertices, feet]))
