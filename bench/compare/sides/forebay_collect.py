"""Forebay's collectors."""

import functools
import itertools
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

import forebay
from compare import cartpole
from compare.measuring import Meter, Reading, Turn, memory_of, require, timed
from compare.pong import pong


def native(share: float, workers: int = cartpole.WORKERS) -> Iterator[Turn]:
    capacity, count = int(cartpole.CAPACITY * share), max(2, int(workers * share))
    names = (f"turn{number}" for number in itertools.count())
    with forebay.serve() as client:
        table = client.create_table("replay", capacity)

        def turn(seconds: float) -> Reading:
            collector = client.create_collector(next(names), "async", tables=[table])
            collector.publish(cartpole.weights())
            command = [sys.executable, "-m", "forebay", "work", "--server", client.address]
            command += ["--collector", collector.name, "--processes", str(count), "--seed", "0"]
            command += ["--env", cartpole.ENV, "--num-envs", "64"]
            with subprocess.Popen([*command, "--policy", "mlp", "--head", "categorical"]) as work:
                try:
                    while collector.frames < capacity or _senders(collector) < count:
                        require(work.poll() is None, "the workers have ended")
                        time.sleep(0.1)
                    # Frames that wait in the daemon are not counted until they are stored.
                    meter, first = Meter(), table.status()["inserted"]
                    time.sleep(seconds)
                    reading = meter.read(table.status()["inserted"] - first)
                finally:
                    work.terminate()
            client.delete_collector(collector.name)
            cartpole.check(table.sample(10_000))
            return reading

        yield turn


def _senders(collector: forebay.Collector) -> int:
    return sum(worker["frames"] > 0 for worker in collector.status()["workers"])


def _rounds(collector: forebay.Collector, at_random: bool = False) -> Turn:
    collector.next()
    return timed(
        lambda: dict(collector.next()),
        lambda batch: cartpole.check(batch, batch["collector/mask"], at_random),
        lambda batch: int(np.count_nonzero(batch["collector/mask"])),
    )


def sync(share: float, envs: int) -> Iterator[Turn]:
    from compare.policy import Policy

    with forebay.serve() as client:
        collector = client.create_collector(
            "train", num_workers=cartpole.WORKERS, frames_per_batch=cartpole.frames_per_batch(envs)
        )
        collector.spawn_workers(cartpole.WORKERS, cartpole.ENV, Policy, num_envs=envs, seed=0)
        yield _rounds(collector)


def stragglers(share: float, sleeps: list[float]) -> Iterator[Turn]:
    with forebay.serve() as client:
        collector = client.create_collector(
            "train",
            num_workers=len(sleeps),
            frames_per_batch=cartpole.STRAGGLERS_BATCH,
            quota="elastic",
        )
        envs = [functools.partial(cartpole.Slow, sleep) for sleep in sleeps]
        collector.spawn_workers(len(sleeps), envs, seed=0)
        yield _rounds(collector, at_random=True)


def frame_memory(share: float) -> Iterator[Turn]:
    capacity = max(1000, int(100_000 * share))
    # A worker that falls behind uses images up to half a ring old, which a small table's default
    # ring has no room for. Random play repeats some images; these frames still go round the ring.
    images, frames = (None, capacity * 5 // 4) if share >= 1 else (capacity * 11 // 5, capacity * 3)

    def turn(_seconds: float) -> Reading:
        with forebay.serve() as client:
            meter = Meter()
            table = client.create_table("replay", capacity, frame_stack=4, frame_capacity=images)
            collector = client.create_collector(
                "train", "async", tables=[table], total_frames=frames
            )
            collector.spawn_workers(2, pong, num_envs=4, seed=0).wait()
            assert client.pid is not None
            reading = meter.read(memory_of(client.pid, "VmRSS") / capacity)
            require(len(table) == capacity, "frames left the table early")
            sample = table.sample(64, slice_len=2)
        before, after = sample["observation"], sample["next/observation"]
        require(np.array_equal(before[:, :, 1:], after[:, :, :-1]), "a stack does not move on")
        require(np.array_equal(before[:, 1], after[:, 0]), "a stack does not follow the last")
        return reading

    yield turn
