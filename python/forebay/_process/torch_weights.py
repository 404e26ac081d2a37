"""Loads published tensors into a torch module, whatever wraps either side's network."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from forebay._arrays import Array, to_tensor
from forebay._checks import quote
from forebay.errors import InvalidArgument

# The attributes under which torch.compile, activation checkpointing and FSDP hold a module.
_PRIVATE_WRAPPERS = frozenset({"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})
# DDP, DataParallel and TensorDictModule use "module", but so may a user, so it is dropped last.
_WRAPPERS_IN_TURN = (frozenset[str](), _PRIVATE_WRAPPERS, _PRIVATE_WRAPPERS | {"module"})


class TorchWeights:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._parameters = {name for name, _ in module.named_parameters(remove_duplicate=False)}
        saved = module.state_dict().keys()
        # TensorDict.from_module has these, and a state_dict does not.
        buffers = module.named_buffers(remove_duplicate=False)
        self._unsaved_buffers = {name for name, _ in buffers if name not in saved}
        self._names = {*saved, *self._unsaved_buffers}
        # From the names that were last published to the module's own.
        self._own_names: dict[str, str] = {}

    def load(self, published: Mapping[str, Array]) -> None:
        if published.keys() != self._own_names.keys():
            self._own_names = _match(published.keys(), self._names)
        tensors = {}
        for name, array in published.items():
            own = self._own_names[name]
            # An argmax would hide it. Buffers are let through, as some start out as NaN.
            if own in self._parameters and np.isnan(array).any():
                raise InvalidArgument(f"tensor {quote(name)} holds NaN; the training has diverged")
            tensors[own] = to_tensor(array)
        for name in self._unsaved_buffers & tensors.keys():
            self._module.get_buffer(name).copy_(tensors.pop(name))
        self._module.load_state_dict(tensors)


def _match(published: Collection[str], own: Collection[str]) -> dict[str, str]:
    """Drops no more wrappers than it must, and only while the names of each side stay distinct.

    If some name has no match, all stay as they are, for `load_state_dict` to take or to list.
    """
    for wrappers in _WRAPPERS_IN_TURN:
        theirs = {_bare(name, wrappers): name for name in published}
        ours = {_bare(name, wrappers): name for name in own}
        distinct = len(theirs) == len(published) and len(ours) == len(own)
        if distinct and theirs.keys() <= ours.keys():
            return {name: ours[bare] for bare, name in theirs.items()}
    return {name: name for name in published}


def _bare(name: str, wrappers: Collection[str]) -> tuple[str, ...]:
    """A state_dict joins a path with dots, and `publish` joins a nested mapping's with slashes."""
    return tuple(part for part in re.split("[./]", name) if part not in wrappers)
