"""TorchRL's collectors."""

import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.collectors import MultiAsyncCollector, MultiSyncCollector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import EnvBase, GymWrapper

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
    # Its wrapper is slower with an env that resets itself.
    return _wrapped(gym.vector.SyncVectorEnv(makers, autoreset_mode="Disabled"))


class _NumpyCartPoles(CartPoleVectorEnv):
    """Gymnasium's CartPole in NumPy, reset by a mask, which is TorchRL's fastest way with it."""

    autoreset_mode = gym.vector.AutoresetMode.DISABLED

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self.state is None or not options:
            return super().reset(seed=seed)
        mask = options["reset_mask"]
        self.state[:, mask] = self.np_random.uniform(-0.05, 0.05, (4, mask.sum()))
        self.steps[mask], self.prev_done[mask] = 0, False
        return self.state.T.astype("float32"), {}


def _vectorised() -> EnvBase:
    return _wrapped(_NumpyCartPoles(64))


def _slow(milliseconds: float) -> EnvBase:
    return _wrapped(cartpole.Slow(milliseconds))


def _real(batch: TensorDict) -> Any:
    return batch["collector", "traj_ids"] >= 0


def _check(batch: TensorDict, at_random: bool = False) -> None:
    cartpole.check(columns_of(batch), _real(batch), at_random)


def _rounds(collector: MultiSyncCollector, at_random: bool = False) -> Iterator[Turn]:
    batches = iter(collector)
    next(batches)
    yield timed(
        lambda: next(batches),
        lambda batch: _check(batch, at_random),
        lambda batch: int(_real(batch).sum()),
    )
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
        ),
        at_random=True,
    )


def into_buffer(share: float) -> Iterator[Turn]:
    capacity = max(cartpole.frames_per_batch(64), int(cartpole.CAPACITY * share))
    buffer = ReplayBuffer(storage=LazyTensorStorage(capacity))
    size = cartpole.frames_per_batch(64)
    collector = MultiAsyncCollector(
        [_vectorised] * cartpole.WORKERS,
        _policy(),
        frames_per_batch=size,
        num_threads=1,
    )
    batches = iter(collector)
    first = next(batches).reshape(-1)
    while len(buffer) < capacity:
        buffer.extend(first)
    yield timed(
        lambda: buffer.extend(next(batches).reshape(-1)),
        lambda places: _check(buffer[places]),
        size,
    )
    collector.shutdown()
