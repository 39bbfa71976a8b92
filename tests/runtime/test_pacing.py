import sys

import pytest

from streamer.runtime import pacing


class Clock:
    now = 100.0
    busy = 0.0

    def thread_time(self):
        return self.busy

    def pthread_getcpuclockid(self, thread):
        return 1

    def clock_gettime(self, clock):
        return self.busy

    def perf_counter(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    return clock


def paced(clock, frame_s, polls_per_frame=1, busy_s=0):
    pacer = pacing.Pacer()
    pacer.is_enabled = True
    for _ in range(10):
        clock.now += frame_s
        clock.busy += busy_s
        for _ in range(polls_per_frame):
            pacer.note_poll()
    return pacer


@pytest.mark.parametrize("polls_per_frame", [1, 3])
def test_work_waits_for_the_end_of_a_frame(clock, polls_per_frame):
    pacer, delays = paced(clock, 0.02, polls_per_frame), []
    for _ in range(4):
        delays.append(pacer.delay_s())
        clock.now += 0.0065
    assert delays == pytest.approx([0.012, 0.0055, 0, 0.0125])


def test_work_waits_longer_for_a_busier_game_but_is_never_shut_out(clock):
    delays = [paced(clock, 0.02, busy_s=busy_s).delay_s() for busy_s in (0.014, 0.02)]
    assert delays == pytest.approx([0.0146, 0.016])


@pytest.mark.parametrize("frame_s", [0.001, 0.1])
def test_a_loop_that_is_not_a_frame_rate_holds_nothing_back(clock, frame_s):
    assert paced(clock, frame_s).delay_s() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows another thread's processor time")
def test_work_waits_for_a_game_that_was_kept_off_its_core(clock):
    pacer = paced(clock, 0.02, busy_s=0.009)
    clock.now += 0.013
    clock.busy += 0.006
    assert pacer.delay_s() == pytest.approx(0.003)
    clock.busy += 0.003
    assert pacer.delay_s() == 0


def test_work_goes_on_when_the_game_stops_polling_or_waits_for_it(clock):
    stopped, waiting = paced(clock, 0.02), paced(clock, 0.02)
    waiting.note_wait()
    assert stopped.delay_s() == waiting.delay_s() == 0
