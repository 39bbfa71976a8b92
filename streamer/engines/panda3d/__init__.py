"""Streamed worlds in Panda3D: decoders that make its objects off the game's thread, and a stage that shows them.

A world's (x, y, z) is Panda3D's (x, z, y), so the ground plane is Panda3D's x and y.
"""

from streamer import extras
from streamer.engines.panda3d import heap

with extras.needed("panda3d", "Drawing with Panda3D"):
    from streamer.engines.panda3d.assets import asset_decoders
    from streamer.engines.panda3d.colliders import Colliders
    from streamer.engines.panda3d.depth import split_depth
    from streamer.engines.panda3d.forests import forest_decoder
    from streamer.engines.panda3d.meshes import Model
    from streamer.engines.panda3d.paints import Cover, Imagery, Splat
    from streamer.engines.panda3d.picking import Hit, pick
    from streamer.engines.panda3d.shaders import Shaders
    from streamer.engines.panda3d.stage import Stage
    from streamer.engines.panda3d.terrain import terrain_decoder

heap.freeze_break()

__all__ = [
    "Colliders",
    "Cover",
    "Hit",
    "Imagery",
    "Model",
    "Shaders",
    "Splat",
    "Stage",
    "asset_decoders",
    "forest_decoder",
    "pick",
    "split_depth",
    "terrain_decoder",
]
