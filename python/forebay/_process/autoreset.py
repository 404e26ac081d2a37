"""What is known of how vector envs reset and take seeds."""

import copy
import enum
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)
from gymnasium.wrappers import vector as wrappers

from forebay.errors import InvalidArgument


class Mode(enum.Enum):
    # Any env can be reset at once, with "reset_mask".
    ON_REQUEST = enum.auto()
    SAME_STEP = enum.auto()
    NEXT_STEP = enum.auto()


# Wrappers whose reset leaves the other envs alone. Those that normalise do not.
_PARTIAL_RESETS = {
    getattr(wrapper, "reset", None)
    for wrapper in (
        VectorWrapper,
        VectorObservationWrapper,
        wrappers.RecordEpisodeStatistics,
        wrappers.DictInfoToList,
    )
}


def is_pool(env: object) -> bool:
    return any(base.__module__.startswith("envpool.") for base in type(env).__mro__)


def mode_of(env: Any) -> Mode:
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
        or is_pool(base)
    )
    passes_mask = all(
        isinstance(wrapper, _KeepOptions) or type(wrapper).reset in _PARTIAL_RESETS
        for wrapper in _wrappers_of(env)
    )
    return Mode.ON_REQUEST if takes_mask and passes_mask else Mode.NEXT_STEP


def prepare(
    env: Any, seed_of: Callable[[int], int], is_seeded: bool
) -> tuple[Any, int | list[int] | None]:
    """Returns the env to use, and the seed for its first reset."""
    base = env.unwrapped
    seed: int | list[int] | None = seed_of(0)
    if is_pool(base):
        if base.is_async or base.config.get("max_num_players", 1) != 1:
            raise InvalidArgument(
                "an EnvPool must have one player and step all of its envs together; leave out "
                "batch_size, and use more workers for asynchrony"
            )
        seed = None
        if not is_seeded:
            # A pool takes a seed only as it is made, and every worker's would be the same.
            config = base.spec.config._replace(seed=seed_of(0))
            if "env_seed" in config._fields:
                config = config._replace(env_seed=[])
            base = type(base)(type(base.spec)(config))
    elif isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        seed = [seed_of(index) for index in range(env.num_envs)]
    if isinstance(base, SyncVectorEnv) and mode_of(env) is Mode.SAME_STEP:
        base.envs = [_CopyFinal(single) for single in base.envs]

    chain = _wrappers_of(env)
    if not chain:
        return base, seed
    chain[-1].env = _KeepOptions(base)
    return env, seed


def _wrappers_of(env: Any) -> list[Any]:
    """From the outside in."""
    return [] if env is env.unwrapped else [env, *_wrappers_of(env.env)]


class _KeepOptions(VectorWrapper):
    """Gymnasium's vector envs remove "reset_mask" from the options before a wrapper has read it."""

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options=options and dict(options))


class _CopyFinal(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The reset that follows in the same step may write over the final observation and info."""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return copy.deepcopy(result) if result[2] or result[3] else result
