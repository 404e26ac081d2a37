"""Which layers of a torch policy act in training mode."""

import contextlib
import sys
import types
from collections.abc import Callable
from typing import Any

from forebay._process.imports import when_imported
from forebay._sources import is_torch_module


def make_for_acting(make: Callable[[], Any]) -> Any:
    """Returns the policy that `make` does. A torch module is put in eval mode, but for two kinds.

    Noisy layers keep the mode that they have, and so do layers on which `make` called `train()`.
    Layers with running statistics are never left in training mode: each env's action would depend
    on the other envs, and the published statistics would drift.
    """
    policy, trained = _watch_train_calls(make)
    if not is_torch_module(policy):
        return policy
    exploring = [
        layer
        for layer in policy.modules()
        if layer.training
        and (id(layer) in trained or _is_noisy(layer))
        and not hasattr(layer, "running_mean")
    ]
    policy.eval()
    for layer in exploring:
        layer.training = True
    return policy


def _is_noisy(layer: Any) -> bool:
    """By name, since most programs have a NoisyLinear of their own."""
    names = [kind.__name__ for kind in type(layer).__mro__]
    # A TorchScript module remembers only the name of its class.
    names.append(getattr(layer, "original_name", ""))
    return any("noisy" in name.lower() for name in names)


def _watch_train_calls(make: Callable[[], Any]) -> tuple[Any, dict[int, Any]]:
    """Also returns, by id, the modules on which `make` called `train()`.

    A new module is in training mode too, so only the call shows that its author wants that mode.
    """
    trained: dict[int, Any] = {}
    watching = True

    def watch(torch: Any) -> None:
        if not watching:
            return
        original = torch.nn.Module.train

        def train(module: Any, mode: bool = True) -> Any:
            if mode and not _called_by_a_constructor():
                trained[id(module)] = module
            return original(module, mode)

        torch.nn.Module.train = train
        undo.callback(setattr, torch.nn.Module, "train", original)

    with contextlib.ExitStack() as undo:
        when_imported("torch", watch)
        try:
            return make(), trained
        finally:
            watching = False


def _called_by_a_constructor() -> bool:
    """Many a constructor, or a helper of one, calls `train()`, which says nothing about acting."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not _watch_train_calls.__code__:
        if frame.f_code.co_name == "__init__":
            return True
        frame = frame.f_back
    return False
