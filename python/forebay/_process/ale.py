"""ALE's own vector env, reset with a mask just as its next step would have reset it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from forebay._checks import quote
from forebay._process import ale_options
from forebay.errors import InvalidArgument


def check_synchronous(env: Any) -> None:
    if env.batch_size != env.num_envs:
        raise InvalidArgument(
            "an AtariVectorEnv must step all of its envs together; leave out batch_size, and use "
            "more workers for asynchrony"
        )


def check_same_step_keys(info_keys: Iterable[str]) -> None:
    """In the same-step mode, ALE writes the reset's info over that of an episode's last step."""
    if lost := {"lives", "frame_number", "episode_frame_number"}.intersection(info_keys):
        raise InvalidArgument(
            f"in the same-step mode, an AtariVectorEnv gives the next episode's {quote(min(lost))} "
            "with an episode's last step; to store that key, leave autoreset_mode at its default"
        )


def ends_episodes_within_games(env: Any) -> bool:
    """`life_loss_info` terminates at a lost life and plays on. `episodic_life` does not."""
    options = ale_options.of(env)
    return bool(options["life_loss_info"] and not options["episodic_life"])


class GoesOnAfterLostLives(VectorWrapper[Any, Any, Any, Any, Any]):
    """Takes the envs that have only lost a life out of a reset's mask."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._frame_limit = ale_options.of(env)["max_num_frames_per_episode"]
        self._lives = np.zeros(env.num_envs, np.int32)
        self._goes_on = np.zeros(env.num_envs, np.bool_)
        self._latest: Any = None

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        mask = (options or {}).get("reset_mask")
        if mask is None:
            self._latest = self.env.reset(seed=seed)
        elif (mask := mask & ~self._goes_on).any():
            self._latest = self.env.reset(options={"reset_mask": mask})
        self._lives = self._latest[1]["lives"].copy()
        return self._latest

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        info = result[4]
        lost_life = (info["lives"] > 0) & (info["lives"] < self._lives)
        # A life that is lost at the time limit hides the truncation.
        self._goes_on = lost_life & (info["episode_frame_number"] < self._frame_limit)
        self._lives = info["lives"].copy()
        self._latest = result[0], info
        return result
