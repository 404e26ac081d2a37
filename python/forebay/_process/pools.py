"""EnvPool, made to behave as Gymnasium's own vector envs do."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from forebay._process.infos import MASK
from forebay.errors import InvalidArgument


def with_seed(pool: Any, seed: int) -> Any:
    """A new pool like this one, since a pool takes a seed only as it is made."""
    config = pool.spec.config._replace(seed=seed)
    if "env_seed" in config._fields:
        config = config._replace(env_seed=[])
    return type(pool)(type(pool.spec)(config))


class WholePool(VectorWrapper):
    """A pool answers a reset only for the envs that were reset. This answers for all of them."""

    def __init__(self, pool: Any, info_keys: Iterable[str]) -> None:
        if pool.is_async or pool.config.get("max_num_players", 1) != 1:
            raise InvalidArgument(
                "an EnvPool must have one player and step all of its envs together; leave out "
                "batch_size, and use more workers for asynchrony"
            )
        super().__init__(pool)
        self._pool = pool
        # All that is read from a reset's info.
        self._keys = {MASK, *info_keys}
        self._observations: Any = None
        # Of the latest step.
        self._actions: Any = None
        self._result: Any = None

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        mask = (options or {}).get("reset_mask")
        if mask is None:
            self._observations, info = self._pool.reset()
            return self._observations, info
        ids = np.flatnonzero(mask).astype(np.int32)
        _, _, terminated, truncated, last_info = self._result
        if (terminated[ids] | truncated[ids]).all():
            # The pool's own reset, which ignores the actions. Under episodic_life it goes on with
            # the game, where `reset` would begin a new one at every lost life.
            firsts, *_, info = self._pool.step(_rows_of(self._actions, ids), ids)
        else:
            firsts, info = self._pool.reset(ids)
        self._observations = _with_rows(self._observations, info["env_id"], firsts)
        return self._observations, {
            key: _with_rows(last_info[key], info["env_id"], info[key])
            for key in self._keys & info.keys()
        }

    def step(self, actions: Any) -> Any:
        self._actions, self._result = actions, self._pool.step(actions)
        self._observations = self._result[0]
        return self._result


def _rows_of(whole: Any, rows: Any) -> Any:
    if isinstance(whole, dict):
        return {key: _rows_of(part, rows) for key, part in whole.items()}
    return whole[rows]


def _with_rows(whole: Any, rows: Any, values: Any) -> Any:
    if isinstance(whole, dict):
        return {key: _with_rows(part, rows, values[key]) for key, part in whole.items()}
    changed = whole.copy()
    changed[rows] = values
    return changed
