"""Vector envs, as the worker loop steps them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from forebay._arrays import to_numpy
from forebay._process import autoreset
from forebay._process.buffers import ALL, Buffers
from forebay._process.env_options import EnvOptions
from forebay._process.envs import EnvAdapter, unpack
from forebay._process.final_steps import final_key_in
from forebay._process.infos import MASK, may_hold_mask, score_in
from forebay._process.layouts import build
from forebay._process.vector_infos import pick
from forebay.errors import InvalidArgument

_OBSERVATION = "the vector env's observation"


class VectorEnv(EnvAdapter):
    """Hides the env's way of resetting: a step gives the final observation, a reset the first."""

    is_vector = True

    def __init__(
        self, env: Any, seed_of: Callable[[int], int], is_seeded: bool, options: EnvOptions
    ) -> None:
        """`is_seeded` says whether the function that made the env was given a seed."""
        prepared = autoreset.prepare(env, seed_of, is_seeded, options)
        self._env, self._seed, self._tap = prepared.env, prepared.seed, prepared.tap
        self._final_keys = prepared.final_keys
        self._restart_counters = prepared.restart_counters
        envs = int(self._env.num_envs)
        spaces = self._env.single_observation_space, self._env.single_action_space
        super().__init__(*spaces, envs, options)
        self._is_same_step = prepared.mode is autoreset.Mode.SAME_STEP
        self.resets_on_next_step = prepared.mode is autoreset.Mode.NEXT_STEP
        self.lacks_final_observations = self._is_same_step and options.final_observation is None
        self._ended: list[int] = []
        # In the same-step mode, the first observations of the envs that have just ended.
        self._firsts = Buffers(
            envs, list(map(self.observations.batch.column, self.observations.names))
        )
        # By env, the vector env's info that came with its latest observation.
        self._infos: list[Any] = [None] * envs
        self._may_hold_mask = False

    def reset(self, which: list[int], abandon: bool) -> None:
        if self._is_same_step and not abandon:
            self._copy(self._firsts, self.observations)
        else:
            options: dict[str, Any] = {} if self._seed is None else {"seed": self._seed}
            # Also when all have ended: without a mask, a lost life would begin a new game.
            if not abandon:
                options["options"] = {"reset_mask": np.zeros(self.outcome.envs, np.bool_)}
                options["options"]["reset_mask"][which] = True
            observations, info = unpack(self._env.reset(**options), "reset", 2)
            self.observations.put(ALL, observations, _OBSERVATION)
            for index in which:
                self._infos[index] = info
            self._may_hold_mask |= may_hold_mask(info)
        self._seed, self._ended = None, []

    def step(self) -> dict[int, float]:
        actions = build(self.actions.layout, self._action_for_env)
        observations, *outcome, info = unpack(self._env.step(actions), "step", 5)
        self.observations.put(ALL, observations, _OBSERVATION)
        for (name, target), values in zip(self.outcome.arrays.items(), outcome, strict=True):
            array = to_numpy(values, name)
            if array.size != target.size:
                raise InvalidArgument(f"the vector env gave {array.size} of {name}, not one an env")
            target[:] = array.reshape(-1)
        self._infos = [info] * self.outcome.envs
        self._may_hold_mask = may_hold_mask(info)

        _, terminated, truncated = self.outcome.arrays.values()
        resetting = self._ended if self.resets_on_next_step else []
        self._ended = [
            i for i in np.flatnonzero(terminated | truncated).tolist() if i not in resetting
        ]
        if self._tap is not None:
            self._tap.compare(observations)
        if self._ended and self._is_same_step:
            self._copy(self.observations, self._firsts)
            self._restart_counters(self._ended)
            if not self.lacks_final_observations:
                self._restore_final_observations(info)
        if self._options.info_keys:
            self._record_infos(info, resetting)
        scores = {i: score_in(self._step_info(info, i, ["episode"])) for i in self._ended}
        return {index: score for index, score in scores.items() if score is not None}

    def close(self) -> None:
        self._env.close()

    def action_mask(self) -> Buffers | None:
        if not self._may_hold_mask:
            return None
        envs = self.outcome.envs
        return self._masks.read([pick(info, i, envs, [MASK]) for i, info in enumerate(self._infos)])

    def _restore_final_observations(self, info: Any) -> None:
        keys = self._final_keys
        for index in self._ended:
            own = pick(info, index, self.outcome.envs, keys)
            if final_key_in(own, keys) is None:
                own = self._step_info(info, index, keys)
            if (key := final_key_in(own, keys)) is None:
                raise self._options.no_final_observation(pick(info, index, self.outcome.envs))
            final = own[key]
            if self._tap is not None:
                self._tap.check_final(index, final)
            self.observations.put(index, final, "the vector env's final observation")

    def _copy(self, source: Buffers, target: Buffers) -> None:
        for name, array in source.arrays.items():
            target.arrays[name][self._ended] = array[self._ended]

    def _step_info(self, info: Any, index: int, keys: Iterable[str] | None) -> dict[str, Any]:
        """What a single env's step would have given: at least its `keys`, or with None all."""
        if not self._is_same_step or index not in self._ended:
            return pick(info, index, self.outcome.envs, keys)
        own = pick(info, index, self.outcome.envs, keys and [*keys, "final_info"])
        if not isinstance(own.get("final_info"), dict):
            return own
        # The other keys are now the reset's, but for those that vector wrappers add.
        added = own.keys() - self._tap.keys if self._tap else set()
        return {**own["final_info"], **{key: own[key] for key in own.keys() & {"episode", *added}}}

    def _record_infos(self, info: Any, resetting: list[int]) -> None:
        keys = self._options.info_keys
        required = {key for key, fill in keys.items() if fill is None}
        for index in range(self.outcome.envs):
            if index in resetting:
                continue
            own = self._step_info(info, index, keys)
            # If a key is missing, the error lists the others.
            is_whole = own.keys() >= required
            self._info_columns.record(
                index, own if is_whole else self._step_info(info, index, None)
            )
