"""A scene that an editor saved as glTF, split into nodes and assets.

Reading: `source` finds the files that the scene may name, and `hierarchy` places its nodes. `models` says which of them
are objects and what each one shows, with the levels that `lods` finds by name.

Converting: `extraction` copies a model into a .glb of its own, and `naming` gives objects the names that saves already
know them by. Then `writing` changes the world, through a `folder` that remembers the last import.

A *place* is an index into the hierarchy. Lengths and turns are in glTF's axes until `writing` makes the scene file.
"""
