"""Double DQN on CartPole, with workers that run freely into a rate-limited replay table."""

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


def td_loss(q: QNetwork, target: QNetwork, batch: dict[str, Tensor]) -> Tensor:
    with torch.no_grad():
        following = batch["next/observation"]
        future = target.values(following).gather(1, q.values(following).argmax(1, keepdim=True))
        # An episode that was only truncated still had a future.
        wanted = batch["next/reward"] + GAMMA * ~batch["next/terminated"] * future
    chosen = q.values(batch["observation"]).gather(1, batch["action"][:, None])
    return nn.functional.smooth_l1_loss(chosen, wanted)


def mean_return(judge: forebay.Collector, q: QNetwork, episodes: int) -> float:
    judge.publish(q.state_dict(), params={"epsilon": 0})
    return statistics.mean(episode["return"] for episode in judge.evaluate(episodes))


def train(client: forebay.Client, seed: int, frames: int) -> None:
    q = QNetwork()
    target = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), lr=1e-3, fused=True)

    replay = client.create_table(
        "replay", capacity=100_000, min_size=1_000, samples_per_insert=64, tolerance=64 * 128
    )
    collector = client.create_collector("train", "async", tables=["replay"], total_frames=frames)
    collector.publish(q.state_dict(), params={"epsilon": 1})
    collector.spawn_workers(2, ENV, QNetwork, num_envs=4, seed=seed)
    judge = client.create_collector("judge", num_workers=1, frames_per_batch=20)
    judge.spawn_workers(1, ENV, QNetwork, num_envs=20, seed=seed + 1_000_000)

    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for update, batch in enumerate(replay.samples(128, prefetch=8), start=1):
            optimizer.zero_grad()
            td_loss(q, target, batch.torch()).backward()
            optimizer.step()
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
