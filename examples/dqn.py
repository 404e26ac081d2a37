"""Double DQN on CartPole, with free-running workers and prioritized 3-step replay."""

import argparse
import copy
import statistics

import torch
from torch import Tensor, nn
from tqdm import tqdm

import forebay

ENV = "CartPole-v1"
GAMMA = 0.99


class QNetwork(nn.Module):
    """The trainer learns `values`, and each worker calls a copy of the whole module to act."""

    def __init__(self) -> None:
        super().__init__()
        self.values = nn.Sequential(
            nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
        )

    def forward(self, observations: Tensor, params: dict[str, float]) -> Tensor:
        best = self.values(observations).argmax(-1)
        explores = torch.rand(best.shape) < params["epsilon"]
        return torch.where(explores, torch.randint_like(best, 2), best)


def td_errors(q: QNetwork, target: QNetwork, batch: dict[str, Tensor]) -> Tensor:
    with torch.no_grad():
        following = batch["next/observation"]
        future = target.values(following).gather(1, q.values(following).argmax(1, keepdim=True))
        # The discount knows how many steps the reward spans, and whether they ended the episode.
        wanted = batch["next/reward"] + batch["next/discount"] * future
    chosen = q.values(batch["observation"]).gather(1, batch["action"][:, None])
    return (chosen - wanted)[:, 0]


def mean_return(judge: forebay.Collector, q: QNetwork, episodes: int) -> float:
    judge.publish(q.state_dict(), params={"epsilon": 0})
    return statistics.mean(episode["return"] for episode in judge.evaluate(episodes))


def train(client: forebay.Client, seed: int, frames: int) -> None:
    q = QNetwork()
    target = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), lr=1e-3, fused=True)

    replay = client.create_table(
        "replay",
        capacity=100_000,
        sampler="prioritized",
        min_size=1_000,
        samples_per_insert=64,
        tolerance=64 * 128,
    )
    collector = client.create_collector("train", "async", tables=["replay"], total_frames=frames)
    collector.publish(q.state_dict(), params={"epsilon": 1})
    collector.spawn_workers(2, ENV, QNetwork, num_envs=4, seed=seed)
    judge = client.create_collector("judge", num_workers=1, frames_per_batch=20)
    judge.spawn_workers(1, ENV, QNetwork, num_envs=20, seed=seed + 1_000_000)

    # The weights undo more and more of the priorities' bias.
    samples = replay.samples(
        128, n_step=3, gamma=GAMMA, beta=lambda n: min(1, 0.4 + n / 50_000), normalize="batch"
    )
    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for update, batch in enumerate(samples, start=1):
            tensors = batch.torch()
            errors = td_errors(q, target, tensors)
            losses = nn.functional.smooth_l1_loss(
                errors, torch.zeros_like(errors), reduction="none"
            )
            optimizer.zero_grad()
            (tensors["sample/weight"] * losses).mean().backward()
            optimizer.step()
            replay.update_priorities(batch["sample/key"], errors.abs(), wait=False)
            if update % 32 == 0:
                bar.update(collector.frames - bar.n)
                epsilon = max(0.04, 1 - collector.frames / 8_000)
                collector.publish(q.state_dict(), params={"epsilon": epsilon})
            if update % 128 == 0:
                target.load_state_dict(q.state_dict())
            if update % 1024 == 0:
                score = mean_return(judge, q, 20)
                bar.write(f"{collector.frames} frames: return {score:.1f}")
                # DQN does not stay solved, so stop when it is.
                if score == 500:
                    break
    print(
        f"{collector.frames} frames: mean return of 100 episodes {mean_return(judge, q, 100):.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=100_000)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames)
