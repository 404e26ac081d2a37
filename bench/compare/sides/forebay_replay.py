"""Forebay's tables, from a Python trainer in another process than the daemon's."""

import collections
import contextlib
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
    size, checker, model = rows.SAMPLED["small"], rows.Checker("small"), rows.Priorities(share)
    with (
        _filled("small", share, sampler="prioritized", alpha=rows.ALPHA) as table,
        table.samples(size, beta=rows.BETA, prefetch=prefetch) as ahead,
    ):

        def sample_and_update() -> dict[str, Any]:
            sample = dict(next(ahead))
            table.update_priorities(sample["sample/key"], rows.PRIORITIES, wait=False)
            model.update(sample["sample/key"])
            return sample

        def check(sample: dict[str, Any]) -> None:
            checker.rows(sample)
            model.check(table.sample(size))

        yield timed(sample_and_update, check, finish=table.flush)


def slices(share: float, prefetch: int = 0) -> Iterator[Turn]:
    parts, checker = rows.Writes("small", share), rows.Checker("small")
    with (
        _filled("small", share) as table,
        table.samples(rows.SLICES, slice_len=rows.SLICE_LENGTH, prefetch=prefetch) as ahead,
    ):

        def write_and_sample() -> dict[str, Any]:
            table.extend(parts.next())
            return dict(next(ahead))

        def check(sample: dict[str, Any]) -> None:
            parts.check(table.status()["inserted"])
            checker.slices(sample)

        yield timed(write_and_sample, check)


def writes(share: float, kind: str, threads: int = 1, wait: bool = True) -> Iterator[Turn]:
    """With several threads, a call hands one write over and waits for the oldest."""
    parts, checker = rows.Writes(kind, share), rows.Checker(kind)
    under_way: collections.deque[Future[Any]] = collections.deque()
    with _filled(kind, share, tcp=True) as table, ThreadPoolExecutor(threads) as pool:

        def await_all_but(count: int = 0) -> None:
            while len(under_way) > count:
                under_way.popleft().result()

        def finish() -> None:
            await_all_but()
            table.flush()

        def write() -> None:
            if not wait:
                table.extend(parts.next(), wait=False)
            elif threads == 1:
                table.extend(parts.next())
            else:
                under_way.append(pool.submit(table.extend, parts.next()))
                await_all_but(threads)

        def check(_none: None) -> None:
            finish()
            parts.check(table.status()["inserted"])
            checker.rows(table.sample(rows.SAMPLED[kind]))

        yield timed(write, check, finish=finish)
