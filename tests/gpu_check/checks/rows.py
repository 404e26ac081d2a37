"""What the torch checks share: rows whose values follow from their keys, and slow GPU work."""

import torch

# For each call that could wait; well under a check's own limit.
PATIENCE = 25


class Skip(Exception):
    def __init__(self, why, is_required=False):
        """With `is_required`, --require-gpu makes it a failure."""
        super().__init__(why)
        self.is_required = is_required


def need_gpu(device):
    if device != "cuda":
        raise Skip("it needs a GPU's streams")


def delay(device):
    """Keeps the current stream busy for about a quarter of a second, and returns at once."""
    if device == "cuda":
        torch.cuda._sleep(500_000_000)


def numbers_of(keys):
    """The low bits of a table's keys number its frames from 0."""
    return torch.as_tensor(keys).cpu() % 2**24


def rows_of(keys):
    """Every float is a small multiple of a power of two, so all devices agree on it."""
    keys = numbers_of(keys)
    mixed = keys[:, None] * (2 * torch.arange(8) ** 3 + 37) + torch.arange(8)
    observation = (mixed % 251).float() / 128 - 1
    return {
        "id": keys.clone(),
        "observation": observation,
        "pixels": ((keys[:, None] + torch.arange(1001)) % 256).to(torch.uint8),
        "next/reward": observation[:, :1] - observation[:, 1:2] / 2,
        "flag": keys % 3 == 0,
    }


def write(table, first, count, device="cpu"):
    keys = torch.arange(first, first + count)
    rows = {name: column.to(device) for name, column in rows_of(keys).items()}
    written = table.extend(rows, timeout=PATIENCE)
    assert numbers_of(written).tolist() == keys.tolist()
    return written


def filled_table(client, device, **options):
    table = client.create_table("replay", 4096, device, seed=0, **options)
    write(table, 0, 4096)
    return table


def verify(tensors, device):
    for name, expected in rows_of(tensors["sample/key"]).items():
        found = tensors[name]
        assert found.device.type == device, f"{name} is on {found.device}"
        assert found.dtype == expected.dtype, f"{name} is {found.dtype}"
        assert torch.equal(found.cpu(), expected), f"{name} is not that of the batch's keys"


def assert_same_host_path(client, device):
    status = client.transport_status()
    path = "cuda_ipc" if device == "cuda" else "shared_memory"
    assert client.transport == path, status
    assert status["batches"][path] == sum(status["batches"].values()) > 0, status
