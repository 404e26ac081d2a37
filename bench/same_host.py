"""What a sample costs a Python trainer in another process, through shared memory and gRPC."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import forebay


def fill(table: forebay.Table, rows: int, shape: tuple[int, ...], dtype: type[Any]) -> None:
    """Each observation holds its key, modulo 251."""
    for first in range(0, rows, 1000):
        marks = np.arange(first, min(first + 1000, rows)) % 251
        observations = np.empty((len(marks), *shape), dtype)
        observations.T[...] = marks
        flags = np.zeros(len(marks), bool)
        after = {"reward": marks, "terminated": flags, "truncated": flags, "done": flags}
        table.extend(
            {
                "observation": observations,
                "action": np.zeros((len(marks), 6), np.float32),
                "next": {"observation": observations, **after},
            }
        )


def time_samples(table: forebay.Table, size: int, streamed: bool, seconds: float) -> float:
    """Microseconds a sample, with one value of each checked."""
    with table.samples(size, prefetch=None if streamed else 0) as samples:

        def take_for(duration: float) -> float:
            count, began = 0, time.perf_counter()
            while (spent := time.perf_counter() - began) < duration:
                batch = next(samples)
                if batch["next/observation"].item(-1) != batch["sample/key"].item(-1) % 251:
                    raise SystemExit("a sampled frame is wrong")
                count += 1
            return 1e6 * spent / count

        take_for(seconds / 4)
        return take_for(seconds)


def alternate(first: Callable[[], float], second: Callable[[], float], runs: int) -> str:
    pairs = [(first(), second()) for _ in range(runs)]
    medians = [statistics.median(times) for times in zip(*pairs, strict=True)]
    ratio = statistics.median(slow / fast for fast, slow in pairs)
    return f"{medians[0]:>8.0f} {medians[1]:>8.0f} {ratio:>6.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="of each run")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--share", type=float, default=1, help="of the usual number of rows")
    flags = parser.parse_args()

    print(f"{'Microseconds a sample':<32} {'shared':>8} {'gRPC':>8} {'ratio':>6}")
    workloads = [
        ("small", 256, 1_000_000, (17,), np.float32),
        ("pixel", 32, 50_000, (4, 84, 84), np.uint8),
    ]
    for name, size, rows, shape, dtype in workloads:
        with forebay.serve(transport="shared") as client:
            capacity = max(1, int(rows * flags.share))
            near = client.create_table(name, capacity, seed=0)
            fill(near, capacity, shape, dtype)
            far = forebay.connect(client.address, transport="grpc").table(name)
            for streamed in True, False:
                shared, remote = (
                    partial(time_samples, table, size, streamed, flags.seconds)
                    for table in (near, far)
                )
                label = f"{size} {name} rows, {'prefetched' if streamed else 'one at a time'}"
                print(f"{label:<32} {alternate(shared, remote, flags.runs)}", flush=True)


if __name__ == "__main__":
    main()
