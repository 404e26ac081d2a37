"""Stable-Baselines3's off-policy models on Forebay's tables and workers."""

try:
    import stable_baselines3  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"forebay.sb3 needs {error.name}: pip install 'forebay[sb3]'", name=error.name
    ) from error

from forebay.sb3._adopting import load_replay_buffer
from forebay.sb3._buffer import ReplayBuffer
from forebay.sb3._learn import learn

__all__ = ["ReplayBuffer", "learn", "load_replay_buffer"]
