"""Tells PettingZoo's envs from others."""

from typing import Any

from forebay._process.env_kinds import comes_from
from forebay.errors import InvalidArgument


def is_multi_agent(env: Any) -> bool:
    """Whether `env` is a parallel env. Raises for a turn-based one."""
    # In PettingZoo's API, observation_space is a method that takes an agent.
    has_api = callable(getattr(env, "observation_space", None)) and hasattr(env, "possible_agents")
    if not has_api and not comes_from(env, "pettingzoo"):
        return False
    # Asked of the class, since a parallel wrapper may forward attributes to a turn-based env.
    if hasattr(type(env), "agent_iter"):
        raise InvalidArgument(
            f"the env function returned a {type(env).__name__}, which is a turn-based (AEC) "
            "PettingZoo env, but workers step all agents at once. Call its module's "
            "parallel_env() in place of env(), or convert it with aec_to_parallel from "
            "pettingzoo.utils.conversions, or with turn_based_aec_to_parallel if each move "
            "changes what the next agent sees"
        )
    return True
