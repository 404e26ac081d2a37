"""Forebay's tables, from a Python trainer in another process than the daemon's."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import forebay
from compare import rows
from compare.measuring import Turn, timed


@contextlib.contextmanager
def _filled(kind: str, share: float, tcp: bool = False, **options: Any) -> Iterator[forebay.Table]:
    with forebay.serve(transport="grpc" if tcp else "shared") as client:
        capacity = rows.capacity(kind, share)
        table = client.create_table("replay", capacity, seed=0, **options)
        for part in rows.filling(kind, capacity):
            table.extend(part)
        yield table


# `dict` makes an array of every column, as the peers' samples have.


def uniform(
    share: float, kind: str, prefetch: int | None = None, tcp: bool = False, times: int = 1
) -> Iterator[Turn]:
    size = rows.SAMPLED[kind]
    with (
        _filled(kind, share * times, tcp) as table,
        table.samples(size, prefetch=prefetch) as ahead,
    ):
        yield timed(lambda: dict(next(ahead)), rows.Checker(kind).rows)


def prioritized(share: float, prefetch: int | None = None) -> Iterator[Turn]:
    with (
        _filled("small", share, sampler="prioritized", alpha=rows.ALPHA) as table,
        table.samples(rows.SAMPLED["small"], beta=rows.BETA, prefetch=prefetch) as ahead,
    ):

        def sample_and_update() -> dict[str, Any]:
            sample = dict(next(ahead))
            table.update_priorities(sample["sample/key"], rows.PRIORITIES, wait=False)
            return sample

        # So that even a brief turn's samples were drawn after an update.
        for _ in range(2 * (prefetch or 2) + 2):
            sample_and_update()
            table.flush()
        yield timed(sample_and_update, rows.Checker("small").weighted, finish=table.flush)


def slices(share: float, prefetch: int = 0) -> Iterator[Turn]:
    writes = itertools.cycle(rows.writes("small"))
    with (
        _filled("small", share) as table,
        table.samples(rows.SLICES, slice_len=rows.SLICE_LENGTH, prefetch=prefetch) as ahead,
    ):

        def write_and_sample() -> dict[str, Any]:
            table.extend(next(writes))
            return dict(next(ahead))

        yield timed(write_and_sample, rows.Checker("small").slices)


def writes(share: float, kind: str, threads: int = 1) -> Iterator[Turn]:
    """With several threads, a call hands one write over and waits for the oldest."""
    parts, checker = itertools.cycle(rows.writes(kind)), rows.Checker(kind)
    under_way: collections.deque[Future[Any]] = collections.deque()
    with _filled(kind, share, tcp=True) as table, ThreadPoolExecutor(threads) as pool:

        def await_all_but(count: int = 0) -> None:
            while len(under_way) > count:
                under_way.popleft().result()

        def write() -> None:
            if threads == 1:
                table.extend(next(parts))
            else:
                under_way.append(pool.submit(table.extend, next(parts)))
                await_all_but(threads)

        def check(_none: None) -> None:
            checker.rows(table.sample(rows.SAMPLED[kind]))

        yield timed(write, check, finish=await_all_but)
