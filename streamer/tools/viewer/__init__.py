"""The windows that `streamer view` opens. Each imports its engine, so the command imports only the one that it needs.

`flat` shows tile maps with pygame. `solid` shows all else with Panda3D: `survey` finds where to stand, `outlook`
how far to see, `scenery` dresses the world, `pilot` steers and `overlay` reports.
"""
