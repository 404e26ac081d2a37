"""The whole job on TorchRL. Its collector is in the trainer's process, and so starts at once."""

import contextlib
from collections.abc import Iterator
from typing import Any

import sac
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymEnv

from compare import job
from compare.measuring import Turn
from compare.sides.torchrl_replay import columns_of

_USED = [
    "observation",
    "action",
    *(("next", key) for key in ("observation", "reward", "terminated")),
]


@contextlib.contextmanager
def _batches(actor: sac.Actor, seed: int) -> Iterator[Iterator[dict[str, Any]]]:
    replay = ReplayBuffer(storage=LazyTensorStorage(job.MOST_FRAMES), batch_size=sac.BATCH)
    collector = Collector(
        GymEnv(sac.ENV),
        TensorDictModule(lambda seen: actor.draw(seen)[0], ["observation"], ["action"]),
        frames_per_batch=job.UPDATES_A_PUBLICATION,
        total_frames=job.MOST_FRAMES,
        init_random_frames=job.WARM_UP_FRAMES,
        trust_policy=True,
    )
    collector.set_seed(seed)

    def batches() -> Iterator[dict[str, Any]]:
        for frames in collector:
            replay.extend(frames.select(*_USED))
            if len(replay) >= job.WARM_UP_FRAMES:
                yield from (columns_of(replay.sample()) for _ in range(len(frames)))

    yield batches()
    collector.shutdown()


def train(share: float) -> Iterator[Turn]:
    yield job.training(_batches, share)
