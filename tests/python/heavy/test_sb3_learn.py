import os

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_toys import ACTIONS, QUIET, Walk, make_model, stored, walks
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    StopTrainingOnMaxEpisodes,
)
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import forebay.sb3
from forebay.sb3._acting import Publisher
from forebay.sb3._envs import checked_env
from support import children_of

pytestmark = QUIET


class Watch(BaseCallback):
    def __init__(self, act=None):
        super().__init__()
        self.act, self.pace, self.infos = act, [], []

    def _on_step(self):
        model = self.model
        self.pace.append((model.num_timesteps, model._n_updates, model._current_progress_remaining))
        self.infos += self.locals["infos"]
        if self.act:
            self.act(model)
        return True


def test_sac_keeps_its_pace_logs_and_callbacks(client, tmp_path):
    options = {"learning_starts": 60, "train_freq": 4, "gradient_steps": 2, "n_steps": 2}
    expected, watch = Watch(), Watch()
    make_model(walks(3), buffer=None, **options).learn(200, expected)
    table = client.create_table("replay", 1_000)
    model = make_model(walks(3), table=table, **options)
    callbacks = [watch, CheckpointCallback(50, tmp_path, save_replay_buffer=True)]
    children = set(children_of(os.getpid()))
    forebay.sb3.learn(model, Walk, 200, 2, num_envs=2, callback=callbacks, info_keys=["t"])
    assert set(children_of(os.getpid())) <= children
    assert not client.status()["collectors"]
    assert watch.pace == expected.pace
    assert SAC.load(tmp_path / "rl_model_150_steps").num_timesteps == 150

    frames = stored(table)
    assert len(table) == model.num_timesteps == 204
    assert sorted(info["t"] for info in watch.infos) == sorted(frames["next/observation"][:, 1])
    # Steps are linked across the workers' batches too.
    assert (frames["sample/previous_key"] < 0).sum() <= 4
    assert (frames["sample/first"].ravel() == (frames["observation"][:, 1] == 0)).all()
    returns = sorted(episode["next/reward"].sum() for episode in table.episodes())
    assert sorted(info["r"] for info in model.ep_info_buffer) == pytest.approx(returns, abs=1e-3)
    assert model._episode_num == len(returns)
    ends = frames["next/observation"][frames["next/terminated"][:, 0]]
    assert sorted(model.ep_success_buffer) == sorted(ends[:, 0] % 2 == 0)

    model.learn(12, reset_num_timesteps=False)
    assert len(table) == 216


def test_dqn_explores_by_its_schedule_with_new_weights_and_images():
    actions = spaces.Discrete(5)
    options = {"exploration_fraction": 0.4, "exploration_final_eps": 0, "learning_starts": 0}
    model = make_model(
        walks(kind="dict", actions=actions), buffer=None, gradient_steps=0, **options
    )

    def prefer(model):
        model.q_net.q_net[-1].bias.data[:] = 1e12 * torch.eye(5)[3 + (model.num_timesteps > 300)]

    forebay.sb3.learn(
        model, lambda: walks(2, kind="dict", actions=actions), 400, callback=Watch(prefer)
    )
    frames = stored(model.replay_buffer.table)
    assert len(set(frames["action"][:64])) == 5
    assert set(frames["action"][240:300]) == {3}
    assert set(frames["action"][-20:]) == {4}
    name, step = frames["observation/place"][-1].astype(int)
    image = np.random.default_rng([name, step]).integers(256, size=(36, 40, 3))
    assert (frames["observation/image"][-1] == image.transpose(2, 0, 1)).all()


def test_td3_warms_up_and_then_acts_on_normalized_observations():
    env = VecNormalize(walks(), gamma=0.9)
    model = make_model(env, TD3, learning_starts=64, gradient_steps=0, train_freq=(2, "episode"))
    seen = []

    def freeze(model):
        seen.append(env.obs_rms.count)
        env.training = model.num_timesteps < 100

    callbacks = [Watch(freeze), StopTrainingOnMaxEpisodes(60)]
    forebay.sb3.learn(model, Walk, 10**6, callback=callbacks)
    assert model._episode_num == 59
    frames = stored(model.replay_buffer.table)
    own = model.predict(env.normalize_obs(frames["observation"]))[0]
    is_own = np.isclose(frames["action"], own, atol=1e-4).all(axis=1)
    assert not is_own[:64].any()
    assert is_own[180:].all()

    # The model's own env gave one observation, at its reset.
    counted = int(seen[-1]) - 1
    assert env.obs_rms.mean[1] == pytest.approx(frames["observation"][:counted, 1].sum() / seen[-1])
    returns = [0]
    for reward, step in zip(
        frames["next/reward"][:counted, 0], frames["observation"], strict=False
    ):
        returns.append(0.9 * returns[-1] * (step[1] > 0) + reward)
    assert env.ret_rms.var == pytest.approx(np.var(returns[1:]), rel=1e-3)


