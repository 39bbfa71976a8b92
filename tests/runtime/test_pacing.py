import pytest

from streamer.runtime import pacing


class Clock:
    now = 100.0

    def perf_counter(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    return clock


def paced(clock, frame_s, polls_per_frame=1):
    pacer = pacing.Pacer()
    pacer.is_enabled = True
    for _ in range(10):
        clock.now += frame_s
        for _ in range(polls_per_frame):
            pacer.note_poll()
    return pacer


@pytest.mark.parametrize("polls_per_frame", [1, 3])
def test_work_waits_for_the_end_of_a_frame(clock, polls_per_frame):
    pacer, delays = paced(clock, 0.02, polls_per_frame), []
    for _ in range(4):
        delays.append(pacer.delay_s())
        clock.now += 0.0065
    assert delays == pytest.approx([0.0124, 0.0059, 0, 0.0129])


@pytest.mark.parametrize("frame_s", [0.001, 0.1])
def test_a_loop_that_is_not_a_frame_rate_holds_nothing_back(clock, frame_s):
    assert paced(clock, frame_s).delay_s() == 0


def test_work_goes_on_when_the_game_stops_polling_or_waits_for_it(clock):
    stopped, waiting = paced(clock, 0.02), paced(clock, 0.02)
    waiting.note_wait()
    assert stopped.delay_s() == waiting.delay_s() == 0
