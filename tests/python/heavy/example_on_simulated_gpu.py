"""Runs an example's workers, table and sampling on the simulated GPU, given the example's flags.

torch cannot read simulated memory, so the learner stays on the host and gets a copy of each batch.
A plain host table is fed the same frames, and says what each sampled row must hold.
"""

import runpy
import sys

import numpy as np
import torch

import forebay
from support import PATIENCE, ROOT

# The simulator maps and unmaps all of a table for each kernel, so a large one is slow.
CAPACITY = 2_000
NEXT = ["next/observation", "next/reward", "next/terminated"]


class WithPlainTable:
    """A client whose collector also feeds `plain`."""

    def __init__(self, client):
        self.plain = client.create_table("plain", CAPACITY, sampler="without_replacement")
        self.create_table = client.create_table
        self._client = client

    def create_collector(self, *arguments, tables, **options):
        return self._client.create_collector(*arguments, tables=[*tables, self.plain], **options)


def check_hopper(batches, frames):
    def rows(batch):
        columns = [batch[name] for name in ("observation", "action", *NEXT)]
        return {row.tobytes() for row in np.hstack(columns).astype(np.float32)}

    written = rows(frames)
    for batch in batches:
        assert batch["observation"].dtype == batch["next/observation"].dtype == np.float32
        assert rows(batch) <= written


def check_pong(batches, frames):
    def places(batch):
        return zip(batch["collector/traj_ids"], batch["collector/step"], strict=True)

    row_at = {place: row for row, place in enumerate(places(frames))}
    for batch in batches:
        for row, (episode, step) in enumerate(places(batch)):
            span = [row_at[episode, step + k] for k in range(batch["next/steps"][row].item())]
            for name, source in [("observation", 0), ("action", 0), ("next/observation", -1)]:
                assert np.array_equal(batch[name][row], frames[name][span[source]]), name
            reward = sum(0.99**k * frames["next/reward"][at] for k, at in enumerate(span))
            np.testing.assert_allclose(batch["next/reward"][row], reward, rtol=1e-6)
    assert batches[-1]["next/steps"].max() == 3
    # The priorities that came from the GPU have reached the draws.
    assert len(np.unique(batches[-1]["sample/probability"])) > 1


def main(name, *arguments):
    example = runpy.run_path(str(ROOT / f"examples/{name}.py"))
    flags = example["parse_flags"]([*arguments, "--device=cuda", f"--capacity={CAPACITY}"])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    learner = example["Learner"]("cpu")
    is_pong = name == "dqn_pong"
    with forebay.serve() as client:
        both = WithPlainTable(client)
        policy = learner.q if is_pong else learner.actor
        replay, _, samples = example["start_collecting"](both, flags, policy)
        batches = []
        for batch in samples:
            assert batch["observation"].__dlpack_device__() == (2, 0)
            batches.append(batch.to("cpu"))
            # Once is enough for the learner to see the columns, and a step of Pong's is slow.
            if len(batches) == 1:
                errors = learner.learn(batches[0].torch())
            if is_pong:
                on_gpu = forebay.Batch({"errors": errors}, device="cuda")["errors"]
                replay.update_priorities(batch["sample/key"], on_gpu, wait=False)
        print(replay.status()["device"], batch.device, client.transport, len(batches))
        assert len(both.plain) == len(replay) >= flags.frames
        frames = both.plain.sample(len(both.plain), timeout=PATIENCE)
        (check_pong if is_pong else check_hopper)(batches, frames)


if __name__ == "__main__":
    main(*sys.argv[1:])
