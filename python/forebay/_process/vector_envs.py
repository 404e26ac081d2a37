"""Vector envs, as the worker loop steps them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from forebay._arrays import Array, to_numpy
from forebay._process.aliases import check_finals_are_copies
from forebay._process.autoreset import Mode, Prepared
from forebay._process.buffers import ALL, Buffers
from forebay._process.env_options import EnvOptions
from forebay._process.envs import EnvAdapter, unpack
from forebay._process.final_steps import final_key_in
from forebay._process.infos import MASK, may_hold_mask, score_in
from forebay._process.layouts import build
from forebay._process.rewards import REWARD, as_flags, as_rewards, check_one_for_each_env
from forebay._process.tensors.entries import Entry
from forebay._process.vector_infos import keys_of_ended_step, keys_of_reset, pick
from forebay._process.wrapper_tap import WrapperTap

OBSERVATION = "the vector env's observation"
FINAL_OBSERVATION = "the vector env's final observation"


class BatchedEnv(EnvAdapter):
    """What the adapters of NumPy's and of torch's or JAX's batches share."""

    is_vector = True

    def __init__(self, prepared: Prepared, options: EnvOptions, first_reset: Any) -> None:
        """`first_reset` is the result of a seeded reset that has been made already, or None."""
        self._env, self._seed = prepared.env, prepared.seed
        spaces = self._env.single_observation_space, self._env.single_action_space
        super().__init__(*spaces, int(self._env.num_envs), options)
        self._first_reset = first_reset
        self._final_keys = prepared.final_keys
        self._restart_counters = prepared.restart_counters
        self._param_setters = prepared.param_setters
        self._learn_rewards(prepared.declared_reward_size)
        self._is_same_step = prepared.mode is Mode.SAME_STEP
        self.resets_on_next_step = prepared.mode is Mode.NEXT_STEP
        self.lacks_final_observations = self._is_same_step and options.final_observation is None

    def close(self) -> None:
        self._env.close()

    def _reset_env(self, mask: Array | None) -> Any:
        """Returns the observations and the info. Without a mask, all envs begin anew."""
        first, self._first_reset = self._first_reset, None
        seed, self._seed = self._seed, None
        # A reset from before `set_params` would begin the first episodes under other numbers.
        if first is not None and not (self._params and self._param_setters):
            return first
        options: dict[str, Any] = {} if seed is None else {"seed": seed}
        if mask is not None:
            options["options"] = {"reset_mask": mask}
        return unpack(self._env.reset(**options), "reset", 2)

    def _put_outcome(self, targets: dict[str, Array], name: str, values: Any) -> None:
        """`name` is the column of the reward, terminated or truncated."""
        if name == REWARD and self._learned_rewards is not None:
            self._learned_rewards.put(ALL, values)
            return
        array, target = to_numpy(values, name), targets[name]
        if array.shape != target.shape:
            check_one_for_each_env(name, array.shape, len(target))
        if array.dtype != target.dtype:
            array = as_rewards(array) if name == REWARD else as_flags(array, name)
        target[:] = array.reshape(-1)

    def _check_finals_are_copies(
        self, observations: Any, info: Entry, ended: Iterable[int]
    ) -> None:
        layout = self.observations.layout
        check_finals_are_copies(layout, observations, info, self._final_keys, ended)


class VectorEnv(BatchedEnv):
    """Hides the env's way of resetting: a step gives the final observation, a reset the first."""

    def __init__(self, prepared: Prepared, options: EnvOptions, first_reset: Any = None) -> None:
        super().__init__(prepared, options, first_reset)
        self._tap = prepared.insert_tap(WrapperTap)
        envs = self.outcome.envs
        # In the same-step mode, the envs whose episodes the latest step has ended and begun.
        self._restarted: list[int] = []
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
            self._restarted = which
        else:
            mask = None
            # Also when all have ended: without a mask, a lost life would begin a new game.
            if not abandon:
                mask = np.zeros(self.outcome.envs, np.bool_)
                mask[which] = True
            observations, info = self._reset_env(mask)
            self.observations.put(ALL, observations, OBSERVATION)
            self._restarted = []
            for index in which:
                self._infos[index] = info
            self._may_hold_mask |= may_hold_mask(info)
        self._ended = []

    def step(self) -> dict[int, float]:
        actions = build(self.actions.layout, self._action_for_env)
        observations, *outcome, info = unpack(self._env.step(actions), "step", 5)
        self.observations.put(ALL, observations, OBSERVATION)
        for name, values in zip(self.outcome.names, outcome, strict=True):
            self._put_outcome(self.outcome.arrays, name, values)
        self._infos, self._restarted = [info] * self.outcome.envs, []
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
                entry = Entry(info, (), self.outcome.envs)
                self._check_finals_are_copies(observations, entry, self._ended)
        if self._options.info_keys:
            self._record_infos(info, resetting)
        if not self._takes_scores:
            return {}
        scores = {i: score_in(self._step_info(info, i, ["episode"])) for i in self._ended}
        return {index: score for index, score in scores.items() if score is not None}

    def action_mask(self) -> Buffers | None:
        if not self._may_hold_mask:
            return None
        envs = self.outcome.envs
        return self._masks.read([pick(info, i, envs, [MASK]) for i, info in enumerate(self._infos)])

    def _current_infos(self) -> list[Any]:
        envs, keys = self.outcome.envs, [*self._options.info_keys, "final_info"]
        infos = [pick(info, index, envs, keys) for index, info in enumerate(self._infos)]
        for index in self._restarted:
            own = infos[index]
            has_final_info = isinstance(own.get("final_info"), dict)
            kept = keys_of_reset(own, has_final_info, self._tap.keys if self._tap else None)
            infos[index] = {key: own[key] for key in kept}
        return infos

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
            self.observations.put(index, final, FINAL_OBSERVATION)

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
        added = keys_of_ended_step(own, self._tap.keys if self._tap else None)
        return {**own["final_info"], **{key: own[key] for key in added}}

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
