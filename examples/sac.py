"""Soft actor-critic on Pendulum, with one update for each frame and a random warm-up."""

import argparse
import copy
import math
import statistics

import torch
from torch import Tensor, nn
from tqdm import tqdm

import forebay

ENV = "Pendulum-v1"
MAX_TORQUE = 2
GAMMA = 0.98
BATCH = 128
TARGET_ENTROPY = -1


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, outputs)
    )


class Actor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gaussian = network(3, 2)

    def draw(self, observations: Tensor, spread: float = 1) -> tuple[Tensor, Tensor]:
        """An action, and its log-probability on the scale of -1 to 1."""
        mean, log_std = self.gaussian(observations).chunk(2, dim=-1)
        log_std = log_std.clamp(-20, 2)
        noise = spread * torch.randn_like(mean)
        unit = torch.tanh(mean + log_std.exp() * noise)
        log_prob = -(noise**2 + math.log(2 * math.pi)) / 2 - log_std - torch.log(1 - unit**2 + 1e-6)
        return MAX_TORQUE * unit, log_prob

    def forward(self, observations: Tensor, params: dict[str, float]) -> Tensor:
        return self.draw(observations, params.get("spread", 1))[0]


class Critics(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pair = nn.ModuleList([network(4, 1), network(4, 1)])

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        both = torch.cat([observations, actions], dim=-1)
        return torch.stack([critic(both) for critic in self.pair])


class Learner:
    def __init__(self) -> None:
        self.actor, self.critics = Actor(), Critics()
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = torch.zeros((), requires_grad=True)
        self.acting = [*self.actor.parameters(), self.log_alpha]
        self.optimizer = torch.optim.Adam([*self.acting, *self.critics.parameters()], fused=True)

    def learn(self, batch: dict[str, Tensor]) -> None:
        seen, following = batch["observation"], batch["next/observation"]
        alpha = self.log_alpha.detach().exp()
        with torch.no_grad():
            action, log_prob = self.actor.draw(following)
            future = self.targets(following, action).amin(0) - alpha * log_prob
            # Pendulum's episodes are only ever truncated, so their last frames have a future too.
            wanted = batch["next/reward"] + GAMMA * ~batch["next/terminated"] * future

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
            target.lerp_(critic.detach(), 0.01)


def train(client: forebay.Client, seed: int, frames: int) -> None:
    learner = Learner()
    replay = client.create_table(
        "replay", capacity=frames, min_size=500, samples_per_insert=BATCH, tolerance=BATCH * 50
    )
    collector = client.create_collector(
        "train", "async", tables=["replay"], total_frames=frames, init_random_frames=500
    )
    collector.spawn_workers(2, ENV, Actor, seed=seed)

    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for update, batch in enumerate(replay.samples(BATCH, prefetch=8), start=1):
            learner.learn(batch.torch())
            if update % 20 == 0:
                collector.publish(learner.actor.state_dict())
                bar.update(collector.frames - bar.n)
            if update % 1000 == 0 and (returns := [e["return"] for e in collector.episodes()]):
                bar.write(f"{collector.frames} frames: return {statistics.mean(returns):.1f}")

    judge = client.create_collector("judge", num_workers=1, frames_per_batch=20)
    judge.publish(learner.actor.state_dict(), params={"spread": 0})
    judge.spawn_workers(1, ENV, Actor, num_envs=20, seed=seed + 1_000_000)
    score = statistics.mean(episode["return"] for episode in judge.evaluate(100))
    print(f"{collector.frames} frames: mean return of 100 episodes {score:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=20_000)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames)
