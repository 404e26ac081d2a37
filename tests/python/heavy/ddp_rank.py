"""One rank of test_ddp.py's job, under torchrun. It leaves what it saw in FOLDER/RANK.pt."""

import os
import pickle
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import forebay

folder, scenario = Path(sys.argv[1]), sys.argv[2]
table, collector = pickle.loads((folder / "handles").read_bytes())
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 3))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
streams = {
    "table": table.samples(32, rank=rank, world_size=2),
    "collector": collector.batches(rank=rank, world_size=2),
}


def learn(batch):
    columns = batch.torch()
    guess = model(torch.cat([columns["observation"], columns["action"]], dim=-1))
    errors = (guess - columns["next/observation"]).square().sum(-1)
    loss = (errors * columns.get("collector/mask", 1)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return {"loss": loss.item(), **{name: column.clone() for name, column in columns.items()}}


seen = {}
if scenario == "finish":
    for name, stream in streams.items():
        batches = list(map(learn, stream))
        seen[name] = batches, torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    dist.destroy_process_group()
else:
    # torchrun ends the survivor, which would hide a hang.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for _ in range(3):
        for stream in streams.values():
            learn(next(stream))
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    for name, stream in streams.items():
        try:
            for _ in stream:
                pass
        except forebay.FailedPrecondition as error:
            seen[name] = str(error)
torch.save(seen, folder / f"{rank}.pt")
