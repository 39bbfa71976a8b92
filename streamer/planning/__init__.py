"""Decisions: what is wanted, in what order, what to drop and what may be delivered. No I/O; time is an argument.

Everything that can be loaded (a chunk, a node, an asset, or a *page* that lists some of those) has a *slot* in one
`Table` of numpy columns, and one life cycle. A window has a *lane* on each of its channels, which is the array of
slots that it wants, nearest first. So every question is a mask over a lane, and Python runs only for an item that
is really read or delivered.

One chunk, from window to event:

1. `view`      The window crosses a quarter-chunk step, so its lanes are aimed at a new `Footprint`.
2. `lane`      The lane wants the page of the field there. Once that is read, it wants the chunk that it lists.
3. `loading`   The chunk goes into a batch, in its lane's turn, if `memory` has room. Then it is decoded.
4. `delivery`  It is found ready in the lane, and joins a run of events.
5. `handover`  `poll` takes its event from the run.

If the world changes later, `staleness` says what to read again, and `changes` swaps the new for the old.

Nothing here takes a lock. The runtime holds one around every call.
"""
