"""The core decides what to read, drop and deliver. It runs on a thread or in a child, and speaks only in `messages`.

Everything that can be loaded (a chunk, a node, an asset, or a *page* that lists some of those) is an *item* with a
*slot* in one table of numpy columns, and one life cycle. A window has a *lane* on each of its channels. Each version of
an item gets a *ticket*, a number that is never used again, and that is all that the two sides need to call it.

One chunk, from window to event:

1. `views`      The game says that a window has moved a step, so its lanes are aimed again.
2. `selection`  A lane claims the page of the field there. Once that is read, it claims the chunk that it lists.
3. `backlog`    The chunk joins all other unfinished claims, in order of priority and nearness.
4. `loader`     It is read in a batch, if `memory` has room. Its bytes go straight to the game's process.
5. `decoding`   If it has a decoder, the game's side is asked to run that, and says how large the result is.
6. `outbox`     Its ticket is offered in a *run*. `poll` makes the event, and tells us how much of the run it took.
7. `statuses`   The window is told that it will be ready once it has taken that run.

If the world changes, `invalidation` sends the item through the same steps again. The outbox then finds that the game
holds another ticket, and `swaps` offers the one for the other.

A window with `detail` claims a `quadtree` in step 2, and nodes by their `ranges`. All lanes' trees make one `forest`,
and in step 6 `cuts` offers its chunks as splits and merges.

`planner` takes these steps in turn. All of it is pure: no I/O, no threads, and time is an argument. `driver` gives it
trio, and `child` a process.
"""
