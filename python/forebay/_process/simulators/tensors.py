"""Trees of torch tensors, as simulators give their observations and infos."""

from collections.abc import Mapping
from typing import Any

import torch


def clone(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: clone(part) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(clone, tree))
    return tree.clone() if isinstance(tree, torch.Tensor) else tree


def stack(trees: list[Any]) -> Any:
    """Along a new axis after the envs'. Keeps the keys that all of the trees have."""
    if not isinstance(trees[0], Mapping):
        return torch.stack(trees, 1)
    shared = [key for key in trees[0] if all(key in tree for tree in trees)]
    return {key: stack([tree[key] for tree in trees]) for key in shared}


def choose(rows: Any, chosen: Any, others: Any) -> Any:
    """Takes the marked rows from `chosen`, and the rest from `others`."""
    if isinstance(chosen, Mapping):
        return {key: choose(rows, part, others[key]) for key, part in chosen.items()}
    return torch.where(rows.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, others)
