"""Writes each agent's observation, and the global state, to their columns."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from forebay._arrays import DType, to_numpy
from forebay._checks import quote
from forebay._process.agents.groups import Group, stack
from forebay._process.buffers import Buffers
from forebay._process.spaces import buffers_for
from forebay.errors import InvalidArgument

STATE = "state"
ALIVE = "alive"
_BOOL: DType = np.dtype(bool)
# Takes an env's index and the value.
Writer: TypeAlias = Callable[[int, Any], None]


def state_space_of(env: Any) -> Any:
    """None if the env has no global state. Many envs tell only after a reset."""
    if not callable(getattr(env, "state", None)):
        return None
    try:
        state = env.state()
    except NotImplementedError:
        return None
    except TypeError:
        # Wrappers call the `state` of the env within, which in some is a plain attribute.
        if callable(env.unwrapped.state):
            raise
        return None
    except AttributeError as error:
        # PettingZoo words its NotImplementedError with the metadata, which an env may lack.
        if error.name != "metadata":
            raise
        return None
    if state is None:
        return None
    declared = getattr(env, "state_space", None)
    return _space_like(state, f"observation/{STATE}") if declared is None else declared


def _space_like(value: Any, column: str) -> Any:
    from gymnasium import spaces

    if isinstance(value, Mapping):
        return spaces.Dict([(key, _space_like(value[key], f"{column}/{key}")) for key in value])
    array = to_numpy(value, column)
    # Only an observation's shape and dtype matter.
    return spaces.Box(0, 1, array.shape, array.dtype.type)


def observation_space(groups: list[Group], state_space: Any) -> dict[str, Any]:
    """What a policy sees: each group's observations, who is alive, and the state."""
    from gymnasium import spaces

    alive = {group.name: spaces.Box(0, 1, (len(group.agents), 1), _BOOL) for group in groups}
    others = {ALIVE: alive} if state_space is None else {ALIVE: alive, STATE: state_space}
    for group in groups:
        # The worker loop takes "observation/action_mask" for the mask of the whole action.
        if group.name in (*others, "action_mask"):
            raise InvalidArgument(
                f"the agent {quote(group.agents[0])} is of the group {quote(group.name)}, but "
                f'the column "observation/{group.name}" has another meaning; rename the agent'
            )
    return {group.name: stack(group.observation_spaces) for group in groups} | others


def agent_writers(observations: Buffers, group: Group) -> list[Writer]:
    """One for each agent. The value None stands for an absent agent, and gives zeros."""
    single = buffers_for(group.observation_spaces[0], f"observation/{group.name}", 1)
    single.casts_exact_values = True
    return [
        _agent_writer(observations, single, position, f"the observation of {quote(agent)}")
        for position, agent in enumerate(group.agents)
    ]


def _agent_writer(observations: Buffers, single: Buffers, position: int, what: str) -> Writer:
    """`single` holds one agent's observation, and does the checks and casts."""
    parts = [(observations.arrays[name][:, position], single.arrays[name]) for name in single.names]

    def write(env: int, value: Any) -> None:
        if value is not None:
            single.put(0, value, what)
        for target, checked in parts:
            target[env] = 0 if value is None else checked[0]

    if not isinstance(single.layout, str):
        return write
    [(target, _)] = parts
    dtype, shape = target.dtype, target.shape[1:]

    def write_array(env: int, value: Any) -> None:
        if type(value) is np.ndarray and value.dtype is dtype and value.shape == shape:
            target[env] = value
        else:
            write(env, value)

    return write_array


def state_writer(observations: Buffers, state_space: Any) -> Writer:
    single = buffers_for(state_space, f"observation/{STATE}", 1)
    single.casts_exact_values = True
    put = single.writer("the env's state()")
    parts = [(observations.arrays[name], single.arrays[name]) for name in single.names]

    def write(env: int, value: Any) -> None:
        put(0, value)
        for target, checked in parts:
            target[env] = checked[0]

    return write
