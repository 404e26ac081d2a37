"""Finds the model that a buffer works for, since SB3 tells a buffer nothing about it."""

import sys
from collections.abc import Container
from types import FrameType
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

# Those that make, load, fill and sample a buffer.
_METHODS = frozenset({"_setup_model", "load_replay_buffer", "_store_transition", "train"})


def calling_model(methods: Container[str] = _METHODS) -> Any:
    """The model from one of whose `methods` the current call comes, or None."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in methods:
            model = frame.f_locals.get("self")
            if isinstance(model, OffPolicyAlgorithm):
                return model
        frame = frame.f_back
    return None
