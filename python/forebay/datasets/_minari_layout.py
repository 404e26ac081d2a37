"""Between one Minari episode and a table's columns. The two directions must mirror each other."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from minari import EpisodeData

from forebay._arrays import Array
from forebay._checks import quote
from forebay._columns import flatten
from forebay.datasets._frames import (
    DONE,
    PRIORITY,
    REWARD,
    TERMINATED,
    TRUNCATED,
    Frames,
    is_under,
    without,
)
from forebay.errors import InvalidArgument

# HDF5 caches about 100 KiB for each episode while its file is open, so that is closed after this
# many.
EPISODES_PER_OPENING = 32
# A table's own reward is always float32.
EXACT_REWARD = "minari/reward"
# The seed, the reset options and any other metadata of an episode, as JSON.
METADATA = "minari/metadata"
# Minari counts a run that has lost its first steps as an episode like any other.
LOST_START = "forebay_lost_start"
# Infos with T rows. Nothing says whether they are from before each step or after it.
_STEP_INFO = "minari/info"
# The key of the infos that holds the columns for which Minari has no place.
_OTHERS = "forebay"
# Metadata that is worked out anew at an export.
_DERIVED = {"id", "total_steps", LOST_START}
_DERIVED |= {f"rewards_{name}" for name in ("sum", "mean", "std", "max", "min")}


def frames_of(episode: EpisodeData, metadata: Mapping[str, Any], drop: list[str]) -> Frames:
    """Text comes as arrays of byte strings."""
    rewards = np.asarray(episode.rewards)
    steps = len(rewards)
    frames: Frames = {}
    for name, values in _leaves("observation", episode.observations).items():
        frames |= {name: values[:-1], f"next/{name}": values[1:]}
    frames |= _leaves("action", episode.actions)
    terminated = np.asarray(episode.terminations, bool).reshape(-1)
    truncated = np.asarray(episode.truncations, bool).reshape(-1)
    frames |= {REWARD: rewards.astype(np.float32), TERMINATED: terminated, TRUNCATED: truncated}
    for name, values in _leaves("info", episode.infos or {}).items():
        if (own := name.removeprefix(f"info/{_OTHERS}/")) != name:
            frames[own] = values[1:] if own.startswith("next/") else values[:-1]
        elif len(values) == steps:
            frames[_STEP_INFO + name.removeprefix("info")] = values
        else:
            frames |= {name: values[:-1], f"next/{name}": values[1:]}
    kept = {key: value for key, value in metadata.items() if key not in _DERIVED}
    text = json.dumps(kept, separators=(",", ":"), default=_plain)
    frames |= {EXACT_REWARD: rewards, METADATA: np.full(steps, text.encode())}
    frames = without(frames, drop)
    if uneven := sorted(name for name, values in frames.items() if len(values) != steps):
        raise InvalidArgument(
            f"it has {steps} rewards, and the wrong number of rows for the columns that "
            f"drop={uneven} leaves out"
        )
    return frames if is_under(DONE, drop) else frames | {DONE: terminated | truncated}


def episode_of(frames: Frames, has_start: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of an `EpisodeBuffer`, with observations and actions still flat, and metadata."""
    left = without(frames, ["sample"])
    if PRIORITY in frames:
        left[PRIORITY] = frames[PRIORITY]
    fields = {
        "observations": {name: _joined(left, name) for name in _under(left, "observation")},
        "actions": {name: left.pop(name) for name in _under(left, "action")},
        "rewards": _rewards(left),
        **_flags(left, len(frames[REWARD])),
    }
    metadata = json.loads(left.pop(METADATA)[0]) if METADATA in left else {}
    if not has_start:
        # They no longer lead to the first observation.
        metadata = without(metadata, ["seed", "options"]) | {LOST_START: True}
    pairs = [name for name in _under(left, "info") if f"next/{name}" in left]
    infos = {name.removeprefix("info/"): _joined(left, name) for name in pairs}
    for name, values in left.items():
        if name.startswith(f"{_STEP_INFO}/"):
            infos[name.removeprefix(f"{_STEP_INFO}/")] = values
        else:
            # Readers expect a row of infos for each observation.
            zeros = np.zeros_like(values[:1])
            rows = [zeros, values] if name.startswith("next/") else [values, zeros]
            infos[f"{_OTHERS}/{name}"] = np.concatenate(rows)
    return fields | {"infos": infos}, metadata


def _leaves(name: str, nested: Any) -> Frames:
    leaves = flatten({name: nested}, is_branch=lambda _: True)
    return {name: _as_array(values, name) for name, values in leaves.items()}


def _as_array(values: Any, name: str) -> Array:
    array = np.atleast_1d(np.asarray(values, object if isinstance(values, list) else None))
    if array.dtype.kind not in "OU" or not all(isinstance(it, str | bytes) for it in array.flat):
        return array
    encoded = [it.encode() if isinstance(it, str) else it for it in array.flat]
    if any(b"\0" in it for it in encoded):
        raise InvalidArgument(f"the text in {quote(name)} has a zero byte, which marks its end")
    return np.array(encoded, bytes).reshape(array.shape)


def _plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value.tolist()


def _under(frames: Frames, prefix: str) -> list[str]:
    return [name for name in frames if is_under(name, [prefix])]


def _joined(frames: Frames, name: str) -> Array:
    """Takes a column and its twin out, and returns their T + 1 rows."""
    now, later = frames.pop(name), frames.pop(f"next/{name}", None)
    if later is None or (now.dtype, now.shape) != (later.dtype, later.shape):
        raise InvalidArgument(
            f"Minari needs the last observation too, in a column {quote(f'next/{name}')} with the "
            f"dtype and shape of {quote(name)}"
        )
    if now[1:].tobytes() != later[:-1].tobytes():
        raise InvalidArgument(
            f"a frame's {quote(name)} is not the {quote(f'next/{name}')} of the step before, and "
            "Minari keeps only one of the two; use to_parquet, or leave both out with drop="
        )
    return np.concatenate([now, later[-1:]])


def _rewards(frames: Frames) -> Array:
    rewards, exact = frames.pop(REWARD), frames.pop(EXACT_REWARD, None)
    if exact is None:
        return rewards[:, 0] if rewards.shape[1:] == (1,) else rewards
    rewards = rewards.reshape(exact.shape)
    # A reward that was changed in the table wins.
    unchanged = exact.astype(np.float32) == rewards
    return exact if unchanged.all() else np.where(unchanged, exact, rewards)


def _flags(frames: Frames, steps: int) -> dict[str, Array]:
    """Makes up for a missing flag as the table's own n-step returns do."""
    never = np.zeros(steps, bool)
    truncated, done = (frames.pop(name, never).reshape(-1) != 0 for name in (TRUNCATED, DONE))
    terminated = frames.pop(TERMINATED, done & ~truncated).reshape(-1) != 0
    return {"terminations": terminated, "truncations": truncated | (done & ~terminated)}
