"""How many requests and round trips a first window costs, at 40 ms of latency."""

from collections.abc import Iterator
from pathlib import Path

import streamer
from bench import city
from bench.measuring import Row
from bench.server import Host


def run(scratch: Path) -> Iterator[Row]:
    pack = city.build(scratch, assets=20)
    with Host(scratch, 0.04).running() as host:
        for state, allowed in (("Cold", 40), ("Warm", 2)):
            host.visits.clear()
            with streamer.open(f"{host.url}/{pack.name}", cache=scratch / "cache") as world:
                world.add_window(streamer.Circle(2000, 2000, 256))
                events = list(world.poll_until_settled())
            assets = {event.value for event in events if isinstance(event, streamer.AssetLoaded)}
            assert assets == set(map(city.model, range(20)))
            requests, trips = len(host.visits), host.round_trips()
            yield Row(f"{state} 256 m window over HTTP, requests", str(requests), str(allowed), requests / allowed, 1)
            if state == "Cold":
                yield Row("Cold 256 m window over HTTP, round trips", str(trips), "8", trips / 8, 1)
