"""Tile maps and assets for pygame-ce. docs/pygame.md is the manual."""

from streamer.extras import needed

with needed("pygame", "Drawing with pygame"):
    from streamer.engines.pygame.assets import asset_decoders
    from streamer.engines.pygame.collisions import Shape
    from streamer.engines.pygame.tile_map import TileMap
    from streamer.engines.pygame.view import View

__all__ = ["Shape", "TileMap", "View", "asset_decoders"]
