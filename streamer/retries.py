"""When to try again. Everything that retries asks here."""

from streamer.errors import is_passing

_QUICK_WAITS_S = (0.02, 0.1, 0.3)
_SLOW_WAITS_S = (1.0, 2.0, 4.0, 8.0)


def wait_s(error: BaseException, attempts: int) -> float | None:
    """How long to wait after that many failed attempts, or None if another would fail in the same way."""
    waits = _QUICK_WAITS_S + _SLOW_WAITS_S
    return waits[min(attempts, len(waits)) - 1] if is_passing(error) else None


def quick_wait_s(error: BaseException, attempts: int) -> float | None:
    """The same, but None as soon as it is time to report the error."""
    return wait_s(error, attempts) if attempts <= len(_QUICK_WAITS_S) else None
