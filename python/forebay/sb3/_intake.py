"""Stores the workers' batches, and hands their frames on as if the model's env had stepped."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from forebay._arrays import Array
from forebay._batch import Batch
from forebay.sb3._acting import moments_of
from forebay.sb3._layout import Columns, Layout, part_of
from forebay.sb3._store import Store

_INFO = "next/info/"
# What SB3 logs. NaN stands for a step that lacks the value.
INFO_KEYS = {"episode": dict.fromkeys("rlt", np.nan), "is_success": np.nan}


class Step(NamedTuple):
    """Under the names that callbacks find in their `locals`."""

    new_obs: Any
    actions: Array
    buffer_actions: Array
    rewards: Array
    dones: Array
    infos: list[dict[str, Any]]


class Intake:
    def __init__(self, model: Any, store: Store, frames: float, fetch: Callable[[], Batch]) -> None:
        """No more than `frames` are stored."""
        self._store, self._frames_left, self._fetch = store, frames, fetch
        self._envs: int = model.n_envs
        self._layout = Layout(model.observation_space, model.action_space)
        self._like = self._layout.empty_step(0)
        self._normalizer = model.get_vec_normalize_env()
        # By worker, for each of its envs: the step that is due, and the return for VecNormalize.
        self._due: dict[int, Array] = {}
        self._returns: dict[int, Array] = {}
        self._waiting: Columns = {}
        self._steps: collections.deque[Step] = collections.deque()

    def step(self) -> Step:
        """As many frames as the model has envs, in the order in which they came."""
        while not self._steps:
            batch = self._fetch()
            # A worker with a single env gives no env axis.
            axes = (None,) * (2 - len(batch.shape))
            self._take({name: column[axes] for name, column in batch.items()})
        return self._steps.popleft()

    def end_episodes(self) -> None:
        for worker in self._due:
            self._store.table.end_episodes(self._writer(worker))

    def _writer(self, worker: int) -> str:
        return f"{self._store.writer}-{worker}"

    def _take(self, batch: Columns) -> None:
        # The last batch is cut in the order of time, so that no episode has a hole.
        real = batch["collector/mask"].T
        real = real & (real.cumsum().reshape(real.shape) <= self._frames_left)
        self._frames_left -= int(real.sum())
        columns = {name: self._shaped(name, batch[name]) for name in self._like}
        worker, steps = int(batch["collector/worker"][0, 0]), batch["collector/step"]
        if not np.array_equal(self._due.get(worker, ()), steps[:, 0]):
            # It is new, or was restarted.
            self._store.table.end_episodes(self._writer(worker))
            self._returns[worker] = np.zeros(len(steps))
        self._due[worker] = np.where(batch["next/done"][:, -1, 0], 0, steps[:, -1] + 1)
        self._store.add_rows(columns, real.T, self._writer(worker))

        columns |= {name: batch[name] for name in batch if name.startswith(_INFO)}
        frames = {name: column.swapaxes(0, 1)[real] for name, column in columns.items()}
        if self._normalizer is not None and self._normalizer.training:
            for name, moments in moments_of(self._normalizer).items():
                moments.update(frames[name])
            self._normalizer.ret_rms.update(self._running_returns(worker, batch)[real])
        self._cut_into_steps(frames)

    def _shaped(self, name: str, column: Array) -> Array:
        """An env may give images with channels last."""
        like = self._like[name]
        if column.shape[2:] != like.shape[1:]:
            column = np.moveaxis(column, -1, 2)
        return column.astype(like.dtype, copy=False)

    def _running_returns(self, worker: int, batch: Columns) -> Array:
        """Of the shape [steps, envs]."""
        returns = []
        for rewards, dones in zip(batch["next/reward"].T[0], batch["next/done"].T[0], strict=True):
            returns.append(self._returns[worker] * self._normalizer.gamma + rewards)
            self._returns[worker] = np.where(dones, 0, returns[-1])
        return np.stack(returns)

    def _cut_into_steps(self, frames: Columns) -> None:
        for name, waiting in self._waiting.items():
            frames[name] = np.concatenate([waiting, frames[name]])
        count = len(frames["action"])
        whole = count - count % self._envs
        self._waiting = part_of(frames, slice(whole, None)) if whole < count else {}
        observations = self._layout.observations(frames, "next/")
        rewards = frames["next/reward"][:, 0]
        if self._normalizer is not None:
            observations = self._normalizer.normalize_obs(observations)
            rewards = self._normalizer.normalize_reward(rewards)
        actions, dones = frames["action"], frames["next/done"][:, 0]
        scaled = self._layout.scaled(actions).reshape(actions.shape)
        steps = Step(observations, actions, scaled, rewards, dones, _infos(frames, observations))
        for start in range(0, whole, self._envs):
            rows = slice(start, start + self._envs)
            self._steps.append(Step._make([part_of(field, rows) for field in steps]))


def _infos(frames: Columns, observations: Any) -> list[dict[str, Any]]:
    at_limit = frames["next/truncated"] & ~frames["next/terminated"]
    infos: list[dict[str, Any]] = [
        {"TimeLimit.truncated": flag} for flag in at_limit[:, 0].tolist()
    ]
    for row in np.flatnonzero(frames["next/done"]).tolist():
        infos[row]["terminal_observation"] = part_of(observations, row)
    for name, column in frames.items():
        if not name.startswith(_INFO):
            continue
        *parents, key = path = name.removeprefix(_INFO).split("/")
        is_given = ~np.isnan(column) if path[0] in INFO_KEYS else np.ones(len(column))
        for row in np.flatnonzero(is_given).tolist():
            info = infos[row]
            for parent in parents:
                info = info.setdefault(parent, {})
            info[key] = int(column[row]) if path == ["episode", "l"] else column[row]
    return infos
