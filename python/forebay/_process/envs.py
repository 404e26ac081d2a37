"""Gymnasium envs, as the worker loop steps them."""

import abc
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from forebay._arrays import to_numpy
from forebay._checks import quote
from forebay._columns import flatten
from forebay._process.buffers import Buffers
from forebay._process.layouts import build
from forebay._process.seeding import seed_spaces
from forebay._process.spaces import action_bounds, buffers_for
from forebay.errors import InvalidArgument

_OUTCOME = (
    ("next/reward", "float32", ()),
    ("next/terminated", "bool", ()),
    ("next/truncated", "bool", ()),
)
_SEQUENCES = (tuple, list)
_SCALARS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})


class EnvAdapter(abc.ABC):
    """What single and vector envs share. `_Env` in _core.pyi says what the worker loop expects."""

    is_vector = False
    resets_on_next_step = False
    lacks_final_observations = False
    mask_is_required = False

    def __init__(self, observations: Any, actions: Any, envs: int, info_keys: list[str]) -> None:
        self.observations = buffers_for(observations, "observation", envs)
        self.actions = buffers_for(actions, "action", envs)
        self.action_bounds = action_bounds(actions)
        self.outcome = Buffers(envs, _OUTCOME)
        self.infos = None if info_keys else Buffers(envs, ())
        self._info_keys = info_keys

    def action_mask(self) -> Buffers | None:
        return None

    @abc.abstractmethod
    def reset(self, which: list[int], abandon: bool = False) -> None: ...

    @abc.abstractmethod
    def step(self) -> dict[int, float]: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    def _record_info(self, env: int, info: Mapping[str, Any]) -> None:
        """`info` is one env's own."""
        if missing := [key for key in self._info_keys if key not in info]:
            raise InvalidArgument(
                f"a step's info has no {quote(missing[0])}, which info_keys needs in every step; "
                f"it has {', '.join(map(quote, info)) or 'no keys'}"
            )
        columns = flatten({"next/info": {key: info[key] for key in self._info_keys}})
        if self.infos is None:
            self.infos = Buffers.like(self.outcome.envs, columns.items(), env_axes=0)
        if changed := columns.keys() ^ self.infos.arrays.keys():
            raise InvalidArgument(f"the env's info has {quote(min(changed))} in only some steps")
        for name, value in columns.items():
            self.infos.put_column(name, env, value, "the env's info")


def score_in(info: Any) -> float | None:
    """As RecordEpisodeStatistics reports it, in one env's info."""
    episode = info.get("episode") if isinstance(info, Mapping) else None
    if isinstance(episode, Mapping) and "r" in episode:
        return float(_scalar(episode["r"], 'info["episode"]["r"]'))
    return None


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
        raise InvalidArgument(f"the env's {what} must be one number, not {reprlib.repr(value)}")
    return array.item()


class SingleEnvs(EnvAdapter):
    """Envs that are stepped one after another."""

    def __init__(
        self, envs: list[Any], seed_of: Callable[[int], int], info_keys: list[str]
    ) -> None:
        first = envs[0]
        if not all(hasattr(first, name) for name in ("step", "observation_space", "action_space")):
            raise InvalidArgument(
                f"the env function returned {reprlib.repr(first)}, which is no Gymnasium env"
            )
        if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(envs):
            raise InvalidArgument("the env function returned the same env twice; make a new one")
        super().__init__(first.observation_space, first.action_space, len(envs), info_keys)
        self._envs = envs
        self._observe = self.observations.writer("the env's observation")
        # Only the first reset is seeded, and the later ones go on from it.
        self._seeds = {index: seed_of(index) for index in range(len(envs))}
        for index, env in enumerate(envs):
            seed_spaces(env, seed_of(index))

    def reset(self, which: list[int], abandon: bool = False) -> None:
        for index in which:
            env, seed = self._envs[index], self._seeds.pop(index, None)
            result = env.reset() if seed is None else env.reset(seed=seed)
            self._observe(index, unpack(result, "reset", 2)[0])

    def step(self) -> dict[int, float]:
        rewards, terminations, truncations = self.outcome.arrays.values()
        observe = self._observe
        scores = {}
        actions = self._split_actions()
        for index, env in enumerate(self._envs):
            result = env.step(actions[index])
            if type(result) is not tuple or len(result) != 5:
                unpack(result, "step", 5)
            observation, reward, terminated, truncated, info = result
            observe(index, observation)
            if type(reward) not in _SCALARS or not (
                type(terminated) in _SCALARS and type(truncated) in _SCALARS
            ):
                reward = _scalar(reward, "reward")
                terminated = _scalar(terminated, "terminated")
                truncated = _scalar(truncated, "truncated")
            rewards[index], terminations[index], truncations[index] = reward, terminated, truncated
            if self._info_keys:
                self._record_info(index, info)
            if (terminated or truncated) and (score := score_in(info)) is not None:
                scores[index] = score
        return scores

    def close(self) -> None:
        for env in self._envs:
            if hasattr(env, "close"):
                env.close()

    def _split_actions(self) -> Any:
        """Copies, which an env may keep or change."""
        layout = self.actions.layout
        if isinstance(layout, str):
            return self.actions.arrays[layout].copy()
        rows = {name: iter(array.copy()) for name, array in self.actions.arrays.items()}
        return [build(layout, lambda name: next(rows[name])) for _ in self._envs]
