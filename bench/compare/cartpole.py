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


def _real(frames: Mapping[str, Any], name: str, real: Any, *shape: int) -> NDArray[Any]:
    column = np.asarray(frames[name]).reshape(-1, *shape)
    return column if real is None else column[np.asarray(real).reshape(-1)]


def check_steps(frames: Mapping[str, Any], real: Any = None, at_random: bool = False) -> None:
    """Each must be a step of CartPole, with the policy's log-probability unless `at_random`."""
    before, after = (_real(frames, name, real, 4) for name in ("observation", "next/observation"))
    actions = _real(frames, "action", real)
    require(len(before) > 0, "there are no frames")

    _, speed, angle, turning = before.T
    push = (np.where(actions == 1, 10, -10) + 0.05 * turning**2 * np.sin(angle)) / 1.1
    spin = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
    change = np.stack([speed, push - spin * np.cos(angle) / 22, turning, spin], axis=1)
    require(np.allclose(after, before + 0.02 * change, atol=1e-4), "a frame is no step of CartPole")

    if at_random:
        return
    mlp, values = weights(), before
    for layer in 0, 2, 4:
        values = (np.tanh(values) if layer else values) @ mlp[f"{layer}.weight"].T
        values = values + mlp[f"{layer}.bias"]
    expected = values[np.arange(len(values)), actions] - np.logaddexp(*values.T)
    given = _real(frames, "action_log_prob", real)
    require(np.allclose(given, expected, atol=1e-4), "a log-probability is not the policy's")


def check(frames: Mapping[str, Any], real: Any = None, at_random: bool = False) -> None:
    """The same for recorded frames, whose rewards and terminations must be CartPole's too."""
    check_steps(frames, real, at_random)
    require((_real(frames, "next/reward", real) == 1).all(), "a reward is not CartPole's")
    place, _, angle, _ = np.abs(_real(frames, "next/observation", real, 4)).T
    beyond = np.maximum(place - 2.4, angle - np.radians(12))
    wrong = _real(frames, "next/terminated", real) != (beyond > 0)
    require(not (wrong & (np.abs(beyond) > 1e-5)).any(), "a termination is not CartPole's")
