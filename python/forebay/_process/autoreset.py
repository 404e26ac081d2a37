"""What is known of how vector envs reset and take seeds."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)
from gymnasium.wrappers import vector as wrappers

from forebay._arrays import Array
from forebay._checks import quote
from forebay._process import ale, batched, pools, vector_infos
from forebay._process.env_kinds import comes_from, layers_of
from forebay._process.env_options import EnvOptions
from forebay._process.final_steps import guard_final_steps
from forebay._process.params import Setter, setters_of_batch
from forebay._process.rewards import declared_reward_size
from forebay._process.seeding import seed_spaces
from forebay.errors import InvalidArgument

_Tap = TypeVar("_Tap")


class Mode(enum.Enum):
    # Any env can be reset at once, with "reset_mask".
    ON_REQUEST = enum.auto()
    SAME_STEP = enum.auto()
    NEXT_STEP = enum.auto()


@dataclasses.dataclass(frozen=True)
class Prepared:
    # With the interface of Gymnasium's vector envs.
    env: Any
    mode: Mode
    # For its first reset.
    seed: int | list[int] | None
    # Where its info may have a final observation, in order of preference.
    final_keys: tuple[str, ...]
    # Whether the env beneath any wrappers is from a library that works in NumPy arrays.
    is_numpy: bool
    param_setters: list[Setter]
    declared_reward_size: int | None
    # For a wrapped env in the same-step mode: its innermost wrapper, and the names of those that
    # may change observations.
    innermost: Any = None
    suspects: tuple[str, ...] = ()
    # In the same-step mode, the RecordEpisodeStatistics among its wrappers.
    counters: tuple[Any, ...] = ()

    def insert_tap(self, kind: Callable[[Any, tuple[str, ...], list[str]], _Tap]) -> _Tap | None:
        """Puts a new wrapper beneath the others, if a same-step env has any."""
        if self.innermost is None:
            return None
        tap = self.innermost.env = kind(self.innermost.env, self.final_keys, list(self.suspects))
        return tap

    def restart_counters(self, ended: list[int] | Array) -> None:
        """They would otherwise skip an episode's first step, taking it for a next-step reset.

        They do so if the env declares no mode, and up to Gymnasium 1.2 in any case.
        """
        for counter in self.counters:
            counter.episode_returns[ended] = counter.episode_lengths[ended] = 0
            # A new array, since the step's info holds the old one.
            counter.prev_dones = np.zeros_like(counter.prev_dones)


# Those that leave the other envs alone. The resets of the wrappers that normalise do not.
_PARTIAL_RESETS = (
    VectorWrapper.reset,
    VectorObservationWrapper.reset,
    wrappers.RecordEpisodeStatistics.reset,
    wrappers.DictInfoToList.reset,
)


def prepare(
    env: Any, seed_of: Callable[[int], int], is_seeded: bool, options: EnvOptions
) -> Prepared:
    """`is_seeded` says whether the function that made the env was given a seed."""
    setters, reward_size = setters_of_batch(env), declared_reward_size(env)
    # A key that the user named may be that of the envs within, which no wrapper has changed. The
    # library's own key then has the observation as it left the wrappers.
    final_keys = options.final_keys
    if comes_from(env, "stable_baselines3"):
        env = batched.StableBaselines(env, seed_of(0), options)
        final_keys = final_keys and ("terminal_observation", *final_keys)
    *chain, original = layers_of(env)
    base: Any = original if isinstance(original, VectorEnv) else batched.DuckTyped(original)
    stated = _stated_mode(chain, base, options, type(original).__name__)
    mode = _mode_of(chain, base, stated)
    is_numpy = isinstance(base, SyncVectorEnv | AsyncVectorEnv | batched.StableBaselines) or any(
        comes_from(base, package) for package in ("envpool", "ale_py")
    )

    seed: int | list[int] | None = seed_of(0)
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        seed = [seed_of(index) for index in range(base.num_envs)]
        final_keys = final_keys and (*final_keys, "final_obs")
        vars(base)["_add_info"] = functools.partial(vector_infos.merge, base.num_envs)
    if isinstance(base, SyncVectorEnv):
        for index, single in enumerate(base.envs):
            seed_spaces(single, seed_of(index))
            guard_final_steps(single, mode is Mode.SAME_STEP, options)
    if comes_from(base, "envpool"):
        seed = None
        base = pools.WholePool(
            base if is_seeded else pools.with_seed(base, seed_of(0)), options.info_keys
        )
    if comes_from(base, "ale_py"):
        ale.check_synchronous(base)
        if mode is Mode.SAME_STEP:
            ale.check_same_step_keys(options.info_keys)
        if mode is Mode.ON_REQUEST and ale.ends_episodes_within_games(base):
            base = ale.GoesOnAfterLostLives(base)
    prepared = Prepared(
        env if chain else base, mode, seed, final_keys, is_numpy, setters, reward_size
    )
    if chain:
        chain[-1].env = _KeepOptions(base)
    if not chain or mode is not Mode.SAME_STEP:
        return prepared
    suspects = tuple(
        type(wrapper).__name__
        for wrapper in chain
        if _is_users(wrapper, "step") or isinstance(wrapper, VectorObservationWrapper)
    )
    counters = tuple(w for w in chain if isinstance(w, wrappers.RecordEpisodeStatistics))
    return dataclasses.replace(
        prepared, innermost=chain[-1].env, suspects=suspects, counters=counters
    )


def _stated_mode(chain: list[Any], base: Any, options: EnvOptions, name: str) -> AutoresetMode:
    """As the user or the env states it."""
    declared = _declared_mode(chain, base)
    if options.autoreset is None:
        if declared is None:
            raise InvalidArgument(
                f"{name} is a batch of envs that does not say when it resets one that has ended. "
                'Pass autoreset="same_step" if the step that ends an episode returns the next '
                "one's first observation, as gymnax's does; \"next_step\" if the step after it "
                'does; or "disabled" if it waits for reset(options={"reset_mask": mask})'
            )
        return declared
    given = AutoresetMode[options.autoreset.upper()]
    if comes_from(base, "gymnax"):
        declared = AutoresetMode.SAME_STEP
    # A user's wrapper may well change the mode.
    if (
        declared
        and declared is not given
        and not any(_is_users(wrapper, "step") for wrapper in chain)
    ):
        raise InvalidArgument(
            f"autoreset is {quote(options.autoreset)}, but the mode of {name} is "
            f"{quote(declared.name.lower())}; pass that, or make the env in the mode that you want"
        )
    return given


def _declared_mode(chain: list[Any], base: Any) -> AutoresetMode | None:
    declared = None
    # Envs may share their metadata, so it counts only where a wrapper has its own, or where the env
    # has no attribute. An AtariVectorEnv even writes its mode into that of every VectorEnv.
    for layer in (*chain, base):
        metadata = getattr(layer, "metadata", None) or {}
        if layer is base:
            declared = declared or getattr(base, "autoreset_mode", None)
        if metadata is not VectorEnv.metadata and (layer is base or metadata is not base.metadata):
            declared = declared or metadata.get("autoreset_mode")
    if declared is None:
        return None
    for mode in AutoresetMode:
        if declared in (mode, mode.value, mode.name.lower()):
            return mode
    raise InvalidArgument(f"the env's autoreset_mode is {declared!r}, which is no AutoresetMode")


def _mode_of(chain: list[Any], base: Any, stated: AutoresetMode) -> Mode:
    if stated is not AutoresetMode.NEXT_STEP:
        return Mode.SAME_STEP if stated is AutoresetMode.SAME_STEP else Mode.ON_REQUEST
    # Without shared memory, AsyncVectorEnv would reset the env again on its next step. Other kinds
    # may ignore the mask and reset every env.
    takes_mask = (
        isinstance(base, SyncVectorEnv)
        or (isinstance(base, AsyncVectorEnv) and base.shared_memory)
        or comes_from(base, "envpool")
        or comes_from(base, "ale_py")
    )
    # A user's wrapper may count on that step, or remember the observations that it has seen.
    passes_mask = all(
        type(wrapper).reset in _PARTIAL_RESETS
        and not _is_users(wrapper, "step")
        and not _is_users(wrapper, "observations")
        for wrapper in chain
    )
    return Mode.ON_REQUEST if takes_mask and passes_mask else Mode.NEXT_STEP


def _is_users(wrapper: Any, method: str) -> bool:
    module = getattr(getattr(type(wrapper), method, None), "__module__", "gymnasium.")
    return not str(module).startswith("gymnasium.")


class _KeepOptions(VectorWrapper):
    """Gymnasium's vector envs remove "reset_mask" from the options before a wrapper has read it."""

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options=options and dict(options))
