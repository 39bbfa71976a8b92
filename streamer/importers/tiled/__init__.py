"""A Tiled map as a world.

`documents` reads each of Tiled's files, XML or JSON, into the one `schema`. `cells` decodes tile layers, `objects`
turns objects into nodes, and `artwork` gathers tilesets and images. `conversion` writes them all, with an index that
says how to draw them. docs/pygame.md describes that index.
"""
