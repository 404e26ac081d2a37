"""The whole job on Forebay, set up as the SAC example is."""

import contextlib
from collections.abc import Iterator
from typing import Any

import sac

import forebay
from compare import job
from compare.measuring import Turn


@contextlib.contextmanager
def _batches(actor: sac.Actor, seed: int) -> Iterator[Iterator[dict[str, Any]]]:
    with forebay.serve() as client:
        replay = client.create_table(
            "replay",
            job.MOST_FRAMES,
            min_size=job.WARM_UP_FRAMES,
            samples_per_insert=sac.BATCH,
            tolerance=sac.BATCH * job.UPDATES_A_PUBLICATION,
        )
        collector = client.create_collector(
            "train",
            "async",
            tables=[replay],
            total_frames=job.MOST_FRAMES,
            init_random_frames=job.WARM_UP_FRAMES,
        )
        collector.spawn_workers(1, sac.ENV, sac.Actor, seed=seed)

        def batches() -> Iterator[dict[str, Any]]:
            for update, batch in enumerate(replay.samples(sac.BATCH, prefetch=8)):
                if update % job.UPDATES_A_PUBLICATION == 0:
                    collector.publish(actor.state_dict())
                yield batch.torch()

        yield batches()


def train(share: float) -> Iterator[Turn]:
    yield job.training(_batches, share)