def actions_of(model, starts):
    """Of a worker with two envs that always see the same."""
    actor = Publisher(model).policy()(seed=0)
    observations = np.ones((2, 2), np.float32)
    return np.stack([actor(observations, np.array(first), {})["action"] for first in starts])


def test_each_env_has_its_own_action_noise_which_restarts_with_its_episodes():
    noise = OrnsteinUhlenbeckActionNoise(np.full(2, 0.1), np.zeros(2), theta=0.5, dt=1)
    starts = [True, True], [False, False], [True, False]
    actions = actions_of(make_model(walks(3), TD3, action_noise=noise).learn(3), starts)[..., 0]
    np.testing.assert_allclose(actions - actions[0], [[0, 0], [0.125] * 2, [0, 0.1875]], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"train_freq": 3}, [3, 6]),
        ({"train_freq": 3, "sde_sample_freq": 2}, [2, 3, 5, 6]),
        ({"train_freq": (1, "episode")}, [4]),
    ],
)
def test_sde_noise_is_drawn_as_often_as_in_the_model(options, changes):
    model = make_model(use_sde=True, learning_starts=2, **options).learn(3)
    actions = actions_of(model, [[step in (0, 4)] * 2 for step in range(7)])
    assert (np.flatnonzero(np.diff(actions, axis=0).any(axis=(1, 2))) + 1).tolist() == changes


def test_a_restarted_worker_does_not_go_on_with_the_old_episode(tmp_path):
    class Failing(Walk):
        def step(self, action):
            self.t += 1
            if self.t == 21 and not (tmp_path / "failed").exists():
                (tmp_path / "failed").touch()
                raise RuntimeError("the env failed")
            return 0, 1.0, False, False, {}

    model = make_model(walks(kind="grid"), n_steps=100, gamma=1)
    with pytest.warns(forebay.WorkerWarning, match="the env failed"):
        forebay.sb3.learn(model, lambda: Failing("grid"), 50)
    assert model.replay_buffer.size() == 50
    assert 30 <= model.replay_buffer.sample(2_000).rewards.max() <= 34


def test_a_callback_cannot_reach_the_workers_envs():
    model = make_model()

    class Curriculum(Watch):
        def _on_training_start(self):
            self.training_env.set_attr("kind", "hard")

    with pytest.raises(forebay.FailedPrecondition, match="set_attr"):
        forebay.sb3.learn(model, Walk, 10, callback=Curriculum())
    assert model.env.get_attr("kind") == ["box"]


def test_a_change_of_action_noise_is_refused():
    model = make_model(action_noise=NormalActionNoise(np.zeros(2), np.ones(2)))
    publisher = Publisher(model)
    model.action_noise._sigma /= 2
    with pytest.raises(forebay.FailedPrecondition, match="action_noise"):
        publisher.publish(None)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: gym.wrappers.RescaleAction(Walk(), -1, 1), "action_space"),
        (lambda: Walk("grid"), "observation_space"),
        (lambda: VecNormalize(walks()), "VecNormalize"),
        (Walk(), "function"),
        ("native:Pendulum-v1", "Gymnasium id"),
    ],
)
def test_an_env_unlike_the_models_is_refused(env, message):
    with pytest.raises(forebay.InvalidArgument, match=message):
        checked_env(env, make_model(walks(actions=ACTIONS)))()


class Shaping(SAC):
    def _store_transition(self, *arguments):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PPO("MlpPolicy", walks()), "off-policy"),
        (lambda: make_model(kind=Shaping), "_store_transition"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(make, message):
    with pytest.raises(forebay.InvalidArgument, match=message):
        forebay.sb3.learn(make(), Walk, 10)


@pytest.mark.parametrize(
    "env",
    [
        lambda: gym.vector.SyncVectorEnv([Walk] * 2),
        lambda: DummyVecEnv([Walk] * 2),
        lambda: gym.vector.SyncVectorEnv([lambda: Monitor(Walk())] * 2),
    ],
)
def test_a_model_keeps_its_frames_and_logs_episodes_from_any_vector_env(env):
    model = make_model(buffer=None).learn(10)
    forebay.sb3.learn(model, env, 60)
    assert len(model.replay_buffer.table) == 70
    returns = [episode["next/reward"].sum() for episode in model.replay_buffer.table.episodes()]
    logged = [episode["r"] for episode in model.ep_info_buffer]
    assert len(logged) >= 8
    assert sorted(returns[-len(logged) :]) == pytest.approx(sorted(logged), abs=1e-3)
