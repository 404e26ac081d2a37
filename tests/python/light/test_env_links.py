"""Slices across episodes, future steps, and copies of frames with their links."""

import itertools

import gymnasium as gym
import numpy as np
import pytest

import forebay
from support import PATIENCE, wait_until

COLUMNS = "observation", "next/observation", "next/reward", "next/done"


def fill(table, seed, steps=60, envs=3):
    """Envs that all look alike, with next-step resets. Returns each env's unbroken runs of keys."""
    random = np.random.default_rng(seed)
    runs, starts = [[[]] for _ in range(envs)], set()
    resets, fresh = np.zeros(envs, bool), np.ones(envs, bool)
    for time in range(steps):
        done = random.random(envs) < 0.25
        lost = ~fresh & (random.random(envs) < 0.05)
        step = {
            "observation": np.zeros(envs),
            "env": np.arange(envs),
            "time": np.full(envs, time),
            "next/observation": np.zeros(envs),
            "next/reward": random.integers(9, size=envs),
            "next/done": done,
        }
        stored = ~resets & ~lost
        keys = table.add_step(step, mask=stored, priorities=1 + random.integers(5, size=envs))
        for env in range(envs):
            if lost[env]:
                runs[env].append([])
            elif stored[env]:
                runs[env][-1].append(int(keys[env]))
        starts.update(keys[stored & fresh].tolist())
        resets = stored & done
        fresh = (fresh & ~stored) | resets
        if random.random() < 0.05:
            table.end_episodes()
            fresh[:] = True
    return [run for of_env in runs for run in of_env], starts


def windows(runs, stored, length):
    found = (tuple(run[i : i + length]) for run in runs for i in range(len(run) - length + 1))
    return {window for window in found if stored.issuperset(window)}


def distinct(table, column, **options):
    batch = table.sample(5000, timeout=PATIENCE, **options)
    return set(map(tuple, batch[column].tolist()))


@pytest.mark.parametrize("remover", ["fifo", "uniform"])
@pytest.mark.parametrize("seed", range(3))
def test_slices_across_episodes_are_exactly_the_runs_of_each_env(tmp_path, remover, seed):
    options = {"slice_len": 4, "across_episodes": True, "step_keys": True}
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.create_table("t", 100, remover=remover, seed=seed)
        # So that writes keep the index of starts up.
        table.add_step({**dict.fromkeys(COLUMNS, np.zeros(1)), "env": [0], "time": [0]}, writer="w")
        table.clear()
        with pytest.raises(forebay.Timeout):
            table.sample(1, timeout=0, **options)
        runs, starts = fill(table, seed)
        stored = set(next(table.scan())["sample/key"].tolist())
        assert distinct(table, "sample/step_key", **options) == windows(runs, stored, 4)
        batch = table.sample(500, pad=True, burn_in=2, **options)
        assert (batch["sample/first"] == np.isin(batch["sample/step_key"], list(starts))).all()
        within = {window for window in windows(runs, stored, 3) if starts.isdisjoint(window[1:])}
        assert distinct(table, "sample/step_key", slice_len=3, step_keys=True) == within
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.table("t")
        table.configure(capacity=120)
        assert distinct(table, "sample/step_key", **options) == windows(runs, stored, 4)
        assert distinct(table, "sample/step_key", slice_len=3, step_keys=True) == within


def test_returns_and_futures_stop_at_the_resets_within_a_slice(client):
    table = client.create_table("t", 10)
    table.extend(
        {"x": range(4), "next/reward": [1, 2, 4, 8], "next/done": [0, 1, 0, 0]}, writer="w"
    )
    batch = table.sample(99, slice_len=4, across_episodes=True, n_step=3, gamma=1, future=["x"])
    assert (batch["next/reward"][..., 0] == [3, 2, 12, 8]).all()
    assert [set(step) for step in batch["future/x"].T.tolist()] == [{0, 1}, {1}, {2, 3}, {3}]


def test_an_envs_last_episode_is_remembered_across_a_restart(tmp_path):
    for x in 0, 1:
        with forebay.serve(state_dir=tmp_path) as client:
            table = client.create_table("t", 10)
            table.add_step({"x": [x], "next/done": [True]}, writer="env")
            batch = table.sample(50, slice_len=2, pad=True, across_episodes=True)
    assert batch["sample/first"].all(axis=1).any()


def test_a_slice_that_is_written_back_is_not_linked_across_a_reset_by_hand(client):
    table, other = (client.create_table(name, 10) for name in "ab")
    for x in [0, 1], [2, 3]:
        table.extend({"x": x, "next/done": [0, 0]}, writer="w")
        table.end_episodes("w")
    other.extend(table.sample(1, slice_len=4, across_episodes=True, timeout=0))
    assert distinct(other, "x", slice_len=2) == {(0, 1), (2, 3)}


class Counting(gym.Env):
    """Shows its own number and its steps so far. Episodes last from 1 to 3 steps."""

    observation_space = gym.spaces.Box(0, 2**40, (2,), np.int64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.number, self.steps = np.random.default_rng().integers(2**40), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 4)
        return np.array([self.number, self.steps]), {}

    def step(self, action):
        self.steps, self.left = self.steps + 1, self.left - 1
        return np.array([self.number, self.steps]), 0.0, bool(self.left == 0), False, {}


def skips_steps():
    return gym.wrappers.vector.TransformReward(gym.vector.SyncVectorEnv([Counting] * 3), abs)


