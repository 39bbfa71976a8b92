"""Bullet's shapes, from heights and from models."""

from collections.abc import Iterator

import numpy as np
from panda3d import bullet, core

from streamer.model.grid import Array
from streamer.model.transforms import Vector

KINDS = "mesh", "box", "hull"

_MARGIN_M = 0.01  # Bodies rest this far off a surface. Bullet's own 4 cm shows.


def of_heights(heights: Array, spacing: float) -> bullet.BulletShape | None:
    """The triangles of `world.sample` from (0, 0). Bullet's height field has no holes, and splits squares otherwise."""
    z, x = np.indices(heights.shape) * spacing
    row, numbers = heights.shape[1], np.arange(heights.size).reshape(heights.shape)
    triangles = (numbers[:-1, :-1, None, None] + np.array([[0, 1, row + 1], [0, row + 1, row]])).reshape(-1, 3)
    is_solid = np.isfinite(heights)
    if not len(triangles := triangles[is_solid.ravel()[triangles].all(axis=1)]):
        return None
    points = core.PTA_LVecBase3f.empty_array(heights.size)
    upright = np.where(is_solid, heights, heights[is_solid][0])
    np.asarray(memoryview(points))[:] = np.dstack([x, z, upright]).reshape(-1, 3)
    mesh = bullet.BulletTriangleMesh()
    mesh.add_array(points, core.PTA_int(memoryview(triangles.astype(np.intc).ravel())), False)
    return _of_mesh(mesh)


def of_model(model: core.NodePath, scale: Vector, kind: str) -> tuple[bullet.BulletShape, core.LPoint3] | None:
    """A shape of one of `KINDS` with the scale in it, and where its middle lies. None if the model has no triangles."""
    if not (parts := list(_triangles(model, core.LMatrix4.scale_mat(*scale)))):
        return None
    if kind == "mesh":
        mesh = bullet.BulletTriangleMesh()
        for geom, matrix in parts:
            mesh.add_geom(geom, False, core.TransformState.make_mat(matrix))
        return (_of_mesh(mesh), core.LPoint3()) if mesh.get_num_triangles() else None
    if kind == "hull":
        hull = bullet.BulletConvexHullShape()
        for geom, matrix in parts:
            hull.add_geom(geom, core.TransformState.make_mat(matrix))
        hull.set_margin(_MARGIN_M)
        return hull, core.LPoint3()
    if (bounds := model.get_tight_bounds()) is None:
        return None
    low, high = (np.array(each) * scale for each in bounds)
    box = bullet.BulletBoxShape(core.LVector3(*np.maximum(np.abs(high - low) / 2, _MARGIN_M)))
    box.set_margin(_MARGIN_M)
    return box, core.LPoint3(*(low + high) / 2)


def _of_mesh(mesh: bullet.BulletTriangleMesh) -> bullet.BulletShape:
    shape = bullet.BulletTriangleMeshShape(mesh, dynamic=False)
    shape.set_margin(_MARGIN_M)
    return shape


def _triangles(model: core.NodePath, outer: core.LMatrix4) -> Iterator[tuple[core.Geom, core.LMatrix4]]:
    waiting = [(model.node(), outer)]
    while waiting:
        node, above = waiting.pop()
        if node.is_overall_hidden():
            continue
        matrix = node.get_transform().get_mat() * above
        waiting += ((child, matrix) for child in node.get_children())
        for geom in node.get_geoms() if node.is_geom_node() else ():
            if geom.get_primitive_type() == core.Geom.PT_polygons:
                yield geom, matrix
