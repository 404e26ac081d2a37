"""Sweeps trainers and workers up to the machine's cores, each beside as many bare loops.

The GPU check carries this file alone, so it imports only NumPy and Forebay.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import forebay

Columns = dict[str, NDArray[Any]]
Rate = Callable[[int, float], float]

BATCH = 32
IMAGES = (4, 84, 84)
CEILINGS = Path(__file__).parent.parent / "build/bin/forebay_bench_ceilings"
# By count, the share of the bare rate that is the aim on a machine with TARGET_CORES.
TARGET_CORES = 16
TRAINER_TARGETS = {8: 0.7}
WORKER_TARGETS = {12: 0.6}

# Filled before the pool is forked, so that all bare gathers read one copy, as all trainers do.
_stored: Columns = {}


def pixel_rows(count: int) -> Columns:
    """Every byte of a row's images follows from its action, which is its number."""
    numbers = np.arange(count)
    shades = numbers.astype(np.uint8).reshape(-1, 1, 1, 1)
    return {
        "observation": np.broadcast_to(shades, (count, *IMAGES)).copy(),
        "next/observation": np.broadcast_to(~shades, (count, *IMAGES)).copy(),
        "action": numbers,
        "next/reward": np.zeros((count, 1), np.float32),
        **{
            f"next/{end}": np.zeros((count, 1), bool) for end in ("terminated", "truncated", "done")
        },
    }


def check_pixels(sample: Mapping[str, Any]) -> None:
    shades = sample["action"].astype(np.uint8).reshape(BATCH, 1, 1, 1)
    if (sample["observation"] != shades).any() or (sample["next/observation"] != ~shades).any():
        raise RuntimeError("a sample's images are not those of its rows")


def batches_a_second(draw: Callable[[], Columns], start: float, seconds: float) -> float:
    """Warms up until `start`, which all processes of a turn share."""
    sample, count = draw(), 0
    while (began := time.monotonic()) < start:
        draw()
    while (now := time.monotonic()) < began + seconds:
        sample, count = draw(), count + 1
    check_pixels(sample)
    return count / (now - began)


def gather(start: float, seconds: float) -> float:
    random = np.random.default_rng(os.getpid())
    batch = {name: column[:BATCH].copy() for name, column in _stored.items()}

    def draw() -> Columns:
        rows = random.integers(len(_stored["action"]), size=BATCH)
        for name, column in _stored.items():
            # The default mode would gather into a buffer first.
            column.take(rows, 0, batch[name], "clip")
        return batch

    return batches_a_second(draw, start, seconds)


def train(address: str, start: float, seconds: float) -> float:
    with forebay.connect(address) as client, client.table("pixels").samples(BATCH) as samples:
        return batches_a_second(lambda: dict(next(samples)), start, seconds)


def side_by_side(pool: Pool, work: Callable[[float, float], float]) -> Rate:
    def rate(count: int, seconds: float) -> float:
        start = time.monotonic() + seconds / 2
        return sum(pool.starmap(work, [(start, seconds)] * count, chunksize=1))

    return rate


def bare_loops(program: Path, count: int, seconds: float) -> float:
    return float(subprocess.check_output([program, "loops", str(seconds), str(count)]))


def mlp_weights() -> dict[str, NDArray[np.float32]]:
    random = np.random.default_rng(0)
    return {
        f"{layer}.{name}": (random.uniform(-1, 1, shape) / inputs**0.5).astype(np.float32)
        for layer, inputs, outputs in [(0, 4, 64), (2, 64, 64), (4, 64, 2)]
        for name, shape in [("weight", (outputs, inputs)), ("bias", (outputs,))]
    }


def collect(client: forebay.Client, table: forebay.Table, count: int, seconds: float) -> float:
    """Frames a second that native CartPole workers store in a full table."""
    collector = client.create_collector("workers", "async", tables=[table])
    collector.publish(mlp_weights())
    command = [sys.executable, "-m", "forebay", "work", "--server", client.address]
    command += ["--collector", collector.name, "--processes", str(count), "--seed", "0"]
    command += ["--env", "CartPole-v1", "--num-envs", "64", "--policy", "mlp"]
    capacity = table.status()["options"]["capacity"]

    def is_steady() -> bool:
        senders = sum(worker["frames"] > 0 for worker in collector.status()["workers"])
        return senders == count and len(table) == capacity

    with subprocess.Popen([*command, "--head", "categorical"], stderr=subprocess.PIPE) as work:
        try:
            while not is_steady():
                if work.poll() is not None:
                    raise RuntimeError(f"the workers have ended: {work.communicate()[1].decode()}")
                time.sleep(0.05)
            first, began = table.status()["inserted"], time.monotonic()
            time.sleep(seconds)
            rate: float = (table.status()["inserted"] - first) / (time.monotonic() - began)
        finally:
            work.terminate()
            work.communicate()
    client.delete_collector(collector.name)
    sample = table.sample(10_000)
    before, after = sample["observation"], sample["next/observation"]
    if not np.allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-5):
        raise RuntimeError("a frame's cart did not move as its velocity says")
    return rate


def counts_up_to(most: int) -> list[int]:
    return sorted({count for count in (1, 2, 4, 8, 12, 16, 32, 64) if count < most} | {most})


def sweep(
    heading: str, ours: Rate, bare: Rate, targets: dict[int, float], flags: argparse.Namespace
) -> None:
    print(f"\n| {heading} | Forebay | Bare | Ratio | Range | Target |\n" + "|---" * 6 + "|")
    for count in counts_up_to(flags.cores):
        pairs = [
            (ours(count, flags.seconds), bare(count, flags.seconds)) for _ in range(flags.repeats)
        ]
        ratios = [mine / theirs for mine, theirs in pairs]
        ratio, verdict = statistics.median(ratios), ""
        if flags.cores >= TARGET_CORES and count in targets:
            verdict = f"{targets[count]}" + ("" if ratio >= targets[count] else ", missed")
        mine, theirs = map(statistics.median, zip(*pairs, strict=True))
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        cells = count, f"{mine:,.0f}", f"{theirs:,.0f}", f"{ratio:.2f}", spread, verdict
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench cores", description=__doc__.splitlines()[0])
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--cores", type=int, default=cores, help="the most trainers and workers")
    parser.add_argument("--rows", type=int, default=50_000, help="in the table of pixel rows")
    parser.add_argument("--seconds", type=float, default=2, help="of each turn")
    parser.add_argument("--repeats", type=int, default=5, help="pairs of turns for each count")
    parser.add_argument("--ceilings", type=Path, default=CEILINGS, help="the bare loops' program")
    flags = parser.parse_args()
    print(f"{cores} cores")
    _stored.update(pixel_rows(flags.rows))
    # The pool comes first, since a process that has a client must not fork.
    with multiprocessing.get_context("fork").Pool(flags.cores) as pool, forebay.serve() as client:
        pixels = client.create_table("pixels", flags.rows, seed=0)
        for first in range(0, flags.rows, 500):
            pixels.extend({name: column[first : first + 500] for name, column in _stored.items()})
        trainers = side_by_side(pool, functools.partial(train, client.address))
        heading = f"Trainers: batches of {BATCH} pixel rows a second"
        sweep(heading, trainers, side_by_side(pool, gather), TRAINER_TARGETS, flags)

        table = client.create_table("cartpole", 20 * flags.rows, seed=0)
        workers = functools.partial(collect, client, table)
        loops = functools.partial(bare_loops, flags.ceilings)
        sweep("Native workers: frames a second", workers, loops, WORKER_TARGETS, flags)


if __name__ == "__main__":
    main()
