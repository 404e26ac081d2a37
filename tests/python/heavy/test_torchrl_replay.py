"""TorchRL's replay beside ours, on the same data."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, MultiStep, PrioritizedSampler, ReplayBuffer

from support import all_rows, collect
from toys import Counter


@pytest.mark.parametrize(("alpha", "beta"), [(0.6, 0.4), (1, 1), (0.3, 0.7)])
def test_priorities_and_weights_agree_through_updates_and_eviction(client, alpha, beta):
    random = np.random.default_rng(0)
    sampler = PrioritizedSampler(50, alpha, beta, eps=0.01)
    theirs = ReplayBuffer(storage=LazyTensorStorage(50), sampler=sampler)
    ours = client.create_table("t", 50, sampler="prioritized", alpha=alpha, eps=0.01, seed=0)
    for first in range(0, 160, 20):
        theirs.extend(torch.arange(first, first + 20))
        first_key = ours.extend({"id": torch.arange(first, first + 20)})[0] - first
        keys = random.choice(np.arange(max(0, first - 30), first + 20), 15, replace=False)
        priorities = torch.tensor(random.uniform(0.5, 3 + first / 20, 15)).float()
        theirs.update_priority(torch.tensor(keys % 50), priorities)
        assert ours.update_priorities(first_key + keys, priorities.requires_grad_()[:, None]) == 15

        ids, info = theirs.sample(5_000, return_info=True)
        weights = dict(zip(ids.tolist(), info["priority_weight"].tolist(), strict=True))
        sample = ours.sample(5_000, beta=beta)
        assert set(sample["id"].tolist()) == weights.keys()
        np.testing.assert_allclose(
            sample["sample/weight"], [weights[id] for id in sample["id"]], rtol=1e-5
        )
        masses = np.array([sampler._sum_tree[index] for index in range(len(theirs))])
        np.testing.assert_allclose(
            sample["sample/probability"], masses[sample["id"] % 50] / masses.sum(), rtol=1e-5
        )


def test_n_step_returns_agree_with_multistep(client):
    batch = collect(client, 21, env=lambda: Counter(7))
    batch["next/reward"][:] = np.random.default_rng(0).normal(size=(1, 21, 1))
    table = client.create_table("t", 21, sampler="fifo", max_times_sampled=1)
    table.extend(batch)
    ours = table.sample(21, n_step=3, gamma=0.9).tensordict()
    theirs = MultiStep(0.9, 3)(batch.tensordict().clone())[0]
    for key in ("next", "reward"), ("next", "observation"), "observation":
        torch.testing.assert_close(ours[key], theirs[key])
    assert ours["next", "steps"].tolist() == theirs["steps_to_next_obs"].tolist()


def test_tensordicts_go_in_without_false_ends_and_slices_come_out_as_them(client):
    batch = collect(client, 8, env=lambda: Counter(5))
    table = client.create_table("t", 8, sampler="prioritized", seed=0)
    table.extend(batch.tensordict())
    np.testing.assert_array_equal(all_rows(table)["next/done"], batch["next/done"][0])
    slices = table.sample(4, slice_len=3).tensordict()
    assert isinstance(slices, TensorDict)
    assert slices.batch_size == slices["sample", "weight"].shape == (4, 3)
    assert slices["sample", "key"][:, 2].tolist() == slices["sample", "key"][:, 0].tolist()
    assert len(table.extend(slices)) == 12
