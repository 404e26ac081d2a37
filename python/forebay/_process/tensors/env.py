"""A batched env in torch tensors or JAX arrays, as the worker loop steps it."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from forebay import _core
from forebay._arrays import Array
from forebay._batch import Batch
from forebay._checks import quote
from forebay._process.autoreset import Prepared
from forebay._process.buffers import ALL, Buffers, check_shape, whole_numbers
from forebay._process.env_options import EnvOptions
from forebay._process.envs import unpack
from forebay._process.layouts import build, paths
from forebay._process.rewards import REWARD, check_one_for_each_env
from forebay._process.tensors import kinds
from forebay._process.tensors.entries import Entry
from forebay._process.tensors.infos import TensorInfos
from forebay._process.tensors.observations import Observations
from forebay._process.tensors.own_columns import OwnColumns
from forebay._process.tensors.stage import Stage
from forebay._process.tensors.tap import TensorTap
from forebay._process.vector_envs import FINAL_OBSERVATION, BatchedEnv
from forebay.errors import InvalidArgument

_ACTION = "the policy's action"
_NO_ARRAY = Mapping, type(None)


class TensorEnv(BatchedEnv):
    """Writes each step's frames itself, so that nothing leaves the device before the step's end.

    The policy adapter takes `observation` and gives `act`. All that the host needs is sent to
    `stage`, which `step` flushes once. No call loops over the envs.
    """

    writes_frames = True

    def __init__(
        self, prepared: Prepared, options: EnvOptions, first_reset: Any, kind: kinds.Kind
    ) -> None:
        super().__init__(prepared, options, first_reset)
        self.kind = kind
        self.gpu = kind.gpu
        self.stage = Stage()
        self._envs = self.outcome.envs
        self._tap = prepared.insert_tap(TensorTap)
        self._paths = paths(self.observations.layout)
        self._tensor_infos = TensorInfos(
            self.stage, options.info_keys, self._info_columns, self._masks, self._is_same_step
        )
        own = getattr(self._env, "columns_from_info", {})
        self._own_columns = OwnColumns(self.stage, own, self._envs)
        # By column, the policy's actions as the env takes them. Any others are in the frames.
        self._ready_actions: dict[str, Any] = {}
        self._ended = np.zeros(self._envs, np.bool_)
        self._everyone = ~self._ended
        self._has_begun = False

    @property
    def infos(self) -> Buffers | None:
        return self._own_columns.buffers if self._own_columns.names else super().infos

    def attach(self, frames: _core.Batch, on_gpu: _core.Batch | None) -> None:
        arrays = {name: frames.numpy(name) for name in frames.names}
        tensors = {} if on_gpu is None else Batch._wrap(on_gpu).torch()
        self._observations = Observations(self.kind, self.stage, self.observations, arrays, tensors)
        self._actions = self.actions.writing_to({name: arrays[name] for name in self.actions.names})
        self._outcome = {name: arrays[name][:, 0] for name in self.outcome.names if name in arrays}

    def reset(self, which: list[int], abandon: bool) -> None:
        if self._is_same_step and not abandon:
            return
        rows = np.zeros(self._envs, np.bool_)
        rows[which] = True
        if not abandon:
            self._observations.keep()
        observations, info = self._reset_env(None if abandon else rows.copy())
        self._observations.take_reset(observations, None if abandon else rows)
        self._tensor_infos.send_reset(Entry(info, (), self._envs), rows)
        self.stage.detach()
        self._ended, self._has_begun = np.zeros_like(rows), True

    def observation(self, name: str) -> Any:
        """The env's own array, which the caller must copy."""
        return self._observations.current[name]

    def keep_policy_info(self) -> None:
        """Call it before the first reset, if `policy_info` will be called."""
        self._tensor_infos.for_policy = self._policy_infos

    def policy_info(self) -> dict[str, Any]:
        return self._tensor_infos.policy_info(self.kind)

    def act(self, name: str, value: Any) -> None:
        """Takes one column of the policy's actions. The host checks their values, in a flush."""
        value = kinds.as_array(value, name)
        check_shape(value.shape, name, self._actions.arrays[name].shape, _ACTION)
        self.stage.send(value, name, functools.partial(self._store_action, name))
        if self.kind.holds(value) or not (self.kind.is_on_host or kinds.is_on_host(value)):
            self._ready_actions[name] = self.kind.copy(value, self._action_dtypes[name])

    def download(self) -> None:
        self._observations.write_to_host()
        self.stage.flush()
        self._ready_actions = {}

    def action_mask(self) -> Buffers | None:
        self.stage.flush()
        return self._tensor_infos.mask

    def step(self) -> dict[int, float]:
        self._observations.begin_step()
        observations, *outcome, own_info = unpack(self._env.step(self._take_actions()), "step", 5)
        info = Entry(own_info, (), self._envs)
        self._observations.take_step(observations)
        outcome = list(map(self._send_outcome, self.outcome.names, outcome))
        if self._is_same_step:
            finals = None if self.lacks_final_observations else self._finals_in(info)
            self._observations.take_finals(finals, outcome[1:])
        if self._tap is not None:
            self._tap.compare(self.kind, self.stage, observations, info)
        self._tensor_infos.send_step(info, None if self._tap is None else self._tap.keys)
        self._own_columns.send(info)
        self._observations.flush()

        stepped = ~self._ended if self.resets_on_next_step else self._everyone
        self._ended = (self._outcome["next/terminated"] | self._outcome["next/truncated"]) & stepped
        [ended] = self._ended.nonzero()
        if self._tap is not None:
            self._tap.check(any_ended=len(ended) > 0)
        if self._is_same_step and len(ended):
            self._restart_counters(ended)
            if not self.lacks_final_observations:
                self._check_finals(ended, info)
                self._check_finals_are_copies(observations, info, ended)
            self._observations.restore_finals(ended)
        self._tensor_infos.record_step(stepped, self._ended)
        self._own_columns.record(self._info_columns.buffers)
        return self._tensor_infos.scores(self._ended) if self._takes_scores else {}

    def _before_new_params(self) -> None:
        """The env's `set_params` may write into the arrays that it has returned."""
        if self._has_begun:
            self.stage.flush()
            self._observations.keep()

    def _store_action(self, name: str, array: Array) -> None:
        if self._actions.arrays[name].dtype.kind in "iu":
            array = whole_numbers(array, name)
        self._actions.put_column(name, ALL, array, _ACTION)

    def _take_actions(self) -> Any:
        """Copies, which the env may keep or change."""
        ready, self._ready_actions = self._ready_actions, {}
        if self.kind.is_on_host:
            # For a policy on a GPU, this is the step's one copy.
            self.stage.flush()
        for name, array in self._actions.arrays.items():
            if name not in ready:
                ready[name] = self.kind.copy(array, self._action_dtypes[name])
        return build(self.actions.layout, ready.__getitem__)

    def _send_outcome(self, name: str, values: Any) -> Any:
        values = kinds.as_array(values, name)
        if values.shape != (self._envs,) and not (name == REWARD and self.learns_reward):
            check_one_for_each_env(name, values.shape, self._envs)
        self.stage.send(values, name, functools.partial(self._put_outcome, self._outcome, name))
        return values

    def _finals_in(self, info: Entry) -> dict[str, Entry]:
        """By column, from the first key that the info has."""
        if (found := info.final_observation(self._final_keys)) is None:
            return {}
        key, final = found
        parts = {name: final.at(path) for name, path in self._paths.items()}
        for name, part in parts.items():
            if isinstance(part.example, _NO_ARRAY):
                raise InvalidArgument(
                    f"{FINAL_OBSERVATION}, {quote(key)}, has no array for {quote(name)}"
                )
        return {name: part.dense(name) for name, part in parts.items()}

    def _check_finals(self, ended: Array, info: Entry) -> None:
        if self._observations.has_finals(ended):
            return
        keys = [key for key in info.names if key not in self._final_keys]
        raise self._options.no_final_observation(dict.fromkeys(keys))
