"""A Tiled map, or a world of them, as a world.

Reading: `documents` reads each of Tiled's files, XML or JSON, into the one `schema`, and `references` finds those that
it names. `worlds` lists a world's maps, and `maps` reads each: `layers` flattens its groups, `cells` decodes its tile
layers and `objects` completes its objects, with the tilesets of `artwork` and the project's `classes`.

Converting: `conversion` makes of them all that the world will hold, with the index of `formats.tile_map`. `projection`
finds each map its place, `merging` joins layers of one name, and `numbering` and `naming` give tiles and objects the
gids and names that saves already know them by. Then `writing` changes the world.
"""
