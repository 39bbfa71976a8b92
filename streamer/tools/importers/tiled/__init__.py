"""A Tiled map as a world.

`documents` reads each of Tiled's files, XML or JSON, into the one `schema`. `layers` flattens the groups, `cells`
decodes tile layers, `objects` turns objects into nodes, and `artwork` gathers tilesets and images. `conversion` makes
of them all that the world will hold, with the index of `formats.tile_map`, before `writing` touches the world.
"""
