"""Georeferenced rasters as one mosaic in metres.

    rasters      which files there are, and what they hold
    projection   the world's projection, and where each file lies in it
    layout       the spacing and the channel
    readers      the files that are open
    mosaic       the files' values on a grid of the world
    filling      heights for voids, from the ground near them
    lakes        which wide voids are holes in the ground, and which are the sea around it
    pieces       the job that makes one square of the world, anywhere
    workers      threads, processes or a cluster
    resuming     which pieces are done
    importing    all of that in order

A sample depends only on where it stands, never on which piece it falls in. That is why there are no seams, and why the
pieces may be made in any order, by anyone.
"""
