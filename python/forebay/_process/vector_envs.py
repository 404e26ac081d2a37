"""Gymnasium's vector envs and EnvPool, as the worker loop steps them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from forebay._arrays import to_numpy
from forebay._process import autoreset
from forebay._process.buffers import ALL, Buffers
from forebay._process.envs import EnvAdapter, score_in, unpack
from forebay._process.layouts import build
from forebay.errors import InvalidArgument

_OBSERVATION = "the vector env's observation"


class VectorEnv(EnvAdapter):
    """Hides the env's way of resetting: a step gives the final observation, a reset the first."""

    is_vector = True

    def __init__(
        self, env: Any, seed_of: Callable[[int], int], is_seeded: bool, info_keys: list[str]
    ) -> None:
        """`is_seeded` says whether the function that made the env was given a seed."""
        envs = int(env.num_envs)
        super().__init__(env.single_observation_space, env.single_action_space, envs, info_keys)
        self._env, self._mode, self._seed = autoreset.prepare(env, seed_of, is_seeded)
        self.resets_on_next_step = self._mode is autoreset.Mode.NEXT_STEP
        self._ended: list[int] = []
        # In the same-step mode, the first observations of the envs that have just ended.
        self._firsts = Buffers(
            envs, list(map(self.observations.batch.column, self.observations.names))
        )

    def reset(self, which: list[int], abandon: bool = False) -> None:
        if self._mode is autoreset.Mode.SAME_STEP and which == self._ended:
            self._copy(self._firsts, self.observations)
        else:
            options: dict[str, Any] = {} if self._seed is None else {"seed": self._seed}
            if len(which) < self.outcome.envs:
                options["options"] = {"reset_mask": np.zeros(self.outcome.envs, np.bool_)}
                options["options"]["reset_mask"][which] = True
            observations, _ = unpack(self._env.reset(**options), "reset", 2)
            self.observations.put(ALL, observations, _OBSERVATION)
        self._seed, self._ended = None, []

    def step(self) -> dict[int, float]:
        actions = build(self.actions.layout, lambda name: self.actions.arrays[name].copy())
        observations, *outcome, info = unpack(self._env.step(actions), "step", 5)
        self.observations.put(ALL, observations, _OBSERVATION)
        for (name, target), values in zip(self.outcome.arrays.items(), outcome, strict=True):
            array = to_numpy(values, name)
            if array.size != target.size:
                raise InvalidArgument(f"the vector env gave {array.size} of {name}, not one an env")
            target[:] = array.reshape(-1)

        _, terminated, truncated = self.outcome.arrays.values()
        resetting = self._ended if self.resets_on_next_step else []
        self._ended = [
            i for i in np.flatnonzero(terminated | truncated).tolist() if i not in resetting
        ]
        if self._ended and self._mode is autoreset.Mode.SAME_STEP:
            self._restore_final_observations(info)
        if self._info_keys:
            self._record_infos(info, resetting)
        scores = {i: score_in(self._own_info(info, i, ["episode"])) for i in self._ended}
        return {index: score for index, score in scores.items() if score is not None}

    def close(self) -> None:
        self._env.close()

    def _restore_final_observations(self, info: Any) -> None:
        self._copy(self.observations, self._firsts)
        for index in self._ended:
            final = self._own_info(info, index, ["final_obs"]).get("final_obs")
            if final is None:
                raise InvalidArgument(
                    'the vector env resets in the same step, but its info has no "final_obs"'
                )
            self.observations.put(index, final, "the vector env's final observation")

    def _copy(self, source: Buffers, target: Buffers) -> None:
        for name, array in source.arrays.items():
            target.arrays[name][self._ended] = array[self._ended]

    def _own_info(self, info: Any, index: int, keys: list[str] | None) -> Mapping[str, Any]:
        """What a single env would have given: at least its part of `keys`, or with None all."""
        own = _pick(info, index, keys and [*keys, "final_info"])
        if self._mode is autoreset.Mode.SAME_STEP and "final_info" in own:
            # The other keys are now the reset's, but for what a vector wrapper adds.
            outer = {key: own[key] for key in ("episode", "final_obs") if key in own}
            return {**own["final_info"], **outer}
        return own

    def _record_infos(self, info: Any, resetting: list[int]) -> None:
        for index in range(self.outcome.envs):
            if index in resetting:
                continue
            own = self._own_info(info, index, self._info_keys)
            # If a key is missing, the error lists the others.
            is_whole = own.keys() >= set(self._info_keys)
            self._record_info(index, own if is_whole else self._own_info(info, index, None))


def _pick(info: Any, row: int, keys: list[str] | None = None) -> dict[str, Any]:
    """One env's part of a vector env's info, in which "_KEY" marks the envs that have "KEY"."""
    if not isinstance(info, Mapping):
        return dict(info[row])
    own = {}
    for key in info if keys is None else keys:
        is_mark = isinstance(key, str) and key.startswith("_") and key[1:] in info
        if key in info and not is_mark and (f"_{key}" not in info or info[f"_{key}"][row]):
            value = info[key]
            if isinstance(value, Mapping):
                own[key] = _pick(value, row)
            else:
                own[key] = value[row] if np.ndim(value) > 0 else value
    return own
