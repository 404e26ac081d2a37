"""TorchRL's collectors beside ours, for every cell of the shape table."""

import functools

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import MultiAsyncCollector, MultiSyncCollector
from torchrl.envs import GymWrapper, SerialEnv

from support import PATIENCE
from toys import Counter

SHARED = ["observation", "action"] + [
    f"next/{name}" for name in ("observation", "reward", "terminated", "truncated", "done")
]


def counter(worker, env):
    """No two envs of a worker, nor the same env of two workers, are alike."""
    return Counter(2 + worker + env, env != 1, env != 0, reuses_buffer=False)


def torchrl_env(worker, num_envs):
    def single(env):
        return GymWrapper(counter(worker, env), categorical_action_encoding=True)

    if num_envs is None:
        return single(0)
    return SerialEnv(num_envs, [functools.partial(single, env) for env in range(num_envs)])


class Policy(torch.nn.Module):
    def forward(self, observations):
        return (observations[..., 0].long() + 1) % 4


def episodes_of(ids):
    """The same for any two numberings of the same episodes."""
    _, first, episode = np.unique(ids, return_index=True, return_inverse=True)
    return first[episode]


@pytest.mark.parametrize("num_envs", [None, 3])
@pytest.mark.parametrize("cat_results", ["stack", 0, -1, "async"])
def test_shapes_and_shared_columns_agree(client, cat_results, num_envs):
    is_async = cat_results == "async"
    # Which async worker comes first is chance, so there one of them takes part.
    workers = range(1 if is_async else 2)
    joining = {} if is_async else {"cat_results": cat_results}
    theirs = (MultiAsyncCollector if is_async else MultiSyncCollector)(
        [functools.partial(torchrl_env, worker, num_envs) for worker in workers],
        TensorDictModule(Policy(), ["observation"], ["action"]),
        frames_per_batch=24,
        total_frames=48,
        **joining,
    )
    try:
        expected = [data.clone() for data in theirs]
    finally:
        theirs.shutdown()

    def env(worker_index, made=[]):  # noqa: B006
        made.append(counter(worker_index, len(made)))
        return made[-1]

    ours = client.create_collector(
        "c", "async" if is_async else "sync", len(workers), 24, **joining
    )
    with ours.spawn_workers(len(workers), env, Policy, num_envs):
        batches = [ours.next(PATIENCE) for _ in range(2)]

    for batch, data in zip(batches, expected, strict=True):
        assert batch.shape == data.shape
        for name in SHARED:
            column = data[tuple(name.split("/"))].numpy()
            np.testing.assert_array_equal(batch[name], column, err_msg=name, strict=True)
    np.testing.assert_array_equal(
        episodes_of(np.stack([batch["collector/traj_ids"] for batch in batches])),
        episodes_of(np.stack([data["collector", "traj_ids"] for data in expected])),
    )
