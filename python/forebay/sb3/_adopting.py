"""Moves the frames of one of SB3's own buffers into a table."""

from typing import Any

import numpy as np
from stable_baselines3.common import buffers

from forebay._checks import quote
from forebay.errors import InvalidArgument
from forebay.sb3._buffer import ReplayBuffer
from forebay.sb3._layout import part_of

_PLAIN_BUFFERS = buffers.ReplayBuffer, buffers.DictReplayBuffer, buffers.NStepReplayBuffer


def load_replay_buffer(model: Any, path: Any) -> None:
    """As `model.load_replay_buffer`, but a file of SB3's own buffer goes into the table too.

    Its frames are added to those that the table has. A buffer of SB3's own in the model is dropped.
    """
    before = model.replay_buffer
    buffer = model.replay_buffer = before if isinstance(before, ReplayBuffer) else _like(model)
    try:
        model.load_replay_buffer(path)
        if not isinstance(model.replay_buffer, ReplayBuffer):
            _copy(model.replay_buffer, buffer)
            model.replay_buffer = buffer
    except BaseException:
        model.replay_buffer = before
        raise


def buffer_of(model: Any) -> ReplayBuffer:
    """One of SB3's own is replaced, by one with the same frames."""
    if isinstance(model.replay_buffer, ReplayBuffer):
        return model.replay_buffer
    buffer = _like(model)
    _copy(model.replay_buffer, buffer)
    model.replay_buffer = buffer
    return buffer


def _like(model: Any) -> ReplayBuffer:
    """For a model that has one of SB3's own buffers."""
    own = model.replay_buffer
    _check(own)
    return ReplayBuffer(
        own.buffer_size * own.n_envs,
        model.observation_space,
        model.action_space,
        model.device,
        model.n_envs,
        handle_timeout_termination=own.handle_timeout_termination,
        table=model.replay_buffer_kwargs.get("table"),
        n_steps=getattr(own, "n_steps", None),
        gamma=getattr(own, "gamma", None),
    )


def _check(own: Any) -> None:
    if type(own) not in _PLAIN_BUFFERS:
        raise InvalidArgument(f"a {type(own).__name__} cannot be a table")
    if own.optimize_memory_usage:
        raise InvalidArgument(
            "a buffer with optimize_memory_usage cannot be a table: it keeps no final observations"
        )


def _copy(own: Any, buffer: ReplayBuffer) -> None:
    _check(own)
    buffer._check_spaces(own)
    if not own.size():
        return
    store = buffer._open()
    capacity = store.table.status()["options"]["capacity"]
    if (count := own.size() * own.n_envs) > capacity:
        raise InvalidArgument(
            f"SB3's buffer has {count} frames, and the capacity of table "
            f"{quote(store.table.name)} is {capacity}"
        )
    buffer.end_episodes()
    if own.full:
        # The ring has written over the first steps of its oldest episodes.
        store.cut_episodes(own.n_envs)
    # Oldest first. Where the envs were reset by hand, the observations show it.
    for row in np.arange(own.pos - own.size(), own.pos) % own.buffer_size:
        buffer._send(
            part_of(own.observations, row),
            part_of(own.next_observations, row),
            own.actions[row],
            own.rewards[row],
            own.dones[row],
            [{"TimeLimit.truncated": timeout} for timeout in own.timeouts[row]],
        )
    buffer.end_episodes()
