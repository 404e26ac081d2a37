"""The columns that an env itself asks to have stored from its `info`, with `columns_from_info`."""

from collections.abc import Mapping

from forebay._process.buffers import ALL, Buffers
from forebay._process.tensors.entries import Entry, FetchedEntry, parts_of
from forebay._process.tensors.stage import Stage


class OwnColumns:
    def __init__(self, stage: Stage, names: Mapping[str, str], envs: int) -> None:
        """`names` has, by key of the info, the column under which its parts are stored."""
        # These and the columns of `info_keys`. None until the first step has shown them.
        self.buffers: Buffers | None = None
        self._stage, self.names, self._envs = stage, names, envs
        self._fetched: dict[str, FetchedEntry] = {}

    def send(self, info: Entry) -> None:
        self._fetched = {
            name: FetchedEntry(self._stage, entry, name)
            for key, parent in self.names.items()
            for name, entry in parts_of(info.child(key), parent, splits_tuples=False)
        }

    def record(self, infos: Buffers | None) -> None:
        """Call it after the step's flush."""
        if not self._fetched or infos is None:
            return
        columns = {name: entry.read()[0] for name, entry in self._fetched.items()} | infos.arrays
        if self.buffers is None:
            self.buffers = Buffers.like(self._envs, columns.items(), env_axes=1)
        for name, values in columns.items():
            self.buffers.put_column(name, ALL, values, "the env's info")
