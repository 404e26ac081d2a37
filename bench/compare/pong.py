"""Pong under Gymnasium's Atari preprocessing, in stacks of four."""

from typing import Any

import gymnasium as gym


def pong() -> gym.Env[Any, Any]:
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)
