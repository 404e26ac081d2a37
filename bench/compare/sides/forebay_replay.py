"""Forebay's tables, from a Python trainer in another process than the daemon's."""

import contextlib
import itertools
from collections.abc import Iterator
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
    with _filled(kind, share * times, tcp) as table, table.samples(size, prefetch=prefetch) as ahead:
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


def slices(share: float) -> Iterator[Turn]:
    writes = itertools.cycle(rows.writes("small"))
    with _filled("small", share) as table:

        def write_and_sample() -> dict[str, Any]:
            table.extend(next(writes))
            return dict(table.sample(rows.SLICES, slice_len=rows.SLICE_LENGTH))

        yield timed(write_and_sample, rows.Checker("small").slices)


def writes(share: float, kind: str) -> Iterator[Turn]:
    parts, checker = itertools.cycle(rows.writes(kind)), rows.Checker(kind)
    with _filled(kind, share, tcp=True) as table:
        yield timed(
            lambda: table.extend(next(parts)),
            lambda _keys: checker.rows(table.sample(rows.SAMPLED[kind])),
        )
