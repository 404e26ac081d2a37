"""Double DQN on ALE's Pong, with a prioritized table of stacked images on the trainer's device."""

import argparse
import collections
import copy
import math
import statistics
import time
from typing import Any

import torch
from ale_py.vector_env import AtariVectorEnv
from torch import Tensor, nn
from tqdm import tqdm

import forebay

ACTIONS = 6
GAMMA = 0.99
BATCH = 128
SAMPLES_PER_FRAME = 8


def make_env() -> Any:
    """Eight games, each seen as its last four grey images of 84 by 84. A step is four of ALE's."""
    return AtariVectorEnv("pong", num_envs=8, num_threads=1, autoreset_mode="SameStep")


class QNetwork(nn.Module):
    """The trainer learns `values`, and each worker calls a copy of the whole module to act."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, stride=4), nn.ReLU()),
            *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(64 * 7 * 7, 512), nn.ReLU()),
            nn.Linear(512, ACTIONS),
        )

    def values(self, images: Tensor) -> Tensor:
        # Pixels are stored and sampled as bytes, and widened only here.
        return self.layers(images / 255)

    def forward(self, observations: Tensor, params: dict[str, float]) -> Tensor:
        best = self.values(observations).argmax(-1)
        explores = torch.rand(best.shape) < params["epsilon"]
        return torch.where(explores, torch.randint_like(best, ACTIONS), best)


class Learner:
    def __init__(self, device: str) -> None:
        self.q = QNetwork().to(device)
        self.target = copy.deepcopy(self.q)
        self.optimizer = torch.optim.Adam(self.q.parameters(), lr=2e-4, eps=1.5e-4, fused=True)

    def learn(self, batch: dict[str, Tensor]) -> Tensor:
        """Takes one step, and returns the size of each frame's error."""
        with torch.no_grad():
            following = batch["next/observation"]
            best = self.q.values(following).argmax(1, keepdim=True)
            future = self.target.values(following).gather(1, best)
            # The discount knows how many steps the reward spans, and whether they ended the game.
            wanted = batch["next/reward"] + batch["next/discount"] * future
        chosen = self.q.values(batch["observation"]).gather(1, batch["action"][:, None])
        losses = nn.functional.smooth_l1_loss(chosen, wanted, reduction="none")[:, 0]
        self.optimizer.zero_grad()
        (batch["sample/weight"] * losses).mean().backward()
        self.optimizer.step()
        return (chosen.detach() - wanted).abs()[:, 0]


def start_collecting(
    client: forebay.Client, flags: argparse.Namespace, q: QNetwork
) -> tuple[forebay.Table, forebay.Collector, forebay.Samples]:
    replay = client.create_table(
        "replay",
        capacity=flags.capacity,
        device=flags.device,
        sampler="prioritized",
        # Each image is stored once: 7 kB a frame, where its two whole stacks would take 56.
        frame_stack=4,
        min_size=math.ceil(min(20_000, flags.frames, flags.capacity) / 2),
        samples_per_insert=SAMPLES_PER_FRAME,
        tolerance=SAMPLES_PER_FRAME * 64 * flags.workers,
    )
    collector = client.create_collector(
        "train", "async", tables=[replay], total_frames=flags.frames
    )
    collector.publish(q.state_dict(), params={"epsilon": 1})
    collector.spawn_workers(flags.workers, make_env, QNetwork, seed=flags.seed)
    # The weights undo more and more of the priorities' bias.
    updates = flags.frames * SAMPLES_PER_FRAME / BATCH
    samples = replay.samples(
        BATCH,
        n_step=3,
        gamma=GAMMA,
        beta=lambda update: min(1, 0.4 + 0.6 * update / updates),
        normalize="batch",
        device=flags.device,
    )
    return replay, collector, samples


def train(client: forebay.Client, flags: argparse.Namespace) -> None:
    learner = Learner(flags.device)
    replay, collector, samples = start_collecting(client, flags, learner.q)
    returns: collections.deque[float] = collections.deque(maxlen=20)
    began = time.monotonic()

    def report() -> float:
        returns.extend(episode["return"] for episode in collector.episodes())
        if not returns:
            tqdm.write(f"no game has ended in {collector.frames} frames")
            return -math.inf
        mean = statistics.mean(returns)
        tqdm.write(f"{collector.frames} frames: mean return of {len(returns)} episodes {mean:.1f}")
        return mean

    with tqdm(total=flags.frames, unit="frame", disable=None) as bar:
        for update, batch in enumerate(samples, start=1):
            errors = learner.learn(batch.torch())
            replay.update_priorities(batch["sample/key"], errors, wait=False)
            if update % 16 == 0:
                bar.update(collector.frames - bar.n)
                epsilon = max(0.01, 1 - collector.frames / 100_000)
                collector.publish(learner.q.state_dict(), params={"epsilon": epsilon})
            if update % 500 == 0:
                learner.target.load_state_dict(learner.q.state_dict())
            if update % 1000 == 0 and report() > flags.target:
                break
            if time.monotonic() - began > flags.seconds:
                break
    if update % 1000 != 0:
        report()
    rate = collector.frames / (time.monotonic() - began)
    print(
        f"table on {replay.status()['device']}, batches on {batch.device} by {client.transport}: "
        f"{update} updates, {rate:.0f} frames/s"
    )


def parse_flags(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="such as cuda or cuda:1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--frames", type=int, default=2_000_000)
    parser.add_argument("--capacity", type=int, default=100_000, help="the table's, in frames")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--target", type=float, default=math.inf, help="stop above this return")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    flags = parse_flags()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags)
