"""The island's scenes: villages of furnished cottages, and ships off the shore."""

import math
from typing import Any

import numpy as np

from streamer.model.grid import Array
from streamer.tools.island import landscape

MAIN_SCENE = "scenes/island.json"
VILLAGE_M = 42

_COTTAGE_SCENE = "scenes/cottage.json"
_VILLAGES, _SHIPS = 22, 14


def choose_sites(heights: Array, rng: np.random.Generator) -> Array:
    """Gentle lowland, spread well apart."""
    places = rng.uniform(-landscape.ISLAND_M, landscape.ISLAND_M, (4000, 2))
    y, steepness = landscape.height_at(heights, *places.T), landscape.slope_at(heights, *places.T)
    return _spread(places[(y > 6) & (y < 30) & (steepness < 0.15)], 190, _VILLAGES)


def scenes(heights: Array, sites: Array, rng: np.random.Generator) -> dict[str, Any]:
    places = rng.uniform(-landscape.ISLAND_M, landscape.ISLAND_M, (2000, 2))
    y = landscape.height_at(heights, *places.T)
    ships = [
        _node(f"Ship {number}", "ship", (x, 0, z), rng.uniform(0, 360), Bounds=[24, 30, 24])
        for number, (x, z) in enumerate(_spread(places[(y > -8) & (y < -3)], 250, _SHIPS).tolist(), 1)
    ]
    villages = [_village(f"Village {number}", x, z, heights, rng) for number, (x, z) in enumerate(sites.tolist(), 1)]
    table = _node("Table", "table", (1.6, 0, 4.2), 20, AssetList=[_node("Lamp", "lamp", (1.7, 0.8, 4.2), 0)])
    house = _node("House", "house", (0, 0, 0), 0, Bounds=[7, 12, 6], Scripts=[{"Type": "Door", "Locked": False}])
    return {MAIN_SCENE: {"AssetList": villages + ships}, _COTTAGE_SCENE: {"AssetList": [house, table]}}


def _village(name: str, x: float, z: float, heights: Array, rng: np.random.Generator) -> dict[str, Any]:
    y = float(landscape.height_at(heights, x, z))
    cottages: list[dict[str, Any]] = []
    for radius, count in ((17, 5), (34, int(rng.integers(5, 10)))):
        for angle in (np.arange(count) + rng.uniform(0, 0.35, count)) * math.tau / count:
            at = x + radius * math.sin(angle), y, z + radius * math.cos(angle)
            cottage = _node(f"{name} cottage {len(cottages) + 1}", "", at, math.degrees(angle) + 180)
            cottages.append(cottage | {"Type": 1, "Source": _COTTAGE_SCENE})
    return _node(name, "tower", (x, y, z), 0, AssetList=cottages)


def _node(name: str, model: str, position: tuple[float, ...], heading: float, **more: Any) -> dict[str, Any]:
    return {
        "Name": name,
        "Source": f"models/{model}.glb",
        "Position": [round(each, 2) for each in position],
        "Rotation": [0, round(heading % 360), 0],
        **more,
    }


def _spread(places: Array, apart_m: float, count: int) -> Array:
    chosen: list[Array] = []
    while len(places) and len(chosen) < count:
        chosen.append(places[0])
        places = places[np.hypot(*(places - places[0]).T) > apart_m]
    return np.array(chosen)
