"""Trees of torch tensors, as simulators give their observations and infos."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def clone(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: clone(part) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(clone, tree))
    if isinstance(tree, np.ndarray):
        return tree.copy()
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


def choose_info(ended: Any, first: Mapping[Any, Any], last: Mapping[Any, Any]) -> dict[Any, Any]:
    """The reset's info, `first`, for the envs that have ended, and the step's for the others.

    Where only some envs have KEY as a result, "_KEY" marks them.
    """
    info = {**first, **last}
    for key in [key for key in info if not (str(key)[:1] == "_" and key[1:] in info)]:
        both = _from_both(ended, first.get(key), last.get(key))
        if both is not None:
            info[key] = both
        mark = f"_{key}"
        if both is None or mark in info:
            has_first = key in first and (both is not None or key not in last)
            marks = first.get(mark, True) if has_first else False, last.get(mark, key in last)
            info[mark] = choose(ended, *(_by_env(each, ended).reshape(-1) != 0 for each in marks))
    return info


def _from_both(ended: Any, first: Any, last: Any) -> Any:
    """None unless they are both dicts, or both numbers of one shape."""
    if isinstance(first, Mapping) and isinstance(last, Mapping):
        return choose_info(ended, first, last)
    try:
        first, last = _by_env(first, ended), _by_env(last, ended)
    except (TypeError, ValueError):
        return None
    return choose(ended, first, last) if first.shape == last.shape else None


def _by_env(value: Any, rows: Any) -> Any:
    """A value with no row for each env is for all of them."""
    value = value if isinstance(value, torch.Tensor) else np.array(value)
    tensor = torch.as_tensor(value, device=rows.device)
    return tensor if tensor.shape[:1] == rows.shape else tensor.expand(len(rows), *tensor.shape)
