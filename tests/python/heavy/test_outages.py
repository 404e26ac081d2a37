"""Outages at their real lengths, under default settings. The sleeps are the faults."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import forebay
from daemons import paused
from support import PATIENCE, recorded_warnings, wait_until
from toys import Counter, Troubled


def outlast_a_paused_daemon():
    with forebay.serve() as client, ThreadPoolExecutor() as threads:
        table = client.create_table("t", 1000)
        collector = client.create_collector("c", "async", tables=[table], stall_timeout=40)
        workers = collector.spawn_workers(2, lambda: Troubled(delay=0.01))
        samples = table.samples(4, timeout=PATIENCE)
        next(samples)
        pids = workers.pids
        with paused(client.pid):
            waiting = threads.submit(table.sample, 4)
            time.sleep(45)
        waiting.result()
        before = [worker["frames"] for worker in collector.status()["workers"]]

        def all_have_sent_more():
            now = collector.status()["workers"]
            return all(w["frames"] > n + 100 for w, n in zip(now, before, strict=True))

        wait_until(all_have_sent_more)
        next(samples)
        assert workers.pids == pids
        assert collector.status()["worker_failures"] == 0


def forgive_crashes_after_good_work():
    with forebay.serve() as client:
        collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
        collector.spawn_workers(1, Counter)
        for life in range(4):
            wait_until(lambda life=life: is_working(collector, life))
            if life > 0:
                time.sleep(10)
            os.kill(collector.status()["workers"][0]["pid"], signal.SIGKILL)
        wait_until(lambda: is_working(collector, 4))


def is_working(collector, life):
    before = collector.status()["workers"][0]
    frames = collector.next(PATIENCE)["collector/mask"].sum()
    return frames == 4 and (before["restarts"], before["state"]) == (life, "idle")


def outlast_a_back_end(folder):
    def env():
        (folder / "down").open("a").close()
        if time.time() < (folder / "down").stat().st_mtime + 8:
            raise ConnectionError("the back end is down")
        return Counter()

    with forebay.serve() as client:
        collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
        collector.spawn_workers(1, env)
        assert collector.next(PATIENCE)["collector/mask"].all()
        assert collector.status()["worker_failures"] > 0


def test_workers_outlast_a_paused_daemon_four_kills_and_a_back_end_that_is_down(tmp_path):
    """Side by side, since all three only wait."""
    with recorded_warnings(), ThreadPoolExecutor() as threads:
        faults = [
            threads.submit(outlast_a_paused_daemon),
            threads.submit(forgive_crashes_after_good_work),
            threads.submit(outlast_a_back_end, tmp_path),
        ]
        for fault in faults:
            fault.result()
