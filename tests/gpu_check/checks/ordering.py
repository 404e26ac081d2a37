"""Checks that Forebay's copies and torch's queued kernels keep their order."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from checks.rows import (
    PATIENCE,
    assert_same_host_path,
    delay,
    filled_table,
    need_gpu,
    verify,
    write,
)

# The first round loads kernels and fills pools, either of which can wait for the whole device.
ROUNDS = 3


def read_late(client, stream, lend):
    """Lets go of batches that slow work on `stream` has yet to read, and takes many more."""
    table = filled_table(client, "cuda")
    raced = 0
    with table.samples(256, device="cuda", prefetch=2, timeout=PATIENCE) as samples:
        for _ in range(ROUNDS):
            batch = next(samples)
            tensors = lend(batch)
            with torch.cuda.stream(stream):
                copies = {name: torch.empty_like(tensors[name]) for name in tensors}
                delay("cuda")
                for name in tensors:
                    copies[name].copy_(tensors[name])
            raced += not stream.query()
            del batch, tensors
            for _ in range(64):
                next(samples)
            stream.synchronize()
            verify(copies, "cuda")
    assert raced, "the slow work had always ended before the batch was let go, so nothing was shown"
    assert_same_host_path(client, "cuda")


def a_buffer_outlives_queued_reads(client, device):
    need_gpu(device)
    read_late(client, torch.cuda.current_stream(), lambda batch: batch.torch())


def a_buffer_outlives_reads_on_a_side_stream(client, device):
    need_gpu(device)
    side = torch.cuda.Stream()

    def lend(batch):
        with torch.cuda.stream(side):
            return batch.torch()

    read_late(client, side, lend)


def a_buffer_outlives_reads_on_a_recorded_stream(client, device):
    need_gpu(device)
    side = torch.cuda.Stream()

    def lend(batch):
        tensors = batch.torch()
        side.wait_stream(torch.cuda.current_stream())
        batch.record_stream(side)
        return tensors

    read_late(client, side, lend)


def queued_writes_reach_a_copy_and_a_table(client, device):
    table = filled_table(client, device)
    queue = client.create_table("queue", 64, device, "fifo", max_times_sampled=1)

    def through_queue(rows):
        queue.extend(rows, timeout=PATIENCE)
        return queue.sample(64, timeout=PATIENCE)["observation"]

    readers = {
        "to": lambda batch, tensors: batch.to("cpu")["observation"],
        "asarray": lambda batch, tensors: np.asarray(batch["observation"]),
        "extend with the batch": lambda batch, tensors: through_queue(batch),
        "extend with its tensors": lambda batch, tensors: through_queue(tensors),
    }
    streams = {"the default stream": contextlib.nullcontext()}
    if device == "cuda":
        streams["a side stream"] = torch.cuda.stream(torch.cuda.Stream())
    pattern = torch.arange(64.0 * 8).reshape(64, 8)
    source, offset = pattern.to(device), 0
    for where, stream in streams.items():
        for name, read in readers.items():
            raced = device != "cuda"
            for _ in range(2):
                # New each time, so that an old buffer cannot pass.
                offset += 1000
                with stream:
                    batch = table.sample(64, columns=["observation"], device=device)
                    tensors = batch.torch()
                    delay(device)
                    torch.add(source, offset, out=tensors["observation"])
                    raced = raced or not torch.cuda.current_stream().query()
                    found = read(batch, tensors)
                assert np.array_equal(found, pattern + offset), f"{name} overtook {where}"
            assert raced, f"the slow work had always ended before {name}, so nothing was shown"


def a_graph_is_captured_while_a_stream_prefetches(client, device):
    need_gpu(device)
    # The stream gets nothing until the capture has begun, so it allocates and copies during it.
    table = client.create_table("replay", 4096, device, min_size=4096)
    write(table, 0, 4095)
    source = torch.zeros(256, 8, device=device)
    doubled = source * 2
    graph = torch.cuda.CUDAGraph()
    with table.samples(256, device=device, prefetch=16, timeout=PATIENCE) as samples:
        with torch.cuda.graph(graph), ThreadPoolExecutor(1) as other_thread:
            torch.mul(source, 2, out=doubled)
            write(table, 4095, 1)
            # The only sure sign that batches have come during the capture is to have them.
            early = other_thread.submit(lambda: [next(samples) for _ in range(32)]).result()
        for batch in early:
            verify(batch.torch(), device)
        for _ in range(64):
            batch = next(samples).torch()
            source.copy_(batch["observation"])
            graph.replay()
            verify({**batch, "observation": doubled / 2}, device)
    assert_same_host_path(client, device)


CHECKS = (
    a_buffer_outlives_queued_reads,
    a_buffer_outlives_reads_on_a_side_stream,
    a_buffer_outlives_reads_on_a_recorded_stream,
    queued_writes_reach_a_copy_and_a_table,
    a_graph_is_captured_while_a_stream_prefetches,
)
