"""glTF 2.0, read into arrays. Nothing here knows an engine, so it can run in any process.

    schema, document                     the JSON, checked, and the bytes that it names
    nodes, geometry, materials, tracks   what the file means, in glTF's own axes
    baking and the rest                  all of that laid out for an engine to copy, as the values in `baked`

A fault that leaves the model's shape in doubt is an `InvalidInputError`. What can be left out or put right is a
warning, which travels with the result. Matrices act on row vectors, so a child's comes first: `net = local @ parent`.
"""
