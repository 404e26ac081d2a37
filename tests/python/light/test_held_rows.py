"""Rows that a queue holds for a sampler: confirmations that are cut short, and a full queue."""

import os
import signal
import threading
from contextlib import contextmanager

import pytest

import forebay
from daemons import paused
from support import PATIENCE, wait_until


class Interrupted(BaseException):
    pass


@contextmanager
def interrupted_soon():
    def interrupt(number, frame):
        raise Interrupted

    before = signal.signal(signal.SIGUSR1, interrupt)
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGUSR1])
    timer.start()
    try:
        with pytest.raises(Interrupted):
            yield
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, before)


def make_queue(client, capacity, times=1):
    return client.create_table("q", capacity, sampler="fifo", remover=None, max_times_sampled=times)


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize("cause", ["interrupt", "timeout"])
def test_a_confirmation_that_is_cut_short_skips_no_row(client, cause, reopen):
    queue = make_queue(client, 100)
    queue.extend({"x": range(8)})
    samples = queue.samples(2, prefetch=2, timeout=PATIENCE)
    assert next(samples)["x"].tolist() == [0, 1]
    # The second batch is ready by the time that the third is counted.
    wait_until(lambda: sum(client.transport_status()["batches"].values()) == 3)
    with paused(client.pid):
        for _ in range(2):
            if cause == "interrupt":
                with interrupted_soon():
                    next(samples)
            else:
                with pytest.raises(forebay.Timeout, match="to confirm a sample"):
                    samples.next(0.1)
    if reopen:
        samples.close()
        samples = queue.samples(2, timeout=PATIENCE)
    with samples:
        assert [next(samples)["x"].tolist() for _ in range(3)] == [[2, 3], [4, 5], [6, 7]]
    assert len(queue) == 0


def test_a_kept_sample_is_not_lost_to_an_out_that_it_does_not_fit(client):
    queue = make_queue(client, 100)
    queue.extend({"x": range(4)})
    right, wrong = queue.empty_batch(2), forebay.Batch({"x": [0.5, 0.5], "sample/key": [0, 0]})
    with queue.samples(2, prefetch=2, timeout=PATIENCE) as samples:
        wait_until(lambda: sum(client.transport_status()["batches"].values()) == 2)
        with paused(client.pid), pytest.raises(forebay.Timeout):
            samples.next(0.1)
    with pytest.raises(forebay.InvalidArgument, match="float64"):
        queue.sample(2, out=wrong, timeout=PATIENCE)
    found = [queue.sample(2, out=right, timeout=10)["x"].tolist() for _ in range(2)]
    assert sorted(found) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(("times", "held"), [(1, 6), (2, 3)])
def test_a_writer_is_told_how_many_rows_are_held(client, times, held):
    queue = make_queue(client, 8, times)
    queue.extend({"x": range(8)})
    with pytest.raises(forebay.Timeout, match="has no remover; nothing was written"):
        queue.add({"x": 8}, timeout=0)
    with queue.samples(2, prefetch=3):
        wait_until(lambda: queue.status()["sampled"] == 6)
        with pytest.raises(forebay.Timeout, match=f"8 of 8 frames.*; {held} of them are held"):
            queue.add({"x": 8}, timeout=0)
