"""Reverb, with its server in another process. A row is an item."""

import contextlib
import multiprocessing
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import reverb
import tensorflow as tf
from reverb import structured_writer

from compare import rows
from compare.measuring import Turn, timed

_TABLE = "replay"


def _row(kind: str) -> dict[str, Any]:
    return _split(rows.make(kind, np.arange(1)))[0]


def _split(columns: rows.Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _serve(kind: str, capacity: int, pipe: Connection) -> None:
    table = reverb.Table(
        _TABLE,
        reverb.selectors.Uniform(),
        reverb.selectors.Fifo(),
        capacity,
        reverb.rate_limiters.MinSize(1),
        signature={name: tf.TensorSpec(a.shape, a.dtype) for name, a in _row(kind).items()},
    )
    server = reverb.Server([table])
    pipe.send(server.port)
    pipe.recv()
    server.stop()


class _Writer:
    """Makes items in C++, which is faster than a call of `create_item` for each."""

    def __init__(self, address: str, kind: str) -> None:
        pattern = structured_writer.pattern_from_transform(
            _row(kind), lambda step: {name: column[-1] for name, column in step.items()}
        )
        config = structured_writer.create_config(pattern, _TABLE)
        self._writer = reverb.Client(address).structured_writer([config])

    def write(self, steps: Iterable[dict[str, Any]], unconfirmed: int) -> None:
        for step in steps:
            self._writer.append(step)
        self._writer.flush(unconfirmed)


@contextlib.contextmanager
def _filled(kind: str, share: float) -> Iterator[tuple[str, _Writer]]:
    context, capacity = multiprocessing.get_context("spawn"), rows.capacity(kind, share)
    ours, theirs = context.Pipe()
    server = context.Process(target=_serve, args=(kind, capacity, theirs), daemon=True)
    server.start()
    theirs.close()
    address = f"127.0.0.1:{ours.recv()}"
    writer = _Writer(address, kind)
    for part in rows.filling(kind, capacity):
        writer.write(_split(part), 0)
    yield address, writer
    server.terminate()


def _samples(address: str, kind: str, streams: int) -> Iterator[Any]:
    size = rows.SAMPLED[kind]

    def stream(_number: Any) -> Any:
        dataset = reverb.TrajectoryDataset.from_table_signature(
            address, _TABLE, max_in_flight_samples_per_worker=2 * size
        )
        return dataset.batch(size, drop_remainder=True).map(lambda sample: sample.data)

    together = tf.data.Dataset.range(streams).interleave(
        stream, streams, num_parallel_calls=streams, deterministic=False
    )
    samples: Iterator[Any] = together.prefetch(2).as_numpy_iterator()
    return samples


def uniform(share: float, kind: str, streams: int = 2) -> Iterator[Turn]:
    with _filled(kind, share) as (address, _):
        samples = _samples(address, kind, streams)
        yield timed(lambda: next(samples), rows.Checker(kind).rows)


def writes(share: float, kind: str) -> Iterator[Turn]:
    """Rows are split beforehand, and a write does not wait for the server to confirm it."""
    parts, checker = rows.Writes(kind, share, _split), rows.Checker(kind)
    with _filled(kind, share) as (address, writer):

        def confirm() -> None:
            writer.write([], 0)

        def check(_none: None) -> None:
            confirm()
            limiter = reverb.Client(address).server_info()[_TABLE].rate_limiter_info
            parts.check(limiter.insert_stats.completed)
            checker.rows(next(_samples(address, kind, 1)))

        yield timed(lambda: writer.write(parts.next(), 2 * rows.WRITTEN[kind]), check, 1, confirm)
