"""A saved game: what the player has changed, kept apart from the world so that it still holds after a patch.

A change is an *edit*, which the game's process appends to a log in SQLite (`writer`). That is all that it takes for the
change to be safe, and it costs the same however large the save is. The core hears of each edit too, and lays it over
the world at once (`store`). Every so often it *folds* the log into tables that can be read by place and by name.
"""
