"""An env that is quickly learned, and that numbers its steps."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CHOICES = 4


class Matching(gym.Env):
    """Pays 1 for naming the light that is on. On closing, it records how many steps it took."""

    observation_space = spaces.Box(0, 1, (CHOICES,), np.float32)
    action_space = spaces.Discrete(CHOICES)

    def __init__(self, worker_index):
        self.record = Path(os.environ["STEPS_FOLDER"], str(worker_index))
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._next_light(), {}

    def step(self, action):
        reward = float(action == self.light)
        self.steps += 1
        return self._next_light(), reward, False, self.steps % 50 == 0, {"number": self.steps}

    def close(self):
        self.record.write_text(str(self.steps))

    def _next_light(self):
        self.light = self.np_random.integers(CHOICES)
        return np.eye(CHOICES, dtype=np.float32)[self.light]
