"""Checks that a trainer gets the right values on its device. Each may return a note."""

import importlib.util
import os

import numpy as np
import torch

import forebay
from checks.rows import (
    PATIENCE,
    Skip,
    assert_same_host_path,
    delay,
    filled_table,
    numbers_of,
    rows_of,
    verify,
    write,
)


def a_net_learns_from_samples(client, device):
    table = filled_table(client, device)
    layers = torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
    net = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    losses = []
    with table.samples(256, device=device, prefetch=8, timeout=PATIENCE) as samples:
        for step in range(300):
            batch = next(samples).torch()
            loss = (net(batch["observation"]) - batch["next/reward"]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            verify(batch, device)
            # Slots are overwritten while gathers are under way.
            write(table, 4096 + 64 * step, 64)
    assert batch["id"].min() >= 4096, "the samples did not follow the writes"
    assert losses[-1] < losses[0] / 20, f"the loss went from {losses[0]} to {losses[-1]}"
    assert_same_host_path(client, device)
    return f"{len(losses)} batches by {client.transport}"


def held_tensors_keep_their_values(client, device):
    table = filled_table(client, device)
    with table.samples(64, device=device, prefetch=2, timeout=PATIENCE) as samples:
        held = [next(samples).torch() for _ in range(300)]
    client.close()
    for tensors in held:
        verify(tensors, device)
    assert len({tuple(tensors["id"].tolist()) for tensors in held}) == len(held)


def priorities_come_from_tensors(client, device):
    table = client.create_table("replay", 16, device, "prioritized", alpha=1, eps=0, seed=0)
    keys = torch.as_tensor(write(table, 0, 16))
    rising = torch.arange(1.0, 17, device=device)
    for wanted, wait in (rising, True), (rising.flip(0)[:, None], False):
        zeros = torch.zeros_like(wanted, requires_grad=True)
        delay(device)
        table.update_priorities(keys, zeros + wanted, wait=wait)
        sample = table.sample(256, device=device, timeout=PATIENCE).torch()
        shares = (wanted.flatten() / wanted.sum()).cpu()[numbers_of(sample["sample/key"])]
        torch.testing.assert_close(sample["sample/probability"].cpu(), shares, check_dtype=False)


def a_policy_runs_on_its_device(client, device):
    class Policy(torch.nn.Linear):
        def forward(self, observations):
            scores = super().forward(observations)
            on_gpu = torch.full_like(scores[:, 0], scores.is_cuda, dtype=torch.bool)
            return {"action": scores.argmax(1), "scores": scores, "on_gpu": on_gpu}

    policy = Policy(4, 2).to(device)
    collector = client.create_collector("train", num_workers=1, frames_per_batch=256, device=device)
    collector.publish(policy.state_dict())
    with collector.spawn_workers(
        1, "native:CartPole-v1", lambda: Policy(4, 2), 4, 0, policy_device=device, max_restarts=0
    ):
        batches = [collector.next(40), collector.next(PATIENCE, non_blocking=True)]
    batches[1].wait()
    for batch in batches:
        tensors = batch.torch()
        assert tensors["observation"].device.type == device
        assert tensors["on_gpu"].flatten().tolist() == [device == "cuda"] * 256
        scores = policy(tensors["observation"].reshape(256, 4))["scores"]
        torch.testing.assert_close(tensors["scores"].reshape(256, 2), scores, atol=1e-3, rtol=0)
        assert torch.equal(tensors["action"], tensors["scores"].argmax(-1))
        # CartPole speeds the cart up in the direction of the action that it got.
        pushed_right = tensors["next/observation"][..., 1] > tensors["observation"][..., 1]
        assert torch.equal(pushed_right, tensors["action"] == 1)


def an_auto_table_takes_the_device_of_its_first_write(client, device):
    for source in dict.fromkeys([device, "cpu"]):
        table = client.create_table(f"from-{source}", 64, "auto")
        write(table, 0, 32, source)
        write(table, 32, 32)
        taken = table.status()["device"]
        assert taken.partition(":")[0] == source, f"it took {taken} from {source}"
        verify(table.sample(256, device=device, timeout=PATIENCE).torch(), device)


def casts_apply_both_ways(client, device):
    transforms = [
        forebay.DTypeCast("pixels", "float32", orig_dtype="uint8", scale=1 / 256),
        forebay.DTypeCast("observation", "bfloat16"),
        forebay.DeviceCast(device),
    ]
    table = client.create_table("replay", 64, device, transforms=transforms)
    rows = rows_of(torch.arange(64))
    rows["pixels"] = rows["pixels"] / 256
    table.extend({name: column.to(device) for name, column in rows.items()})
    stored = {column["name"]: column["dtype"] for column in table.status()["columns"]}
    assert (stored["pixels"], stored["observation"]) == ("uint8", "float32"), stored

    sample = table.sample(256, timeout=PATIENCE).torch()
    rows["observation"] = rows["observation"].bfloat16()
    for name, column in rows.items():
        expected = column[numbers_of(sample["sample/key"])].to(device)
        torch.testing.assert_close(sample[name], expected, atol=0, rtol=0)


def non_blocking_copies_arrive(client, device):
    for home in dict.fromkeys([device, "cpu"]):
        table = client.create_table(f"on-{home}", 4096, home)
        write(table, 0, 4096)
        batches = [table.sample(2048, device=device, non_blocking=True) for _ in range(8)]
        # Distinct from "cpu", so that it is a copy even with no GPU.
        returned = [batch.to("cpu:1", non_blocking=True) for batch in batches]
        for batch, back in zip(reversed(batches), reversed(returned), strict=True):
            back.wait()
            verify(back.torch(), "cpu")
            verify(batch.torch(), device)
        # The first use waits by itself.
        verify(table.sample(2048, device=device, non_blocking=True).torch(), device)


def jax_reads_a_batch(client, device):
    if importlib.util.find_spec("jax") is None:
        raise Skip("JAX is not installed")
    # Or it would take three quarters of the card.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    platform = "gpu" if device == "cuda" else "cpu"
    if device == "cuda" and jax.default_backend() != platform:
        raise Skip(f"JAX {jax.__version__} finds no GPU")
    table = filled_table(client, device)
    with table.samples(256, device=device, timeout=PATIENCE) as samples:
        held = [next(samples).jax() for _ in range(20)]
    for arrays in held:
        for name, expected in rows_of(arrays["sample/key"]).items():
            assert [place.platform for place in arrays[name].devices()] == [platform]
            np.testing.assert_array_equal(arrays[name][::-1], expected.numpy()[::-1], name)


CHECKS = (
    a_net_learns_from_samples,
    held_tensors_keep_their_values,
    priorities_come_from_tensors,
    a_policy_runs_on_its_device,
    an_auto_table_takes_the_device_of_its_first_write,
    casts_apply_both_ways,
    non_blocking_copies_arrive,
    jax_reads_a_batch,
)