@pytest.mark.parametrize("workers", [{"env": Counting, "num_envs": 3}, {"env": skips_steps}])
def test_a_collectors_slices_follow_one_env(client, workers):
    table = client.create_table("t", 1000)
    collector = client.create_collector("c", "async", tables=[table], total_frames=900)
    with collector.spawn_workers(2, seed=0, **workers):
        wait_until(lambda: collector.status()["finished"])
    batch = table.sample(2000, slice_len=8, across_episodes=True, timeout=0)
    assert (np.diff(batch["observation"], axis=1) == [0, 1]).all()
    assert (batch["sample/first"] == (batch["collector/step"] == 0)).all()
    assert batch["sample/first"].any(axis=1).all()


def test_across_episodes_is_refused_where_envs_are_not_known(client):
    table, copy = (client.create_table(name, 10) for name in "ab")
    table.extend({"observation": [0, 5], "next/observation": [1, 6], "next/done": [1, 1]})
    copy.extend(next(table.scan()))
    for each in table, copy:
        with pytest.raises(forebay.FailedPrecondition, match="which env"):
            each.sample(1, slice_len=2, across_episodes=True, timeout=0)
        assert len(list(each.episodes())) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"across_episodes": True}, "across_episodes needs slice_len"),
        ({"step_keys": True}, "step_keys needs slice_len"),
        ({"future": ["goal"]}, 'no column "goal"'),
        ({"future": "x"}, "future must be a list"),
    ],
)
def test_a_wrong_option_is_named(client, options, cause):
    table = client.create_table("t", 10)
    table.extend({"x": [0], "next/done": [1]}, writer="w")
    with pytest.raises(forebay.InvalidArgument, match=cause):
        table.sample(1, **options)


def test_a_future_step_is_uniform_up_to_the_stored_end_and_is_cast(client):
    casts = [forebay.DTypeCast("goal/x", "float32", scale=2)]
    table = client.create_table("t", 10, seed=0, transforms=casts)
    table.extend({"goal": {"x": range(8)}, "next/done": np.arange(8) == 4}, writer="w")
    batch = table.sample(80_000, future=["goal"], columns=["goal"])
    assert (batch["future/goal/x"] == batch["goal/x"] + 2 * batch["future/steps"]).all()
    for x, ahead in enumerate([5, 4, 3, 2, 1, 3, 2, 1]):
        counts = np.bincount(batch["future/steps"][batch["goal/x"] == 2 * x])
        np.testing.assert_allclose(counts / counts.sum(), [1 / ahead] * ahead, atol=0.02)


def described(table):
    """The frames, their priorities and their links, with no key."""
    (batch,) = table.scan()
    keys = batch["sample/key"].tolist()
    before = [keys.index(key) if key >= 0 else key for key in batch["sample/previous_key"]]
    return before, {name: batch[name].tolist() for name in batch if "key" not in name}


@pytest.mark.parametrize("seed", range(3))
def test_a_scan_that_is_written_to_another_table_keeps_links_and_priorities(client, seed):
    table, copy, by_episode = (
        client.create_table(name, 99, sampler="prioritized") for name in "abc"
    )
    fill(table, seed)
    for batch in table.scan(7):
        copy.extend(dict(batch), wait=False)
    assert described(copy) == described(table)
    for episode in table.episodes(partial=True):
        by_episode.extend(episode)
    for partial, other in itertools.product([False, True], [copy, by_episode]):
        expected, got = ([e["time"].tolist() for e in t.episodes(partial)] for t in (table, other))
        assert got == expected


def test_frames_left_out_of_a_copy_cut_its_episode(client):
    table, copy = (client.create_table(name, 10) for name in "ab")
    table.extend({"x": range(7), "next/done": np.arange(7) == 6}, writer="w")
    (batch,) = table.scan()
    copy.extend({name: column[batch["x"] != 3] for name, column in batch.items()})
    assert [run["x"].tolist() for run in copy.episodes(partial=True)] == [[0, 1, 2], [4, 5, 6]]
    with pytest.raises(forebay.InvalidArgument, match="must stay int64"):
        copy.extend({**batch, "sample/key": batch["sample/key"].astype(float)})


def test_a_copy_keeps_the_doubt_about_links(client):
    table, copy = (client.create_table(name, 10) for name in "ab")
    table.extend({"next/reward": range(5), "next/done": np.arange(5) == 4})
    copy.extend(next(table.scan()))
    with pytest.raises(forebay.FailedPrecondition, match="copies from a table that did not"):
        copy.sample(1, n_step=2, gamma=1)


def test_a_copy_of_frames_without_links_takes_no_more_memory(client):
    table, copy = (client.create_table(name, 100_000) for name in "ab")
    table.extend({"x": np.arange(100_000)})
    for batch in table.scan(10_000):
        copy.extend(batch)
    assert copy.status()["index_bytes"] == table.status()["index_bytes"]


def test_a_copy_whose_starts_are_unsure_still_gives_returns(client):
    table, copy = (client.create_table(name, 20) for name in "ab")
    for x in np.arange(4), np.arange(6, 10):
        table.extend(
            {"observation": x, "next": {"observation": x + 1, "reward": x, "done": x == 9}}
        )
    copy.extend(next(table.scan()))
    for each in table, copy:
        assert each.sample(99, n_step=3, gamma=1)["next/steps"].max() == 3
        with pytest.raises(forebay.FailedPrecondition, match="where episodes begin"):
            each.episodes()


def test_a_slice_does_not_skip_an_episode_that_has_lost_its_start(client):
    table = client.create_table("t", 20)
    for x, step in (0, 0), (1, 1), (11, 1), (12, 2), (20, 0):
        table.add_step({"x": [x], "collector/step": [step], "next/done": [x == 1]})
    assert distinct(table, "x", slice_len=2, across_episodes=True) == {(0, 1), (11, 12)}
