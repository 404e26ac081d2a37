"""Callers that wait get even shares, and prefetched batches stay fresh."""

import numpy as np
import pytest

from support import PATIENCE, wait_until


def test_two_workers_collect_equally_under_the_readmes_rate_limit(client):
    replay = client.create_table(
        "replay", 100_000, sampler="prioritized", min_size=1_000, samples_per_insert=8
    )
    collector = client.create_collector("train", "async", tables=["replay"], total_frames=8_000)
    with collector.spawn_workers(2, env="CartPole-v1", num_envs=8, seed=0):
        wait_until(lambda: sum(w["frames"] > 0 for w in collector.status()["workers"]) == 2)
        for _ in replay.samples(256, timeout=PATIENCE):
            # The training step, which ends only once the workers wait for the trainer.
            wait_until(lambda: all(w["state"] != "running" for w in collector.status()["workers"]))
    first, second = (worker["frames"] for worker in collector.status()["workers"])
    assert abs(first - second) < 0.1 * max(first, second)


def test_two_ranks_in_lock_step_both_get_their_half(client):
    table = client.create_table("t", 1_000, samples_per_insert=1, tolerance=0)
    table.extend({"x": range(200)})
    first = table.samples(10, prefetch=64, timeout=PATIENCE)
    wait_until(lambda: table.status()["sampled"] == 200)
    second = table.samples(10, prefetch=64, timeout=PATIENCE)
    for _ in range(10):
        next(first), next(second)


def test_a_loop_of_add_and_next_sees_new_frames(client):
    table = client.create_table("t", 1_000, seed=0)
    table.add({"x": 0})
    newest = []
    with table.samples(8, timeout=PATIENCE) as samples:
        for x in range(1, 200):
            newest.append(next(samples)["x"].max())
            table.add({"x": x})
    assert newest.count(0) <= 8
    assert min(newest[-50:]) > 30


@pytest.mark.parametrize("prefetch", [None, 100])
def test_no_prefetched_batch_outlives_a_clear_or_a_delete(client, prefetch):
    table = client.create_table("t", 1_000, seed=0)
    with table.samples(256, prefetch=prefetch, timeout=PATIENCE) as samples:
        for first in range(0, 100, 10):
            keys = table.extend({"x": range(first, first + 10)})
            assert next(samples)["x"].min() >= first
            client.table("t").delete(keys[:1])
            assert next(samples)["x"].min() > first
            table.clear()


def test_batches_that_are_drawn_anew_keep_their_betas(client):
    table = client.create_table("t", 9, sampler="prioritized", alpha=1, eps=0, seed=0)
    table.extend({"x": [0, 1]}, priorities=[1, 2])
    with table.samples(64, beta=lambda number: number / 10, prefetch=4) as samples:
        for number in range(20):
            if number % 3 == 1:
                table.clear()
                table.extend({"x": [0, 1]}, priorities=[1, 2])
            weights = samples.next(PATIENCE)["sample/weight"]
            assert np.isclose(weights.min(), 2 ** (-number / 10))
        assert table.status()["refunded"] >= 7 * 64


def test_a_delete_drops_batches_only_if_one_has_a_deleted_frame(client):
    table = client.create_table("t", 100, sampler="fifo")
    keys = table.extend({"x": range(100)})
    with table.samples(4, prefetch=4, timeout=PATIENCE) as samples:
        for unrelated in ([], keys[-1:], keys[-2:]):
            next(samples)
            table.delete(unrelated)
        assert all(next(samples)["x"][0] == 0 for _ in range(10))
        assert table.status()["refunded"] == 0
        table.delete(keys[:1])
        assert next(samples)["x"][0] == 1


def read_pass(samples, batches):
    return sorted(int(x) for _ in range(batches) for x in next(samples)["x"].ravel())


@pytest.mark.parametrize("prefetch", [None, 3, 25])
@pytest.mark.parametrize("draw", [{}, {"slice_len": 1}])
def test_each_pass_after_a_clear_has_every_frame_once(client, prefetch, draw):
    table = client.create_table("t", 100, sampler="without_replacement", seed=0)
    with table.samples(10, prefetch=prefetch, timeout=PATIENCE, **draw) as samples:
        for first in range(0, 400, 100):
            table.clear()
            table.extend({"x": range(first, first + 100), "next/done": [False] * 100})
            if prefetch:
                wait_until(lambda: table.status()["sampled"] > 0)
            assert read_pass(samples, 10) == list(range(first, first + 100))


@pytest.mark.parametrize("prefetch", [None, 3, 25])
def test_deleting_the_used_frames_leaves_the_pass_whole(client, prefetch):
    table = client.create_table("t", 100, sampler="without_replacement", seed=0)
    table.extend({"x": range(100)})
    seen = []
    with table.samples(10, prefetch=prefetch, timeout=PATIENCE) as samples:
        for _ in range(10):
            batch = next(samples)
            seen += batch["x"].tolist()
            table.delete(batch["sample/key"])
    assert sorted(seen) == list(range(100))


def test_a_closed_streams_unused_frames_rejoin_the_pass(client):
    table = client.create_table("t", 100, sampler="without_replacement", seed=0)
    table.extend({"x": range(100)})
    with table.samples(10, prefetch=4, timeout=PATIENCE) as samples:
        seen = read_pass(samples, 2)
        # Batches are reported two at a time, but one that was waited for goes alone.
        wait_until(lambda: table.status()["sampled"] >= 50)
    wait_until(lambda: (status := table.status())["refunded"] == status["sampled"] - 20)
    assert sorted(seen + table.sample(80)["x"].tolist()) == list(range(100))
