"""Samples, several to a call on the daemon.

A stream would be as fast, but how far it has drawn ahead depends on timing, and SB3's users count
on a seed to repeat a run.
"""

from typing import Any, NamedTuple

import numpy as np

from forebay._arrays import Array
from forebay.sb3._layout import Layout, part_of
from forebay.sb3._store import Store

_MOST_BATCHES = 32
_MOST_BYTES = 2**20
# Batches that were drawn ahead are dropped once this share of the table is newer.
_MOST_UNSEEN = 0.01


class Request(NamedTuple):
    size: int
    n_steps: int
    # None for single steps.
    gamma: float | None
    # VecNormalize clips each step's reward, so the daemon cannot sum them.
    keeps_rewards_apart: bool
    ends_at_time_limits: bool


class Rows(NamedTuple):
    """As SB3's samples, before they are normalized."""

    observations: Any
    actions: Array
    next_observations: Any
    dones: Array
    # If kept apart, one for each step, with zeros after the last.
    rewards: Array
    discounts: Array | None


class Draws:
    def __init__(self, store: Store, layout: Layout, request: Request) -> None:
        self.request = request
        self._store, self._layout = store, layout
        self._ahead: list[Rows] = []
        self._used = 0
        self._most = 1
        self._stale_after = 0.0

    def next(self) -> Rows:
        if not self._ahead or self._store.written > self._stale_after:
            # Twice as many if all were used, and otherwise as many as were.
            self._draw(min(self._used if self._ahead else 2 * self._used, self._most) or 1)
        self._used += 1
        return self._ahead.pop()

    def _draw(self, count: int) -> None:
        store, size = self._store, self.request.size
        rows, size_in_bytes = self._sample(count * size)
        cuts = [slice(start, start + size) for start in range(0, count * size, size)]
        self._ahead = [
            Rows._make([None if field is None else part_of(field, cut) for field in rows])
            for cut in cuts
        ]
        self._used = 0
        self._stale_after = store.written + _MOST_UNSEEN * store.size
        # A pass without replacement would miss the frames of dropped batches.
        if store.is_uniform:
            self._most = min(_MOST_BATCHES, _MOST_BYTES * count // size_in_bytes)

    def _sample(self, size: int) -> tuple[Rows, int]:
        _, n_steps, gamma, keeps_rewards_apart, ends_at_time_limits = self.request
        options: dict[str, Any] = {}
        if keeps_rewards_apart:
            options = {"slice_len": n_steps, "pad": True}
        elif n_steps > 1:
            options = {"n_step": n_steps, "gamma": gamma}
        names = list(self._layout.shapes())
        batch = self._store.sample(size, columns=names, device="cpu", **options)
        columns = {name: batch[name] for name in names}
        size_in_bytes = sum(column.nbytes for column in columns.values())
        rewards, steps = columns["next/reward"], batch.get("next/steps")
        if keeps_rewards_apart:
            steps = batch["sample/mask"].sum(axis=1)
            lasts = np.arange(size), steps - 1
            columns = {
                name: column[lasts] if name.startswith("next/") else column[:, 0].copy()
                for name, column in columns.items()
            }
        dones = columns["next/terminated"]
        if ends_at_time_limits:
            dones = np.logical_or(dones, columns["next/truncated"])
        rows = Rows(
            self._layout.observations(columns),
            self._layout.scaled(columns["action"]),
            self._layout.observations(columns, "next/"),
            dones.astype(np.float32),
            rewards.astype(np.float32, copy=False).reshape(size, -1),
            None if steps is None else gamma ** steps.astype(np.float32).reshape(size, 1),
        )
        return rows, size_in_bytes
