"""The batched envs of EnvPool, ALE, gymnax and Stable-Baselines3 give what their own loops do."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest

import forebay
from support import PATIENCE, all_rows, collect, failure_of
from toys import Counter, ResetsItself


def fire():
    """In Breakout it serves each ball and misses it."""
    return lambda observations: np.ones(len(observations), np.int64)


@pytest.mark.parametrize("envs", [1, 2])
def test_a_pool_plays_on_after_a_lost_life(client, envs):
    def env(seed):
        import envpool

        return envpool.make_gymnasium("Breakout-v5", num_envs=envs, episodic_life=True, seed=seed)

    collector = client.create_collector("c", num_workers=1, frames_per_batch=200 * envs)
    with collector.spawn_workers(1, env, fire, info_keys=["lives"], seed=0):
        batch = collector.next(PATIENCE)
        # It ends with a lost life, after which collection must begin a new game all the same.
        collector.evaluate(envs)
        again = collector.next()
    for frames in batch, again:
        for lives, done in zip(frames["next/info/lives"][0], frames["next/done"][0], strict=True):
            assert lives[done[:, 0]][:6].tolist() == [4, 3, 2, 1, 0, 4]


@pytest.mark.parametrize("option", [None, "episodic_life", "life_loss_info"])
def test_ales_vector_env_gives_batches_in_its_default_mode(client, option):
    options = {option: True} if option else {}

    def env():
        import ale_py

        return ale_py.AtariVectorEnv("breakout", 2, **options)

    batch = collect(client, 2 * 160, env=env, policy=fire, info_keys=["lives"], seed=0)
    for index in range(2):
        # In the same-step mode, ALE itself decides what follows each end.
        alone = ale_py.AtariVectorEnv("breakout", 1, autoreset_mode="SameStep", **options)
        observation, _ = alone.reset(seed=forebay.env_seed(0, 0) + index)
        for step in range(160):
            at = 0, index, step
            np.testing.assert_array_equal(batch["observation"][at], observation[0])
            observation, _, terminated, _, info = alone.step(np.ones(1, np.int64))
            assert batch["next/terminated"][at] == terminated
            following = (
                info["final_obs"] if not observation[0, 0].any() and terminated else observation
            )
            np.testing.assert_array_equal(batch["next/observation"][at], following[0])
    lives = batch["next/info/lives"][0, 0][batch["next/done"][0, 0, :, 0]].tolist()
    expected = {None: [0], "episodic_life": [4] * 5, "life_loss_info": [4, 3, 2, 1, 0]}
    assert lives[:5] == expected[option]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 1}, "leave out batch_size"),
        ({"autoreset_mode": "SameStep"}, 'episode\'s "lives"'),
    ],
)
def test_an_ale_that_would_give_wrong_frames_is_refused(client, options, message):
    def env():
        return ale_py.AtariVectorEnv("pong", 2, **options)

    assert message in failure_of(client, env=env, info_keys=["lives"])


def test_an_env_function_finds_the_ids_of_a_package_that_the_trainer_imported(client, capfd):
    batch = collect(
        client, 6, env=lambda: gym.wrappers.TimeLimit(gym.make("ALE/Pong-v5"), 2), num_envs=2
    )
    assert batch["next/truncated"].ravel().tolist() == [0, 1, 0] * 2
    assert "Overriding" not in capfd.readouterr().err


def gymnax_pendulum(envs=None):
    import gymnax
    from gymnax.wrappers import GymnaxToGymWrapper, GymnaxToVectorGymWrapper

    env, params = gymnax.make("Pendulum-v1")
    if envs is None:
        return GymnaxToGymWrapper(env, params)
    return GymnaxToVectorGymWrapper(env, envs, params)


def assert_pendulum_swings_on(frames):
    """Each step turns it by its new speed times 0.05 s, which a reset would not."""
    before, after = frames["observation"], frames["next/observation"]
    angle = np.arctan2(before[..., 1], before[..., 0]) + 0.05 * after[..., 2]
    np.testing.assert_allclose(after[..., 0], np.cos(angle), atol=1e-4)
    np.testing.assert_allclose(after[..., 1], np.sin(angle), atol=1e-4)


@pytest.mark.parametrize(
    ("mode", "message"), [(None, 'Pass autoreset="same_step"'), ("next_step", 'is "same_step"')]
)
def test_gymnax_is_refused_without_its_mode(client, mode, message):
    def env():
        # This writes its mode into the metadata that gymnax's wrapper inherits.
        ale_py.AtariVectorEnv("pong", 1)
        return gymnax_pendulum(2)

    assert message in failure_of(client, env=env, autoreset=mode)


@pytest.mark.parametrize("is_batched", [True, False])
def test_gymnax_gives_whole_episodes_and_their_final_observations(client, is_batched):
    def env():
        if is_batched:
            return gym.wrappers.vector.RecordEpisodeStatistics(gymnax_pendulum(1))
        return gym.wrappers.RecordEpisodeStatistics(
            gym.wrappers.FlattenObservation(gymnax_pendulum())
        )

    options = {"autoreset": "same_step"} if is_batched else {}
    collector = client.create_collector("c", num_workers=1, frames_per_batch=400)
    with collector.spawn_workers(1, env, seed=0, max_restarts=0, **options):
        batch = collector.next(PATIENCE)
    first, second = collector.episodes()
    for episode in first, second:
        assert episode["env_return"] == pytest.approx(episode["return"], abs=0.01)
    assert np.flatnonzero(batch["next/truncated"]).tolist() == [199, 399]
    assert_pendulum_swings_on(batch)


def test_gymnax_without_final_observations_drops_the_truncated_frames(client):
    table = client.create_table("t", 1000)
    collector = client.create_collector("c", "async", tables=[table], total_frames=398)
    collector.spawn_workers(
        1, lambda: gymnax_pendulum(2), autoreset="same_step", final_observation=None, seed=0
    ).wait(PATIENCE)
    rows = all_rows(table)
    assert rows["collector/step"][rows["next/truncated"][:, 0]].tolist() == [198, 198]
    assert [episode["length"] for episode in collector.episodes()] == [200, 200]
    assert_pendulum_swings_on(rows)


@pytest.mark.parametrize("kind", ["DummyVecEnv", "SubprocVecEnv"])
def test_a_vec_env_of_stable_baselines_works_with_its_wrappers(client, kind, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Local-v0", lambda: Counter(3))
    monkeypatch.setitem(gym.registry, spec.id, spec)

    def env():
        from stable_baselines3.common import vec_env

        envs = [lambda: gym.make("Local-v0"), lambda: gym.make("Local-v0", max_episode_steps=2)]
        return vec_env.VecMonitor(vec_env.VecFrameStack(getattr(vec_env, kind)(envs), 2))

    collector = client.create_collector("c", num_workers=1, frames_per_batch=8)
    with collector.spawn_workers(1, env, info_keys=["count"], max_restarts=0):
        batch = collector.next(PATIENCE)
    counts = np.array([[[1, 2, 3, 1], [1, 2, 1, 2]]])
    np.testing.assert_array_equal(batch["next/observation"], np.stack([counts - 1, counts], -1))
    np.testing.assert_array_equal(batch["observation"][..., 1], counts - 1)
    np.testing.assert_array_equal(batch["next/info/count"], counts)
    assert np.flatnonzero(batch["next/terminated"]).tolist() == [2]
    assert np.flatnonzero(batch["next/truncated"]).tolist() == [5, 7]
    assert sorted(episode["env_return"] for episode in collector.episodes()) == [2, 2, 3]


def test_an_env_that_resets_itself_within_a_vec_env_of_stable_baselines(client):
    def env():
        from stable_baselines3.common import vec_env

        return vec_env.VecFrameStack(vec_env.DummyVecEnv([ResetsItself]), 2)

    batch = collect(client, 4, env=env, final_observation="final_obs")
    assert batch["next/observation"][0, 0].tolist() == [[0, 1], [1, 2], [2, 3], [0, 1]]
