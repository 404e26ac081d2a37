"""The table behind a buffer."""

import secrets
from typing import Any

import numpy as np

from forebay._arrays import type_text
from forebay._batch import Batch
from forebay._checks import quote
from forebay._client import serve
from forebay._columns import pack
from forebay._table import Table
from forebay._transforms import scales_of
from forebay._writes import _NO_MASK, _NO_PRIORITIES
from forebay.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Timeout,
    Unauthenticated,
    Unavailable,
)
from forebay.sb3._layout import Columns, Layout

# The first write may fix the columns, and the second tells the handle that writes are under way.
_PLAIN_SENDS = 2
_RECOUNT_SECONDS = 2


class Store:
    """A table that has been found to suit SB3, and the writes to it."""

    def __init__(self, table: Table | None, capacity: int, layout: Layout) -> None:
        if table is None:
            # From NumPy's global generator, which the model has seeded.
            seed = int(np.random.randint(2**31))
            table = serve().create_table("replay", capacity, seed=seed)
        self.table = table
        try:
            status = table.status()
        except (Unavailable, Unauthenticated, NotFound) as error:
            raise type(error)(
                f"{error} (a loaded model looks for the table that it was saved with; give its "
                'load replay_buffer_kwargs={"table": table} for another, or {} for a private one)'
            ) from None
        options = status["options"]
        if problem := (
            _unsuitable_option(status)
            or _unsuitable_column(status, layout)
            or _unsuitable_cast(options["transforms"], layout)
        ):
            raise InvalidArgument(f"table {quote(table.name)} does not suit SB3: {problem}")
        self.is_uniform: bool = options["sampler"] == "uniform"
        self._min_size: int = options["min_size"]
        self._capacity: int = options["capacity"]
        names = {column["name"] for column in status["columns"]}
        self._has_done = not names or "next/done" in names
        # Keeps this buffer's envs apart from others that write to the table.
        self.writer = f"sb3-{secrets.token_hex(8)}"
        # Frames that this store wrote.
        self.written = 0
        # Those that were there besides, as last seen.
        self._others: int = status["size"]
        self._layout = layout
        self._envs = self._plain_sends = 0
        self._takes_steps_as_they_are: bool | None = None

    @property
    def size(self) -> int:
        """Asks nobody, so it leaves out what others have lately written."""
        return min(self._others + self.written, self._capacity)

    def recount(self) -> int:
        size = len(self.table)
        self._others = size - self.written
        return size

    def sample(self, size: int, **options: Any) -> Batch:
        """Waits for no frames, since it is the sampler's own thread that would write them."""
        if self.size < self._min_size:
            self._check_filled()
        while True:
            try:
                return self.table.sample(size, timeout=_RECOUNT_SECONDS, **options)
            except (Timeout, Unavailable):
                # Frames were deleted, or the daemon is busy or away, which counting waits out.
                self._check_filled()

    def _check_filled(self) -> None:
        if (size := self.recount()) < self._min_size:
            raise FailedPrecondition(
                f"table {quote(self.table.name)} holds {size} frames, and its min_size is "
                f"{self._min_size}; the model's learning_starts must be at least that"
            )

    def step(self, envs: int) -> Columns:
        """The arrays that `send_step` sends."""
        if self._envs != envs:
            self._envs, self._plain_sends = envs, 0
            self._step = self._layout.empty_step(envs)
            self._packed = pack(self._fitted(self._step), 1)
        return self._step

    def send_step(self) -> None:
        """Describing the columns anew would take longer than SB3's whole add."""
        table = self.table
        if self._plain_sends >= _PLAIN_SENDS and not table._client._has_stopped_daemon:
            table._table.send_step(
                self._packed, _NO_MASK, _NO_PRIORITIES, None, self.writer, None, None
            )
        else:
            table.add_step(self._fitted(self._step), writer=self.writer, wait=False)
            if self._takes_steps_as_they_are is None:
                self._takes_steps_as_they_are = self._has_dtypes_of_step()
            self._plain_sends += self._takes_steps_as_they_are
        self.written += self._envs

    def cut_episodes(self, envs: int) -> None:
        """The next step goes on with episodes whose earlier steps are lost."""
        lost = self._fitted(self._layout.empty_step(envs))
        self.table.delete(self.table.add_step(lost, writer=self.writer))

    def _has_dtypes_of_step(self) -> bool:
        status = self.table.status()
        dtypes = {name: array.dtype.name for name, array in self._fitted(self._step).items()}
        stored = {column["name"]: column["dtype"] for column in status["columns"]}
        return stored == dtypes and not status["options"]["transforms"]

    def add_rows(self, columns: Columns, mask: Any, writer: str) -> None:
        """Of the shape [envs, steps]."""
        rows = {**self._fitted(columns), "collector/mask": mask}
        self.table.extend(rows, 2, writer=writer, wait=False)
        self.written += int(mask.sum())

    def _fitted(self, columns: Columns) -> Columns:
        if self._has_done:
            return columns
        return {name: column for name, column in columns.items() if name != "next/done"}


def _unsuitable_option(status: dict[str, Any]) -> str | None:
    options = status["options"]
    if options["sampler"] == "prioritized":
        return 'with sampler="prioritized", SB3 would ignore the weights and set no priorities'
    if options["sampler"] not in ("uniform", "without_replacement"):
        return f"its sampler is {quote(options['sampler'])}, and must be a random one"
    for name, is_set in (
        ("samples_per_insert", status.get("samples_per_insert")),
        ("max_times_sampled", options.get("max_times_sampled")),
        ("remover=None", options["remover"] == "none"),
    ):
        if is_set:
            return (
                f"with {name}, the model's one thread could wait for itself. Its train_freq and "
                "gradient_steps set the pace"
            )
    return None


def _unsuitable_column(status: dict[str, Any], layout: Layout) -> str | None:
    stored = {column["name"]: tuple(column["shape"]) for column in status["columns"]}
    for name, shape in layout.shapes().items() if stored else ():
        if name not in stored:
            return f"it has no column {quote(name)}"
        if stored[name] != shape:
            return (
                f"its column {quote(name)} has the shape {type_text('', stored[name])}, and the "
                f"model needs {type_text('', shape)}"
            )
    if others := sorted(stored.keys() - layout.empty_step(0).keys()):
        return (
            f"the model would not write its columns {others}; leave them out, as "
            'from_minari does with drop=["minari", "info", "next/info"]'
        )
    return None


def _unsuitable_cast(transforms: list[Any], layout: Layout) -> str | None:
    """Samples must give back what the model wrote. A table takes integers for raw pixels."""
    one_way, both_ways = (
        scales_of(transforms, with_orig_dtype) for with_orig_dtype in (False, True)
    )
    for name, column in layout.empty_step(0).items():
        if name in one_way or (name in both_ways and column.dtype.kind != "f"):
            return (
                f"its DTypeCast would scale {quote(name)} in samples, which must give back "
                "what the model wrote"
            )
    return None
