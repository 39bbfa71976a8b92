"""The running parts of one open world."""

from msgspec import Struct

from streamer.overlay.save import Save
from streamer.runtime.renewals import Renewals
from streamer.runtime.scheduler import Scheduler


class Session(Struct, frozen=True):
    scheduler: Scheduler
    renewals: Renewals
    save: Save | None = None
