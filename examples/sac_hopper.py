"""Soft actor-critic on MuJoCo's Hopper, with the table and the trainer on one device."""

import argparse
import collections
import copy
import math
import statistics
import time

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

import forebay

OBSERVATIONS, ACTIONS, HIDDEN = 11, 3, 128
GAMMA = 0.99
BATCH = 128
WARM_UP = 1_000
COLUMNS = ["observation", "action", "next/observation", "next/reward", "next/terminated"]


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN, HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN, outputs),
    )


def draw(actor: nn.Module, observations: Tensor) -> tuple[Tensor, Tensor]:
    """An action and its log-probability, from the distribution that the workers draw from."""
    mean, log_std = actor(observations).chunk(2, dim=-1)
    log_std = log_std.clamp(-20, 2)
    noise = torch.randn_like(mean)
    action = torch.tanh(mean + log_std.exp() * noise)
    log_probs = -(noise**2 + math.log(2 * math.pi)) / 2 - log_std - torch.log(1 - action**2 + 1e-6)
    return action, log_probs.sum(-1, keepdim=True)


def values(critics: nn.ModuleList, observations: Tensor, actions: Tensor) -> Tensor:
    both = torch.cat([observations, actions], dim=-1)
    return torch.stack([critic(both) for critic in critics])


class Learner:
    def __init__(self, device: str) -> None:
        self.actor = network(OBSERVATIONS, 2 * ACTIONS).to(device)
        self.critics = nn.ModuleList([network(OBSERVATIONS + ACTIONS, 1) for _ in range(2)])
        self.critics.to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = torch.zeros((), device=device, requires_grad=True)
        self.acting = [*self.actor.parameters(), self.log_alpha]
        self.optimizer = torch.optim.Adam([*self.acting, *self.critics.parameters()], fused=True)

    def learn(self, batch: dict[str, Tensor]) -> None:
        seen, following = batch["observation"], batch["next/observation"]
        alpha = self.log_alpha.detach().exp()
        with torch.no_grad():
            action, log_prob = draw(self.actor, following)
            future = values(self.targets, following, action).amin(0) - alpha * log_prob
            # A fall ends the future, and the time limit does not.
            wanted = batch["next/reward"] + GAMMA * ~batch["next/terminated"] * future

        self.optimizer.zero_grad()
        (values(self.critics, seen, batch["action"]) - wanted).square().mean().backward()
        action, log_prob = draw(self.actor, seen)
        actor_loss = alpha * log_prob - values(self.critics, seen, action).amin(0)
        # The entropy to keep is -1 for each joint.
        alpha_loss = -self.log_alpha * (log_prob.detach() - ACTIONS)
        (actor_loss + alpha_loss).mean().backward(inputs=self.acting)
        self.optimizer.step()
        for target, critic in zip(
            self.targets.parameters(), self.critics.parameters(), strict=True
        ):
            target.lerp_(critic.detach(), 0.005)


def start_collecting(
    client: forebay.Client, flags: argparse.Namespace, actor: nn.Module
) -> tuple[forebay.Table, forebay.Collector, forebay.Samples]:
    replay = client.create_table(
        "replay",
        capacity=flags.capacity,
        device=flags.device,
        min_size=WARM_UP,
        # One update for each frame.
        samples_per_insert=BATCH,
        tolerance=BATCH * 50,
        # MuJoCo's observations are float64.
        transforms=[forebay.DTypeCast("observation", np.float32)],
    )
    collector = client.create_collector(
        "train", "async", tables=[replay], total_frames=flags.frames, init_random_frames=WARM_UP
    )
    collector.publish(actor.state_dict())
    # The built-in policy runs the published layers, so the workers need no torch.
    policy = forebay.Mlp(head="tanh-gaussian", activation="relu")
    collector.spawn_workers(flags.workers, "Hopper-v5", policy, seed=flags.seed)
    return (
        replay,
        collector,
        replay.samples(BATCH, columns=COLUMNS, device=flags.device, prefetch=8),
    )


def train(client: forebay.Client, flags: argparse.Namespace) -> None:
    learner = Learner(flags.device)
    replay, collector, samples = start_collecting(client, flags, learner.actor)
    returns: collections.deque[float] = collections.deque(maxlen=100)
    began = time.monotonic()

    def report() -> float:
        returns.extend(episode["return"] for episode in collector.episodes())
        mean = statistics.mean(returns)
        tqdm.write(f"{collector.frames} frames: mean return of {len(returns)} episodes {mean:.1f}")
        return mean

    with tqdm(total=flags.frames, unit="frame", disable=None) as bar:
        for update, batch in enumerate(samples, start=1):
            learner.learn(batch.torch())
            if update % 20 == 0:
                collector.publish(learner.actor.state_dict())
                bar.update(collector.frames - bar.n)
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
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--capacity", type=int, default=1_000_000, help="the table's, in frames")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--target", type=float, default=math.inf, help="stop above this return")
    flags = parser.parse_args(arguments)
    if flags.frames <= WARM_UP:
        parser.error(f"--frames must be more than the {WARM_UP} of the random warm-up")
    return flags


if __name__ == "__main__":
    flags = parse_flags()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags)
