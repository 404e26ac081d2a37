"""The shapes and contents of collectors' batches."""

import copy
import gc
import math
import pickle

import numpy as np
import pytest

import forebay
from support import (
    PATIENCE,
    all_rows,
    assert_same,
    collect,
    numbers_of,
    recorded_warnings,
    wait_until,
)
from toys import Counter, Echo, Troubled, nested_space, stuck


@pytest.mark.parametrize(
    ("options", "frames", "num_envs", "shape"),
    [
        ({"cat_results": "stack"}, 24, None, (2, 12)),
        ({"cat_results": 0}, 24, None, (24,)),
        ({"cat_results": -1}, 24, None, (24,)),
        ({"mode": "async"}, 24, None, (24,)),
        ({"cat_results": "stack"}, 24, 3, (2, 3, 4)),
        ({"cat_results": 0}, 24, 3, (6, 4)),
        ({"cat_results": -1}, 24, 3, (3, 8)),
        ({"mode": "async"}, 24, 3, (3, 8)),
        ({}, 24, 1, (2, 1, 12)),
        ({}, 25, None, (2, 13)),
        ({}, 20, 3, (2, 3, 4)),
    ],
)
def test_shape_and_the_way_into_a_table(client, options, frames, num_envs, shape):
    batch = collect(client, frames, 2, options, env=Counter, num_envs=num_envs)
    assert batch.shape == shape
    assert batch["observation"].shape == batch["next/reward"].shape == (*shape, 1)
    assert batch["action"].shape == shape
    assert batch["collector/mask"].all()
    table = client.create_table("t", 100)
    assert numbers_of(table.extend(batch)).tolist() == list(range(math.prod(shape)))
    np.testing.assert_array_equal(all_rows(table)["action"], batch["action"].ravel())


def test_iteration_ends_with_the_batch_that_reaches_total_frames(client):
    collector = client.create_collector("c", num_workers=2, frames_per_batch=24, total_frames=50)
    with collector.spawn_workers(2, Counter):
        assert len(list(collector)) == 3
        assert collector.frames == 72
        with pytest.raises(StopIteration):
            collector.next()


def test_a_timeout_loses_no_batch(client):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
    with pytest.raises(forebay.Timeout, match="waits for all of its workers"):
        collector.next(timeout=0.01)
    with collector.spawn_workers(1, lambda: Troubled(delay=0.01)):

        def attempt():
            try:
                return collector.next(timeout=0.001)
            except TimeoutError:
                return None

        assert wait_until(attempt)["collector/step"].tolist() == [[0, 1, 2, 3]]


def test_a_slow_worker_is_preempted_and_padding_reaches_no_count(client):
    table = client.create_table("t", 1000)
    collector = client.create_collector(
        "c", num_workers=4, frames_per_batch=100, preemptive_threshold=0.6, tables=[table]
    )
    envs = [lambda: Troubled(delay=0.001)] * 3 + [lambda: Troubled("hang", at=2, delay=0.1)]
    collector.spawn_workers(4, envs)
    mask = collector.next(PATIENCE)["collector/mask"]
    assert 60 <= mask.sum() == collector.frames == len(table)
    assert not mask[3].all()


def test_equally_slow_workers_are_stopped_before_any_has_finished(client):
    options = {"preemptive_threshold": 0.5}
    mask = collect(client, 80, 4, options, env=lambda: Troubled("hang", 16, 0.01))["collector/mask"]
    assert mask.sum() >= 40
    assert not mask[:, -1].any()


def test_a_short_round_after_a_full_one_is_padded_with_zeros(client):
    collector = client.create_collector("c", num_workers=3, frames_per_batch=24)
    envs = [
        lambda: Troubled(seed=7),
        lambda: Troubled("raise", at=12),
        lambda: Troubled("raise", 9),
    ]
    with recorded_warnings(), collector.spawn_workers(3, envs, max_restarts=0):
        full, short = collector.next(PATIENCE), collector.next(PATIENCE)
        client.close()
    assert full["collector/mask"].all()
    mask = short["collector/mask"]
    assert mask.sum(axis=1).tolist() == [8, 3, 0]
    assert np.argwhere(short["collector/cut"]).tolist() == [[0, 7], [1, 2]]
    for name, column in short.items():
        assert (column[~mask] == (-1 if name == "collector/traj_ids" else 0)).all(), name


def test_preemption_with_batched_envs_joined_along_the_env_axis(client):
    options = {"preemptive_threshold": 0.5, "cat_results": 0}
    envs = [Troubled, stuck]
    batch = collect(client, 40, 2, options, env=envs, num_envs=2)
    assert batch.shape == (4, 10)
    assert batch["collector/mask"].sum(axis=1).tolist() == [10, 10, 0, 0]


def test_row_i_is_worker_i_whoever_finishes_first(client):
    def env(worker_index):
        return Troubled(delay=0.02 * (2 - worker_index), seed=worker_index)

    batch = collect(client, 6, 3, env=env)
    assert batch["observation"][..., 1].tolist() == [[0, 0], [1, 1], [2, 2]]
    assert batch["collector/worker"].tolist() == [[0, 0], [1, 1], [2, 2]]


def test_flags_say_how_an_episode_ended(client):
    endings = [(True, False), (False, True), (True, True)]
    envs = [lambda ending=ending: Counter(2, *ending) for ending in endings]
    batch = collect(client, 6, 3, env=envs)
    assert batch["next/terminated"][..., 0].tolist() == [[0, 1], [0, 0], [0, 1]]
    assert batch["next/truncated"][..., 0].tolist() == [[0, 0], [0, 1], [0, 1]]
    assert batch["next/done"][..., 0].tolist() == [[0, 1]] * 3


def test_a_held_batch_or_array_never_changes(client):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=8)
    with collector.spawn_workers(1, lambda: Echo(nested_space()), num_envs=2):
        batch, pixels = collector.next(), collector.next()["observation/pixels"][0]
        before = copy.deepcopy({**batch, "pixels": pixels})
        gc.collect()
        for _ in range(100):
            collector.next()
    client.close()
    assert_same({**batch, "pixels": pixels}, before)


def test_a_batch_is_a_mapping_that_shows_itself():
    batch = forebay.Batch({"next": {"reward": np.ones((2, 3, 1))}, "id": np.zeros((2, 3), "u1")}, 2)
    assert (batch.shape, batch.device, list(batch)) == ((2, 3), "cpu", ["id", "next/reward"])
    assert batch["next", "reward"] is batch["next/reward"]
    assert ("next", "reward") in batch
    assert batch.get("other") is None
    with pytest.raises(KeyError, match='"id", "next/reward"'):
        batch["reward"]
    assert repr(batch).splitlines() == [
        "Batch(shape=(2, 3), device='cpu', columns={",
        "  id: uint8[]",
        "  next/reward: float64[1]",
        "})",
    ]
    assert_same(pickle.loads(pickle.dumps(batch)), batch)


def test_views_share_memory_and_casts_copy_only_between_devices():
    source = np.arange(4.0)
    batch = forebay.Batch({"x": source})
    assert not np.shares_memory(batch["x"], source)
    assert batch["x"].ctypes.data % 64 == 0
    assert np.shares_memory(batch.to("cpu")["x"], batch["x"])
    other = batch.to("cpu:1", non_blocking=True)
    other.wait()
    assert other.device == "cpu:1"
    assert not np.shares_memory(other["x"], batch["x"])
    assert_same(other, batch)
    with pytest.raises(forebay.InvalidArgument, match="tpu"):
        batch.to("tpu")
