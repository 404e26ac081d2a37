"""MuJoCo, Atari and EnvPool: what is stored is what the simulator gave."""

import runpy

import ale_py
import envpool
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers

import forebay
from support import PATIENCE, ROOT, assert_same, collect, failure_of

gym.register_envs(ale_py)


def assert_replays(batch, at, first, step, reset):
    """`at` picks one env's row of the batch. Returns how many episodes ended."""
    observation = first
    for time in range(batch.shape[-1]):
        frame = {name: column[(*at, time)] for name, column in batch.items()}
        np.testing.assert_array_equal(frame["observation"], observation, strict=True)
        observation, reward, terminated, truncated = step(frame["action"])[:4]
        np.testing.assert_array_equal(frame["next/observation"], observation, strict=True)
        assert frame["next/reward"] == np.float32(reward)
        assert (frame["next/terminated"], frame["next/truncated"]) == (terminated, truncated)
        if terminated or truncated:
            observation = reset()
    return batch["next/done"][at].sum()


@pytest.mark.parametrize(
    ("name", "steps", "num_envs"), [("Hopper-v5", 300, 2), ("ALE/Pong-v5", 1300, 1)]
)
def test_stored_actions_replay_exactly_in_a_fresh_env(client, name, steps, num_envs):
    batch = collect(client, 2 * num_envs * steps, 2, env=name, num_envs=num_envs, seed=0)
    for at in np.ndindex(2, num_envs):
        env = gym.make(name)
        first = env.reset(seed=forebay.env_seed(0, *at))[0]
        assert assert_replays(batch, at, first, env.step, lambda env=env: env.reset()[0]) > 0
    assert batch["next/reward"].any()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("CartPole-v1", lambda: envpool.make_gymnasium("CartPole-v1", num_envs=3)),
        ("Hopper-v4", lambda seed: envpool.make_gymnasium("Hopper-v4", num_envs=3, seed=seed)),
    ],
)
def test_a_pools_envs_each_replay_alone_from_their_workers_seed(client, name, make):
    batch = collect(client, 2 * 3 * 100, 2, env=make, seed=0, info_keys=["elapsed_step"])
    assert batch.shape == (2, 3, 100)
    np.testing.assert_array_equal(batch["next/info/elapsed_step"], batch["collector/step"] + 1)
    for worker, index in np.ndindex(2, 3):
        # A pool's env i has the pool's seed plus i.
        alone = envpool.make_gymnasium(name, num_envs=1, seed=forebay.env_seed(0, worker) + index)

        def reset(alone=alone):
            return alone.reset()[0][0]

        def step(action, alone=alone):
            return [values[0] for values in alone.step(action[None])[:4]]

        assert assert_replays(batch, (worker, index), reset(), step, reset) > 0


@pytest.mark.parametrize("wrap", [wrappers.DictInfoToList, wrappers.FlattenObservation])
def test_a_wrapped_pool_keeps_its_scores(client, wrap):
    def env():
        pool = envpool.make_gymnasium("CartPole-v1", num_envs=3)
        return wrap(wrappers.RecordEpisodeStatistics(pool))

    collector = client.create_collector("c", num_workers=1, frames_per_batch=600)
    with collector.spawn_workers(1, env, "mlp"):
        batch = collector.next(PATIENCE)
        episodes = collector.evaluate(9) + collector.episodes()
    assert {episode["env_return"] - episode["return"] for episode in episodes} == {0}
    jumps = (batch["observation"][0, :, 1:] != batch["next/observation"][0, :, :-1]).any(axis=-1)
    np.testing.assert_array_equal(jumps, batch["next/done"][0, :, :-1, 0])


def test_an_asynchronous_pool_is_refused(client):
    def env():
        return envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2)

    assert "leave out batch_size" in failure_of(client, env=env)


def test_ales_own_vector_env_gives_final_observations_in_the_same_step_mode(client):
    def env():
        return ale_py.vector_env.AtariVectorEnv(
            "pong", 2, autoreset_mode="SameStep", max_num_frames_per_episode=200
        )

    batch = collect(client, 200, env=env, seed=0)
    done = batch["next/done"][0, :, :-1, 0]
    following, observed = batch["next/observation"][0, :, :-1], batch["observation"][0, :, 1:]
    assert done.any()
    np.testing.assert_array_equal((following != observed).any(axis=(2, 3, 4)), done)
    # A final stack of frames goes on from the one before it.
    before = batch["observation"][0, :, :-1]
    np.testing.assert_array_equal(following[done][:, :-1], before[done][:, 1:])


def test_pong_is_sampled_the_same_with_and_without_frame_stack(client):
    pong = runpy.run_path(str(ROOT / "bench/compare/pong.py"))["pong"]
    plain = client.create_table("plain", 2_000, sampler="without_replacement", seed=0)
    # The frames of a worker that fell behind may use images that are half a ring old.
    packed = client.create_table(
        "packed", 2_000, sampler="without_replacement", frame_stack=4, frame_capacity=4_200, seed=0
    )
    collector = client.create_collector("c", "async", tables=[plain, packed], total_frames=6_000)
    collector.spawn_workers(
        2, lambda: gym.wrappers.TimeLimit(pong(), 300), num_envs=2, seed=0
    ).wait(PATIENCE)
    assert len(packed) == 2_000
    for n, options in [
        (2_000, {}),
        (200, {"n_step": 3, "gamma": 0.99}),
        (20, {"slice_len": 9, "burn_in": 2}),
    ]:
        expected = plain.sample(n, **options)
        assert_same(packed.sample(n, **options), expected)
        assert n < 2_000 or (expected["next/done"].any() and 0 in expected["collector/step"])


def test_an_atari_worker_ends_without_a_report_of_leaks(client, capfd):
    collect(client, 2, env="ALE/Pong-v5")
    errors = capfd.readouterr().err
    assert "Arcade Learning Environment" in errors
    assert "leaked" not in errors
