"""Gymnasium envs, as the worker loop steps them."""

import abc
import math
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from forebay._arrays import Array, to_numpy
from forebay._process.buffers import Buffers
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.final_steps import (
    check_final_step,
    hide_own_resets,
    reveal_final_observations,
)
from forebay._process.infos import FOR_POLICY, MASK, InfoColumns, InfoMasks, may_hold_mask, score_in
from forebay._process.layouts import build
from forebay._process.params import Setter, setters_of
from forebay._process.rewards import (
    DECLARE_VECTOR,
    LARGEST_REWARD,
    LearnedRewards,
    as_flags,
    as_rewards,
    declared_reward_size,
)
from forebay._process.seeding import seed_spaces
from forebay._process.spaces import action_bounds, buffers_for, dtypes_of
from forebay.errors import InvalidArgument

_OUTCOME = (
    ("next/reward", "float32", ()),
    ("next/terminated", "bool", ()),
    ("next/truncated", "bool", ()),
)
_SEQUENCES = (tuple, list)
_BOOLS = (bool, np.bool_)
SCALARS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})


class EnvAdapter(abc.ABC):
    """What single and vector envs share. `_Env` in _core.pyi says what the worker loop expects."""

    is_vector = False
    resets_on_next_step = False
    lacks_final_observations = False
    writes_frames = False
    gpu = ""

    def __init__(self, observations: Any, actions: Any, envs: int, options: EnvOptions) -> None:
        self.observations = buffers_for(observations, "observation", envs)
        self.observations.casts_exact_values = True
        self.actions = buffers_for(actions, "action", envs)
        self.action_bounds = action_bounds(actions)
        self._action_dtypes = dtypes_of(actions, "action")
        self.outcome = Buffers(envs, _OUTCOME)
        self.mask_is_required = MASK in options.info_keys
        self._options = options
        self._info_columns = InfoColumns(options.info_keys, envs)
        self._masks = InfoMasks(self.mask_is_required, self.actions.names, self.action_bounds)
        self._policy_infos = InfoColumns(options.info_keys, envs, FOR_POLICY)
        # A subclass sets these two, for envs that have `set_params` or declare a vector reward.
        self._param_setters: list[Setter] = []
        self._learned_rewards: LearnedRewards | None = None
        self._params: dict[str, float] = {}

    @property
    def learns_reward(self) -> bool:
        return self._learned_rewards is not None

    @property
    def rewards(self) -> Buffers | None:
        return None if self._learned_rewards is None else self._learned_rewards.buffers

    @property
    def infos(self) -> Buffers | None:
        return self._info_columns.buffers

    def set_params(self, params: dict[str, float]) -> None:
        """Most versions change only the weights, and an env may take long over new numbers."""
        if params != self._params:
            self._params = params
            if self._param_setters:
                self._before_new_params()
            for setter in self._param_setters:
                setter(dict(params))

    def policy_info(self) -> dict[str, Any]:
        """For a policy's argument `info`: nested dicts of arrays, which the policy adapter copies.

        It has the `info_keys` that came with each env's current observation, with the envs first.
        """
        columns = self._policy_infos
        if self._options.info_keys:
            for index, info in enumerate(self._current_infos()):
                columns.record(index, info)
        return {} if columns.buffers is None else columns.nested(columns.buffers.arrays)

    def _before_new_params(self) -> None:  # noqa: B027
        """Called just before an env's own `set_params`."""

    def _current_infos(self) -> list[Any]:
        """By env, the info of its latest step or reset. Override this or `policy_info`."""
        raise InvalidArgument("the policy takes info, which this kind of env does not give")

    def _learn_rewards(self, declared_size: int | None) -> None:
        if declared_size is not None:
            self._learned_rewards = LearnedRewards(self.outcome.envs, declared_size)

    @property
    def _takes_scores(self) -> bool:
        """An env's own score is one number, which a vector reward does not sum to."""
        return self._learned_rewards is None or not self._learned_rewards.is_vector

    @abc.abstractmethod
    def action_mask(self) -> Buffers | None: ...

    @abc.abstractmethod
    def reset(self, which: list[int], abandon: bool) -> None: ...

    @abc.abstractmethod
    def step(self) -> dict[int, float]: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    def _action_for_env(self, column: str) -> Array:
        """A copy, which an env may keep or change, in the dtype that its space checks for."""
        return self.actions.arrays[column].astype(self._action_dtypes[column])


def unpack(result: Any, call: str, size: int) -> Any:
    if isinstance(result, _SEQUENCES) and len(result) == size:
        return result
    raise InvalidArgument(
        f"the env's {call} returned {reprlib.repr(result)}, but Gymnasium's API has {size} values "
        "there; an env for the old Gym needs a compatibility wrapper"
    )


