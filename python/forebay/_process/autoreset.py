"""What is known of how vector envs reset and take seeds."""

import enum
import warnings
from collections.abc import Callable
from typing import Any

from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)
from gymnasium.wrappers import vector as wrappers

from forebay._process import pools
from forebay._process.final_steps import copy_final_steps
from forebay._process.seeding import seed_spaces


class Mode(enum.Enum):
    # Any env can be reset at once, with "reset_mask".
    ON_REQUEST = enum.auto()
    SAME_STEP = enum.auto()
    NEXT_STEP = enum.auto()


# Those that leave the other envs alone. The resets of the wrappers that normalise do not.
_PARTIAL_RESETS = (
    VectorWrapper.reset,
    VectorObservationWrapper.reset,
    wrappers.RecordEpisodeStatistics.reset,
    wrappers.DictInfoToList.reset,
)


def prepare(
    env: Any, seed_of: Callable[[int], int], is_seeded: bool
) -> tuple[Any, Mode, int | list[int] | None]:
    """Returns the env to use, how it resets, and the seed for its first reset."""
    base, chain, mode = env.unwrapped, _wrappers_of(env), _mode_of(env)
    seed: int | list[int] | None = seed_of(0)
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        seed = [seed_of(index) for index in range(env.num_envs)]
    if isinstance(base, SyncVectorEnv):
        for index, single in enumerate(base.envs):
            seed_spaces(single, seed_of(index))
            if mode is Mode.SAME_STEP:
                copy_final_steps(single)
    if mode is Mode.SAME_STEP:
        for wrapper in chain:
            if _is_users(wrapper, "step") and _is_users(wrapper, "reset"):
                warnings.warn(
                    f"if {type(wrapper).__name__} changes observations, it must change "
                    'info["final_obs"] alike, since that is what is stored as an episode ends',
                    stacklevel=1,
                )

    if pools.is_pool(base):
        seed = None
        base = pools.WholePool(base if is_seeded else pools.with_seed(base, seed_of(0)))
    if not chain:
        return base, mode, seed
    chain[-1].env = _KeepOptions(base)
    return env, mode, seed


def _mode_of(env: Any) -> Mode:
    base = env.unwrapped
    # The metadata is shared between vector envs of one env class, so the last one made wins there.
    declared = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
    if mode is not AutoresetMode.NEXT_STEP:
        return Mode.SAME_STEP if mode is AutoresetMode.SAME_STEP else Mode.ON_REQUEST
    # Without shared memory, AsyncVectorEnv would reset the env again on its next step. Other kinds
    # may ignore the mask and reset every env.
    takes_mask = (
        isinstance(base, SyncVectorEnv)
        or (isinstance(base, AsyncVectorEnv) and base.shared_memory)
        or pools.is_pool(base)
    )
    # A user's wrapper may count on that step, or remember the observations that it has seen.
    passes_mask = all(
        type(wrapper).reset in _PARTIAL_RESETS
        and not _is_users(wrapper, "step")
        and not _is_users(wrapper, "observations")
        for wrapper in _wrappers_of(env)
    )
    return Mode.ON_REQUEST if takes_mask and passes_mask else Mode.NEXT_STEP


def _is_users(wrapper: Any, method: str) -> bool:
    module = getattr(getattr(type(wrapper), method, None), "__module__", "gymnasium.")
    return not str(module).startswith("gymnasium.")


def _wrappers_of(env: Any) -> list[Any]:
    """From the outside in."""
    return [] if env is env.unwrapped else [env, *_wrappers_of(env.env)]


class _KeepOptions(VectorWrapper):
    """Gymnasium's vector envs remove "reset_mask" from the options before a wrapper has read it."""

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options=options and dict(options))
