"""EnvPool, made to behave as Gymnasium's own vector envs do."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from forebay.errors import InvalidArgument


def is_pool(env: object) -> bool:
    return any(base.__module__.startswith("envpool.") for base in type(env).__mro__)


def with_seed(pool: Any, seed: int) -> Any:
    """A new pool like this one, since a pool takes a seed only as it is made."""
    config = pool.spec.config._replace(seed=seed)
    if "env_seed" in config._fields:
        config = config._replace(env_seed=[])
    return type(pool)(type(pool.spec)(config))


class WholePool(VectorWrapper):
    """A pool answers a reset only for the envs that were reset. This answers for all of them."""

    def __init__(self, pool: Any) -> None:
        if pool.is_async or pool.config.get("max_num_players", 1) != 1:
            raise InvalidArgument(
                "an EnvPool must have one player and step all of its envs together; leave out "
                "batch_size, and use more workers for asynchrony"
            )
        super().__init__(pool)
        self._pool = pool
        self._observations: Any = None

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        mask = (options or {}).get("reset_mask")
        if mask is None:
            self._observations, info = self._pool.reset()
            return self._observations, info
        firsts, info = self._pool.reset(np.flatnonzero(mask).astype(np.int32))
        self._observations = _with_rows(self._observations, info["env_id"], firsts)
        return self._observations, {}

    def step(self, actions: Any) -> Any:
        result = self._pool.step(actions)
        self._observations = result[0]
        return result


def _with_rows(whole: Any, rows: Any, values: Any) -> Any:
    if isinstance(whole, dict):
        return {key: _with_rows(part, rows, values[key]) for key, part in whole.items()}
    changed = whole.copy()
    changed[rows] = values
    return changed
