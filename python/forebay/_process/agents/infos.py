"""The `info_keys` of each agent's info."""

from collections.abc import Collection, Mapping
from typing import Any

from forebay._checks import quote
from forebay._process.agents.groups import Agent, Group
from forebay._process.buffers import Buffers, Column
from forebay._process.env_options import Fill
from forebay._process.infos import InfoColumns
from forebay.errors import InvalidArgument

_PREFIX = "next/info/"


class AgentInfos:
    """The columns "next/info/GROUP/KEY". A key's shape and dtype may differ between groups."""

    def __init__(self, groups: list[Group], keys: dict[str, Fill], envs: int, source: str) -> None:
        """`source` names the infos in errors."""
        # Each has a row for every agent of its group in every env.
        self._groups = [
            (group, InfoColumns(keys, envs * len(group.agents), source)) for group in groups
        ]

    def record(self, env: int, present: Collection[Agent], infos: Mapping[Agent, Any]) -> None:
        for group, columns in self._groups:
            for row, agent in enumerate(group.agents, start=env * len(group.agents)):
                if agent in present:
                    try:
                        columns.record(row, infos.get(agent))
                    except InvalidArgument as error:
                        raise InvalidArgument(f"the agent {quote(agent)}: {error}") from None
                elif columns.buffers is not None:
                    for array in columns.buffers.arrays.values():
                        array[row] = 0

    def columns(self) -> list[Column]:
        """Call it once every env has been recorded."""
        return [
            (_name_in(group, name), array.dtype.name, (len(group.agents), *array.shape[1:]))
            for group, columns in self._groups
            for name, array in _buffers_of(group, columns).arrays.items()
        ]

    def store(self, stored: Buffers) -> None:
        for group, columns in self._groups:
            for name, array in _buffers_of(group, columns).arrays.items():
                target = stored.arrays[_name_in(group, name)]
                target[:] = array.reshape(target.shape)

    def nested(self) -> dict[str, Any]:
        """By group and then by key, as [envs, agents, ...]."""
        nested = {}
        for group, columns in self._groups:
            arrays, agents = _buffers_of(group, columns).arrays, len(group.agents)
            stacked = {
                name: array.reshape(len(array) // agents, agents, *array.shape[1:])
                for name, array in arrays.items()
            }
            nested[group.name] = columns.nested(stacked)
        return nested


def _name_in(group: Group, name: str) -> str:
    return f"{_PREFIX}{group.name}/{name.removeprefix(_PREFIX)}"


def _buffers_of(group: Group, columns: InfoColumns) -> Buffers:
    if columns.buffers is None:
        try:
            columns.record(0, None)
        except InvalidArgument:
            raise InvalidArgument(
                f"no agent of the group {quote(group.name)} has appeared yet, so the dtypes of its "
                'info_keys are unknown. Give each key a fill value, as in info_keys={"cost": 0.0}'
            ) from None
        assert columns.buffers is not None
        for array in columns.buffers.arrays.values():
            array[0] = 0
    return columns.buffers
