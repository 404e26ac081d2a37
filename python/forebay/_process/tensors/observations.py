"""Writes a tensor env's observations into the frames, on the host or on the tables' GPU."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from forebay._arrays import Array
from forebay._process.buffers import ALL, Buffers, check_shape, fitted
from forebay._process.layouts import leaves
from forebay._process.tensors.casts import checked_cast
from forebay._process.tensors.entries import Entry, FetchedEntry
from forebay._process.tensors.kinds import Kind, as_array
from forebay._process.tensors.stage import Stage
from forebay._process.vector_envs import FINAL_OBSERVATION, OBSERVATION


class Observations:
    """Each observation comes to the host once, since the next step begins from a step's result."""

    def __init__(
        self,
        kind: Kind,
        stage: Stage,
        declared: Buffers,
        on_host: Mapping[str, Array],
        on_gpu: Mapping[str, Any],
    ) -> None:
        """`on_host` and `on_gpu` have the frames' columns between them."""
        self._kind = kind
        self._stage = stage
        self._declared = declared
        self._on_gpu = on_gpu
        self._gpu_names = [name for name in declared.names if name in on_gpu]
        self._host_names = [name for name in declared.names if name not in on_gpu]
        self._before = declared.writing_to({name: on_host[name] for name in self._host_names})
        self._after = declared.writing_to({n: on_host[f"next/{n}"] for n in self._host_names})
        # By column, what the next step begins from. These may be the env's own buffers.
        self.current: dict[str, Any] = {}
        # Whether the frames on the host have that, or will after a flush.
        self._is_written = False
        # Of the latest step: its final observations, and the first ones that they replaced.
        self._finals: dict[str, FetchedEntry] = {}
        self._ended = np.zeros(0, np.int64)
        self._firsts: dict[str, Array] = {}

    def keep(self) -> None:
        """Call it before a call of the env that may overwrite rows which are still needed."""
        self.current = {name: self._kind.copy(part) for name, part in self.current.items()}

    def take_reset(self, observations: Any, rows: Array | None) -> None:
        """`rows` marks the envs that were reset, unless all were."""
        parts = self._parts_of(observations)
        if rows is not None:
            parts = {n: self._kind.where(rows, part, self.current[n]) for n, part in parts.items()}
        self.current, self._is_written = parts, True
        self._send(self._before)

    def write_to_host(self) -> None:
        if self._is_written:
            return
        self._is_written = True
        for name, array in self._before.arrays.items():
            array[...] = self._after.arrays[name]
            if name in self._firsts:
                array[self._ended] = self._firsts[name]

    def begin_step(self) -> None:
        self.write_to_host()
        for name in self._gpu_names:
            self._on_gpu[name].copy_(self._cast(self.current[name], name, OBSERVATION))

    def take_step(self, observations: Any) -> None:
        self.current, self._is_written = self._parts_of(observations), False
        self._finals, self._firsts = {}, {}
        self._send(self._after)
        for name in self._gpu_names:
            self._on_gpu[f"next/{name}"].copy_(self._cast(self.current[name], name, OBSERVATION))

    def take_finals(self, finals: Mapping[str, Entry] | None, flags: list[Any]) -> None:
        """For a same-step env. With None, an ended env repeats the observation that it began from.

        `flags` are the step's terminated and truncated.
        """
        for name, entry in (finals or {}).items():
            shape = self._declared.arrays[name].shape
            check_shape(entry.value.shape, name, shape, FINAL_OBSERVATION)
            # For a column on the GPU, the host needs to know only which envs have a value.
            sent = entry._replace(value=False) if name in self._on_gpu else entry
            self._finals[name] = FetchedEntry(self._stage, sent, name, borrows=True)
        if not self._gpu_names:
            return
        kind = self._kind
        terminated, truncated = (kind.take(flag).reshape(-1) != 0 for flag in flags)
        ended = terminated | truncated
        for name in self._gpu_names:
            if finals is None:
                final = self._on_gpu[name]
            elif name in finals:
                final = self._cast(finals[name].value, name, FINAL_OBSERVATION, ended)
            else:
                continue
            target = self._on_gpu[f"next/{name}"]
            target.copy_(kind.where(ended, final, target))

    def flush(self) -> None:
        """Also waits for the copies into the GPU's frames, which C++ reads in another stream."""
        if self._gpu_names:
            name = self._gpu_names[0]
            self._stage.borrow(self._on_gpu[name].reshape(-1)[:1], name)
        self._stage.flush()

    def has_finals(self, ended: Array) -> bool:
        """Whether every env that has ended has a final observation in every column."""
        finals = self._finals
        return all(name in finals and finals[name].has_all(ended) for name in self._declared.names)

    def restore_finals(self, ended: Array) -> None:
        """Call it after the flush, with the indices of the envs that have ended."""
        self._ended = ended
        for name, array in self._after.arrays.items():
            self._firsts[name] = firsts = array.take(ended, 0)
            final = self._finals[name].array if self._finals else self._before.arrays[name]
            array[ended] = fitted(
                final.take(ended, 0),
                name,
                array.dtype,
                firsts.shape,
                FINAL_OBSERVATION,
                casts_exact_values=True,
            )

    def _parts_of(self, observations: Any) -> dict[str, Any]:
        parts = {}
        for name, value in leaves(self._declared.layout, observations, OBSERVATION):
            parts[name] = part = as_array(value, name)
            check_shape(part.shape, name, self._declared.arrays[name].shape, OBSERVATION)
        return parts

    def _send(self, target: Buffers) -> None:
        for name in self._host_names:
            put = functools.partial(target.put_column, name, ALL, what=OBSERVATION)
            self._stage.send(self.current[name], name, put)

    def _cast(self, value: Any, name: str, what: str, rows: Any = None) -> Any:
        dtype = self._declared.arrays[name].dtype
        return checked_cast(self._kind, self._stage, value, name, dtype, what, rows)
