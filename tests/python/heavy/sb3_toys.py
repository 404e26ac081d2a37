"""Small envs and models for the tests of forebay.sb3."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env

import forebay.sb3

ACTIONS = spaces.Box(np.float32([0, -3]), np.float32([10, 1]))
LIMIT = 6
# pytest drops the filter that forebay.sb3 has for this.
QUIET = pytest.mark.filterwarnings("ignore:`n_steps=.*ForebayReplayBuffer")


class Walk(gym.Env):
    """Observes a number that its episode drew, and the step. Some episodes meet the time limit."""

    def __init__(self, kind="box", actions=ACTIONS):
        self.kind, self.action_space = kind, actions
        place = spaces.Box(0, 1e6, (2,), np.float64 if kind == "float64" else np.float32)
        image = spaces.Box(0, 255, (36, 40, 3), np.uint8)
        parts = {"place": place, "cell": spaces.Discrete(LIMIT + 1), "image": image}
        self.observation_space = {
            "dict": spaces.Dict(parts),
            "grid": parts["cell"],
            "image": image,
        }.get(kind, place)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.t = int(self.np_random.integers(10**6)), 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        terminated = self.t == 2 + self.name % 7
        # Now and then large enough for VecNormalize to clip it.
        reward = float(np.sum(action)) + 500 * (self.np_random.random() < 0.1)
        info = {"t": self.t} | ({"is_success": self.name % 2 == 0} if terminated else {})
        return self.observe(), reward, terminated, self.t == LIMIT, info

    def observe(self):
        place = np.array([self.name, self.t], np.float64 if self.kind == "float64" else np.float32)
        image = np.random.default_rng([self.name, self.t]).integers(256, size=(36, 40, 3))
        parts = {"place": place, "cell": self.t, "image": image.astype(np.uint8)}
        return {"dict": parts, "grid": self.t, "image": parts["image"]}.get(self.kind, place)


def walks(envs=1, **options):
    return make_vec_env(Walk, envs, seed=0, env_kwargs=options)


def make_model(env=None, kind=None, buffer=forebay.sb3.ReplayBuffer, table=None, **options):
    env = walks() if env is None else env
    kind = kind or (DQN if isinstance(env.action_space, spaces.Discrete) else SAC)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    defaults = {
        "buffer_size": 1_000,
        "batch_size": 8,
        "learning_starts": 10**6,
        "policy_kwargs": {"net_arch": [4]},
        "replay_buffer_kwargs": None if table is None else {"table": table},
        "seed": 0,
        "device": "cpu",
    }
    return kind(policy, env, replay_buffer_class=buffer, **defaults | options)


def stored(table):
    """Every frame, oldest first."""
    batches = list(table.scan())
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
