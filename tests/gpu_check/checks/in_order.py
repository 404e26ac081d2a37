"""Checks of the calls that work in the order of the caller's stream, and do not wait for it."""

import contextlib
import functools

import torch

from checks.ordering import ROUNDS
from checks.rows import (
    PATIENCE,
    assert_same_host_path,
    delay,
    filled_table,
    numbers_of,
    rows_of,
    verify,
    write,
)

WAITED = "the stream was always idle after the call, which has waited for it or shown nothing"


@contextlib.contextmanager
def on_a_side_stream(device):
    if device != "cuda":
        yield
        return
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        yield
    side.synchronize()


def ran_ahead(device):
    """The host has no stream to be ahead of, and always passes."""
    return device != "cuda" or not torch.cuda.current_stream().query()


def read_each_late(device, out, draw, read):
    """Each `read` is queued behind slow work, and the next `draw` comes before it has run."""
    found, raced = [], False
    for _ in range(2 * ROUNDS):
        assert draw() is out
        raced |= ran_ahead(device) and bool(found)
        delay(device)
        found.append(read() | {"sample/key": out["sample/key"].copy()})
    for tensors in found:
        verify(tensors, device)
    assert len({tuple(tensors["id"].tolist()) for tensors in found}) == len(found), "one came twice"
    assert raced, WAITED


def copies_of(tensors):
    return {name: tensors[name].clone() for name in tensors if name != "sample/key"}


def graph_that_reads(tensors, device):
    """Returns a function that gives copies of what a replay saw."""
    if device != "cuda":
        return lambda: copies_of(tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        seen = copies_of(tensors)

    def read():
        graph.replay()
        return copies_of(seen)

    return read


def a_replayed_graph_reads_each_batch_from_out(client, device):
    for home in dict.fromkeys([device, "cpu"]):
        table = client.create_table(f"on-{home}", 4096, home)
        write(table, 0, 4096)
        out = table.empty_batch(256, device=device)
        read = graph_that_reads(out.torch(), device)
        with table.samples(256, device=device, out=out, timeout=PATIENCE) as samples:
            read_each_late(device, out, samples.next, read)


def a_busy_side_stream_reads_each_batch_from_out(client, device):
    table = filled_table(client, device)
    out = table.empty_batch(256, device=device)
    read = functools.partial(copies_of, out.torch())
    options = {"device": device, "out": out, "timeout": PATIENCE}
    with on_a_side_stream(device):
        read_each_late(device, out, lambda: table.sample(256, **options), read)
        with table.samples(256, **options) as samples:
            read_each_late(device, out, samples.next, read)
    assert_same_host_path(client, device)


def a_write_stores_tensors_that_are_overwritten_at_once(client, device):
    def writes_by_ipc():
        return client.status(PATIENCE)["sharing"]["cuda_ipc_writes"]

    count = 64 * (1 + ROUNDS)
    rows = {name: column.to(device) for name, column in rows_of(torch.arange(count)).items()}
    source = {name: torch.zeros_like(column[:64]) for name, column in rows.items()}
    for method in "add_step", "extend":
        for stream in contextlib.nullcontext, on_a_side_stream:
            title = f"{method}-{stream.__name__}"
            queue = client.create_table(title, count, device, "fifo", max_times_sampled=1)
            before, raced = writes_by_ipc(), False
            with stream(device):
                for first in range(0, count, 64):
                    delay(device)
                    for name, column in source.items():
                        column.copy_(rows[name][first : first + 64])
                    getattr(queue, method)(source, writer="envs", wait=False, timeout=PATIENCE)
                    raced |= ran_ahead(device)
                    for column in source.values():
                        column.zero_()
            queue.flush(PATIENCE)
            verify(queue.sample(count, device=device, timeout=PATIENCE).torch(), device)
            assert raced, WAITED
            stayed = writes_by_ipc() - before
            assert (stayed > 0) == (device == "cuda"), f"{stayed} of {method} went by CUDA IPC"


def priorities_come_from_a_tensor_that_is_overwritten_at_once(client, device):
    count = 16 * ROUNDS
    table = client.create_table("replay", count, device, "prioritized", alpha=1, eps=0, seed=0)
    keys = torch.as_tensor(write(table, 0, count))
    rising = torch.arange(1.0, count + 1, device=device)
    errors = torch.zeros(16, device=device)
    for wanted, stream, all_keys in (
        (rising, contextlib.nullcontext, keys),
        (rising.flip(0), on_a_side_stream, keys.to(device)),
    ):
        some_keys, raced = torch.zeros_like(all_keys[:16]), False
        with stream(device):
            for first in range(0, count, 16):
                delay(device)
                some_keys.copy_(all_keys[first : first + 16])
                errors.copy_(wanted[first : first + 16])
                table.update_priorities(some_keys, errors, wait=False)
                raced |= ran_ahead(device)
                some_keys.fill_(-1)
                errors.fill_(1000)
        sample = table.sample(1024, timeout=PATIENCE).torch()
        shares = (wanted / wanted.sum()).cpu()[numbers_of(sample["sample/key"])]
        torch.testing.assert_close(sample["sample/probability"], shares, check_dtype=False)
        assert raced, WAITED


CHECKS = (
    a_replayed_graph_reads_each_batch_from_out,
    a_busy_side_stream_reads_each_batch_from_out,
    a_write_stores_tensors_that_are_overwritten_at_once,
    priorities_come_from_a_tensor_that_is_overwritten_at_once,
)
