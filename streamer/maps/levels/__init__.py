"""Levels of detail. Level L is the same channel with blocks, chunks and fields 2^L times as wide.

So the fields of all levels form a quadtree, whose *nodes* are (level, fx, fz), and each is made from its four children
by `halving`. As in a built map, a node has a head, which says what it holds, and tiles. A read goes:

1. `census`: which mount has the fields under the node? If it is one pack with `stored` levels, read it there.
2. Otherwise `pyramid` names the node by the contents of those fields, and asks the `memo` for it,
3. which, the first time, has it made from its children, each by these same steps.
"""
