"""Chooses the adapter for a batched env, by the kind of array that it gives."""

from collections.abc import Callable
from typing import Any

from forebay._process import autoreset
from forebay._process.env_options import EnvOptions
from forebay._process.envs import unpack
from forebay._process.layouts import layout_of_value, leaves
from forebay._process.tensors.env import TensorEnv
from forebay._process.tensors.kinds import kind_of
from forebay._process.vector_envs import BatchedEnv, VectorEnv


def adapter_for_batch(
    env: Any, seed_of: Callable[[int], int], is_seeded: bool, options: EnvOptions
) -> BatchedEnv:
    """`is_seeded` says whether the function that made the env was given a seed."""
    prepared = autoreset.prepare(env, seed_of, is_seeded, options)
    if prepared.is_numpy:
        return VectorEnv(prepared, options)
    # The adapter goes on from this reset, unless the env is given params before its first step.
    first_reset = unpack(prepared.env.reset(seed=prepared.seed), "reset", 2)
    parts = leaves(layout_of_value(first_reset[0], ""), first_reset[0], "the env's observation")
    if (kind := kind_of([part for _, part in parts])) is None:
        return VectorEnv(prepared, options, first_reset)
    return TensorEnv(prepared, options, first_reset, kind)