def _scalar(value: Any, what: str) -> Any:
    array = to_numpy(value, what)
    if array.size != 1:
        advice = f"; {DECLARE_VECTOR}" if what == "reward" else ""
        raise InvalidArgument(
            f"the env's {what} must be one number, not {reprlib.repr(value)}{advice}"
        )
    return array.item()


class SeparateEnvs(EnvAdapter):
    """What the adapters of envs that are stepped one after another share."""

    _envs: list[Any]

    def close(self) -> None:
        for env in self._envs:
            if hasattr(env, "close"):
                env.close()

    def _take_envs(self, envs: list[Any], seed_of: Callable[[int], int]) -> None:
        if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(envs):
            raise InvalidArgument("the env function returned the same env twice; make a new one")
        self._envs = envs
        # Only the first reset is seeded, and the later ones go on from it.
        self._seeds = {index: seed_of(index) for index in range(len(envs))}


class SingleEnvs(SeparateEnvs):
    """Gymnasium's envs."""

    def __init__(self, envs: list[Any], seed_of: Callable[[int], int], options: EnvOptions) -> None:
        self._take_envs(envs, seed_of)
        first = envs[0]
        super().__init__(first.observation_space, first.action_space, len(envs), options)
        self.lacks_final_observations = options.final_observation is None
        self._param_setters = setters_of(envs)
        self._learn_rewards(declared_reward_size(first))
        self._infos: list[Any] = [None] * len(envs)
        is_same_step = options.autoreset == "same_step" or (
            options.autoreset is None and options.final_observation != AUTO
        )
        # The keys that put an observation in doubt, while nobody has said how the env resets.
        self._doubtful_keys = () if is_same_step or options.autoreset else options.final_keys
        self._observe = self.observations.writer("the env's observation")
        for index, env in enumerate(envs):
            seed_spaces(env, seed_of(index))
            if self.lacks_final_observations or reveal_final_observations(env):
                self._doubtful_keys = ()
            elif is_same_step:
                hide_own_resets(env, options, is_required=True)

    def reset(self, which: list[int], abandon: bool) -> None:
        for index in which:
            env, seed = self._envs[index], self._seeds.pop(index, None)
            result = env.reset() if seed is None else env.reset(seed=seed)
            observation, self._infos[index] = unpack(result, "reset", 2)
            self._observe(index, observation)

    def step(self) -> dict[int, float]:
        reward_array, terminations, truncations = self.outcome.arrays.values()
        observe, infos, info_keys = self._observe, self._infos, self._options.info_keys
        learned = self._learned_rewards
        terminations.fill(False)
        truncations.fill(False)
        rewards, scores = [], {}
        # This loop is most of what a worker adds to a fast env, so the usual step does little.
        for index, (env, action) in enumerate(zip(self._envs, self._split_actions(), strict=False)):
            result = env.step(action)
            if type(result) is not tuple or len(result) != 5:
                unpack(result, "step", 5)
            observation, reward, terminated, truncated, infos[index] = result
            observe(index, observation)
            if learned is not None:
                learned.put(index, reward)
                reward = 0
            rewards.append(reward if type(reward) in SCALARS else _scalar(reward, "reward"))
            if info_keys:
                self._info_columns.record(index, infos[index])
            if terminated is False and truncated is False:
                continue
            if type(terminated) not in SCALARS or type(truncated) not in SCALARS:
                terminated = _scalar(terminated, "terminated")
                truncated = _scalar(truncated, "truncated")
            if terminated or truncated:
                if type(terminated) not in _BOOLS or type(truncated) not in _BOOLS:
                    terminated = as_flags(terminated, "terminated")
                    truncated = as_flags(truncated, "truncated")
                terminations[index], truncations[index] = terminated, truncated
                check_final_step(observation, infos[index], self._doubtful_keys, in_vector=False)
                if self._takes_scores and (score := score_in(infos[index])) is not None:
                    scores[index] = score
        all_fit = math.hypot(*rewards) <= LARGEST_REWARD
        reward_array[:] = rewards if all_fit else as_rewards(np.array(rewards, np.float64))
        return scores

    def action_mask(self) -> Buffers | None:
        return self._masks.read(self._infos) if may_hold_mask(self._infos) else None

    def _current_infos(self) -> list[Any]:
        return self._infos

    def _split_actions(self) -> Any:
        layout = self.actions.layout
        if isinstance(layout, str):
            return self._action_for_env(layout)
        rows = {name: iter(self._action_for_env(name)) for name in self.actions.names}
        return [build(layout, lambda name: next(rows[name])) for _ in self._envs]
