"""Simulators with an API of their own, given that of a batched env in the same-step mode.

A simulator's module is imported only once an env is known to be of that simulator.
"""

from typing import Any

from forebay._process.env_kinds import comes_from
from forebay._process.env_options import EnvOptions


def adapt(env: Any, *, num_envs: int | None, seed: int, options: EnvOptions) -> Any:
    """Returns a batched env for a known simulator, and any other env unchanged.

    `num_envs` is for a simulator that has no number of its own, and `seed` for a first reset that
    is given none.
    """
    if _is_gymnax(env) or (isinstance(env, tuple) and len(env) == 2 and _is_gymnax(env[0])):
        from forebay._process.simulators.gymnax import Gymnax

        return Gymnax(env, num_envs or 1, seed, options)
    if _is_within(env, "mujoco_playground") or _is_within(env, "brax"):
        from forebay._process.simulators.brax import Brax

        return Brax(env, num_envs or 1, seed, options)
    if _is_within(env, "vmas"):
        from forebay._process.simulators.vmas import Vmas

        return Vmas(env, seed, options)
    if _is_within(env, "isaaclab") or _is_within(env, "isaaclab_experimental"):
        from forebay._process.simulators.isaac_lab import IsaacLab

        return IsaacLab(env, seed, options)
    if _is_within(env, "mani_skill"):
        from forebay._process.simulators import maniskill

        return env if maniskill.is_single(env) else maniskill.ManiSkill(env, seed, options)
    return env


def _is_gymnax(env: Any) -> bool:
    """Functional wrappers share no base class, but forward these. The Gymnasium ones do not."""
    return hasattr(env, "step_env") and hasattr(env, "default_params")


def _is_within(env: Any, package: str) -> bool:
    return comes_from(env, package) or comes_from(getattr(env, "unwrapped", None), package)
