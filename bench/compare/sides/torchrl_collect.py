"""TorchRL's collectors."""

import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.collectors import MultiAsyncCollector, MultiSyncCollector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import EnvBase, GymWrapper, MultiThreadedEnv

from compare import cartpole
from compare.measuring import Turn, timed
from compare.policy import Policy
from compare.sides.torchrl_replay import columns_of


def _policy() -> TensorDictModule:
    return TensorDictModule(Policy(), ["observation"], ["action", "action_log_prob"])


def _wrapped(env: Any) -> EnvBase:
    return GymWrapper(env, categorical_action_encoding=True)


def _gymnasium(envs: int) -> EnvBase:
    if envs == 1:
        return _wrapped(gym.make(cartpole.ENV))
    makers = [functools.partial(gym.make, cartpole.ENV)] * envs
    return _wrapped(gym.vector.SyncVectorEnv(makers, autoreset_mode="SameStep"))


def _envpool() -> EnvBase:
    options = {"num_threads": 1}
    return MultiThreadedEnv(
        64, cartpole.ENV, create_env_kwargs=options, categorical_action_encoding=True
    )


def _slow(milliseconds: float) -> EnvBase:
    return _wrapped(cartpole.Slow(milliseconds))


def _real(batch: TensorDict) -> Any:
    return batch["collector", "traj_ids"] >= 0


def _check(batch: TensorDict) -> None:
    cartpole.check(columns_of(batch), _real(batch))


def _rounds(collector: MultiSyncCollector) -> Iterator[Turn]:
    batches = iter(collector)
    next(batches)
    yield timed(lambda: next(batches), _check, lambda batch: int(_real(batch).sum()))
    collector.shutdown()


def sync(share: float, envs: int) -> Iterator[Turn]:
    yield from _rounds(
        MultiSyncCollector(
            [functools.partial(_gymnasium, envs)] * cartpole.WORKERS,
            _policy(),
            frames_per_batch=cartpole.frames_per_batch(envs),
            cat_results="stack",
            num_threads=1,
        )
    )


def stragglers(share: float, sleeps: list[float], threshold: float | None = None) -> Iterator[Turn]:
    yield from _rounds(
        MultiSyncCollector(
            [functools.partial(_slow, sleep) for sleep in sleeps],
            frames_per_batch=cartpole.STRAGGLERS_BATCH,
            preemptive_threshold=threshold,
            cat_results="stack",
            num_threads=1,
        )
    )


def into_buffer(share: float, envpool: bool) -> Iterator[Turn]:
    buffer = ReplayBuffer(storage=LazyTensorStorage(int(cartpole.CAPACITY * share)))
    size = cartpole.frames_per_batch(64)
    collector = MultiAsyncCollector(
        [_envpool if envpool else functools.partial(_gymnasium, 64)] * cartpole.WORKERS,
        _policy(),
        frames_per_batch=size,
        num_threads=1,
    )
    batches = iter(collector)
    next(batches)
    yield timed(
        lambda: buffer.extend(next(batches).reshape(-1)),
        lambda _places: _check(buffer.sample(1000)),
        size,
    )
    collector.shutdown()
