"""PettingZoo's parallel envs. Nothing here imports PettingZoo."""

from forebay._process.agents.detect import is_multi_agent
from forebay._process.agents.envs import AgentEnvs

__all__ = ["AgentEnvs", "is_multi_agent"]
