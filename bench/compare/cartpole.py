"""The envs that are collected from, the policy's weights, and the check of frames."""

import time
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from compare.measuring import require

ENV = "CartPole-v1"
WORKERS = 2
CAPACITY = 1_000_000
STRAGGLERS_BATCH = 400


def frames_per_batch(envs: int) -> int:
    return 512 if envs == 1 else 4096


def weights() -> dict[str, NDArray[np.float32]]:
    """Of an MLP 4-64-64-2, under the names that torch's Sequential gives them."""
    random = np.random.default_rng(0)
    return {
        f"{layer}.{name}": (random.uniform(-1, 1, shape) / inputs**0.5).astype(np.float32)
        for layer, inputs, outputs in [(0, 4, 64), (2, 64, 64), (4, 64, 2)]
        for name, shape in [("weight", (outputs, inputs)), ("bias", (outputs,))]
    }


class Slow(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, milliseconds: float) -> None:
        super().__init__(gym.make(ENV))
        self._seconds = milliseconds / 1000

    def step(self, action: Any) -> Any:
        time.sleep(self._seconds)
        return self.env.step(action)


def check(frames: Mapping[str, Any], real: Any = None) -> None:
    """Each frame must be a step of CartPole, with the policy's log-probability if it has one."""
    before = np.asarray(frames["observation"]).reshape(-1, 4)
    kept = np.ones(len(before), bool) if real is None else np.asarray(real).reshape(-1)
    require(kept.any(), "there are no frames")
    before, after = before[kept], np.asarray(frames["next/observation"]).reshape(-1, 4)[kept]
    actions = np.asarray(frames["action"]).reshape(-1)[kept]

    _, speed, angle, turning = before.T
    push = (np.where(actions == 1, 10, -10) + 0.05 * turning**2 * np.sin(angle)) / 1.1
    spin = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
    change = np.stack([speed, push - spin * np.cos(angle) / 22, turning, spin], axis=1)
    require(np.allclose(after, before + 0.02 * change, atol=1e-4), "a frame is no step of CartPole")

    if "action_log_prob" not in frames:
        return
    mlp, values = weights(), before
    for layer in 0, 2, 4:
        values = (np.tanh(values) if layer else values) @ mlp[f"{layer}.weight"].T
        values = values + mlp[f"{layer}.bias"]
    expected = values[np.arange(len(values)), actions] - np.logaddexp(*values.T)
    given = np.asarray(frames["action_log_prob"]).reshape(-1)[kept]
    require(np.allclose(given, expected, atol=1e-4), "a log-probability is not the policy's")
