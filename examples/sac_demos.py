"""Soft actor-critic on MountainCarContinuous, with half of each batch from demonstrations.

Fuel costs reward and the flag is far away, so on its own SAC learns to stand still.
"""

import argparse
import copy
import math
import statistics
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

import forebay

ENV = "MountainCarContinuous-v0"
GAMMA = 0.99
BATCH = 128
N_STEP = 5
TARGET_ENTROPY = -1
DEMO_FRAMES = 3_000


def make_demonstrator() -> Any:
    """Pushes the way that the car is already rolling, with an unsteady hand."""

    def act(observations: Any) -> Any:
        push = np.sign(observations[:, 1:])
        return np.clip(push + np.random.normal(0, 0.5, push.shape), -1, 1).astype(np.float32)

    return act


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


def scaled(observations: Tensor) -> Tensor:
    """The speed is at most 0.07, which a new network would hardly notice."""
    return observations * torch.tensor([1, 1 / 0.07])


class Actor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gaussian = network(2, 2)

    def draw(self, observations: Tensor, spread: float = 1) -> tuple[Tensor, Tensor]:
        """An action and its log-probability."""
        mean, log_std = self.gaussian(scaled(observations)).chunk(2, dim=-1)
        log_std = log_std.clamp(-20, 2)
        noise = spread * torch.randn_like(mean)
        action = torch.tanh(mean + log_std.exp() * noise)
        log_prob = -(noise**2 + math.log(2 * math.pi)) / 2 - log_std
        return action, log_prob - torch.log(1 - action**2 + 1e-6)

    def forward(self, observations: Tensor, params: dict[str, float]) -> Tensor:
        return self.draw(observations, params.get("spread", 1))[0]


class Critics(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pair = nn.ModuleList([network(3, 1), network(3, 1)])

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        both = torch.cat([scaled(observations), actions], dim=-1)
        return torch.stack([critic(both) for critic in self.pair])


class Learner:
    def __init__(self) -> None:
        self.actor, self.critics = Actor(), Critics()
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = torch.tensor(math.log(0.1), requires_grad=True)
        self.acting = [*self.actor.parameters(), self.log_alpha]
        parameters = [*self.acting, *self.critics.parameters()]
        self.optimizer = torch.optim.Adam(parameters, 2e-3, fused=True)

    def learn(self, batch: dict[str, Tensor]) -> None:
        seen, following = batch["observation"], batch["next/observation"]
        alpha = self.log_alpha.detach().exp()
        with torch.no_grad():
            action, log_prob = self.actor.draw(following)
            future = self.targets(following, action).amin(0) - alpha * log_prob
            wanted = batch["next/reward"] + batch["next/discount"] * future

        self.optimizer.zero_grad()
        (self.critics(seen, batch["action"]) - wanted).square().mean().backward()
        action, log_prob = self.actor.draw(seen)
        actor_loss = alpha * log_prob - self.critics(seen, action).amin(0)
        alpha_loss = -self.log_alpha * (log_prob.detach() + TARGET_ENTROPY)
        (actor_loss + alpha_loss).mean().backward(inputs=self.acting)
        self.optimizer.step()
        for target, critic in zip(
            self.targets.parameters(), self.critics.parameters(), strict=True
        ):
            target.lerp_(critic.detach(), 0.02)


def demonstrate(client: forebay.Client, seed: int) -> forebay.Table:
    demos = client.create_table("demos", capacity=DEMO_FRAMES)
    collector = client.create_collector(
        "demos", tables=["demos"], num_workers=1, frames_per_batch=DEMO_FRAMES
    )
    with collector.spawn_workers(1, ENV, make_demonstrator, seed=seed):
        collector.next()
    returns = [episode["return"] for episode in collector.episodes()]
    print(f"{len(returns)} demonstrations, with a mean return of {statistics.mean(returns):.1f}")
    return demos


def train(client: forebay.Client, seed: int, frames: int, with_demos: bool) -> None:
    learner = Learner()
    # A rate limit counts its own table's frames. Either way, there is one update for two frames.
    share = BATCH // 2 if with_demos else BATCH
    online = client.create_table(
        "online", capacity=frames, min_size=500, samples_per_insert=share / 2, tolerance=share * 25
    )
    replay = (
        forebay.mix({online: 0.5, demonstrate(client, seed + 2_000_000): 0.5})
        if with_demos
        else online
    )
    collector = client.create_collector(
        "train", "async", tables=["online"], total_frames=frames, init_random_frames=500
    )
    collector.spawn_workers(1, ENV, Actor, num_envs=2, seed=seed)

    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for update, batch in enumerate(replay.samples(BATCH, n_step=N_STEP, gamma=GAMMA), start=1):
            learner.learn(batch.torch())
            if update % 20 == 0:
                collector.publish(learner.actor.state_dict())
                bar.update(collector.frames - bar.n)
            if update % 1000 == 0 and (returns := [e["return"] for e in collector.episodes()]):
                bar.write(f"{collector.frames} frames: return {statistics.mean(returns):.1f}")

    judge = client.create_collector("judge", num_workers=1, frames_per_batch=50)
    judge.publish(learner.actor.state_dict(), params={"spread": 0})
    judge.spawn_workers(1, ENV, Actor, num_envs=50, seed=seed + 1_000_000)
    score = statistics.mean(episode["return"] for episode in judge.evaluate(100))
    print(f"{collector.frames} frames: mean return of 100 episodes {score:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=6_000)
    parser.add_argument("--no-demos", action="store_true", help="learn from online frames alone")
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames, not flags.no_demos)
