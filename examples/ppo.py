"""PPO on CartPole, with synchronous rounds that stop without waiting for the slowest worker."""

import argparse
import statistics

import torch
from torch import Tensor, nn
from torch.distributions import Categorical
from tqdm import tqdm

import forebay

ENV = "CartPole-v1"
GAMMA = 0.98
LAMBDA = 0.95
FRAMES_PER_BATCH = 1024


def network(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class Actor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits = network(2)

    def forward(self, observations: Tensor, params: dict[str, float]) -> dict[str, Tensor]:
        choices = Categorical(logits=self.logits(observations), validate_args=False)
        action = choices.mode if params.get("greedy") else choices.sample()
        # A frame that missed its round comes from older weights, so the trainer could not work
        # this out again.
        return {"action": action, "action_log_prob": choices.log_prob(action)}


def advantages(batch: dict[str, Tensor], values: Tensor, next_values: Tensor) -> Tensor:
    """Generalized advantage estimates along the last axis. Padding gets 0.

    Only termination ends the return: where an episode is truncated or cut, the value of its true
    next observation stands in for the rest. But no later error is carried across either.
    """
    future = GAMMA * ~batch["next/terminated"][..., 0] * next_values
    errors = (batch["next/reward"][..., 0] + future - values) * batch["collector/mask"]
    goes_on = ~(batch["next/done"][..., 0] | batch["collector/cut"])
    for step in reversed(range(errors.shape[-1] - 1)):
        errors[..., step] += GAMMA * LAMBDA * goes_on[..., step] * errors[..., step + 1]
    return errors


def learn(
    actor: Actor, critic: nn.Module, optimizer: torch.optim.Optimizer, batch: dict[str, Tensor]
) -> None:
    with torch.no_grad():
        values = critic(batch["observation"])[..., 0]
        advantage = advantages(batch, values, critic(batch["next/observation"])[..., 0])
    columns = {**batch, "advantage": advantage, "return": advantage + values}
    real = {name: column[batch["collector/mask"]] for name, column in columns.items()}
    real["advantage"] = (real["advantage"] - real["advantage"].mean()) / real["advantage"].std()

    for _ in range(10):
        for rows in torch.randperm(len(real["action"])).tensor_split(4):
            seen, gain = real["observation"][rows], real["advantage"][rows]
            log_prob = Categorical(logits=actor.logits(seen)).log_prob(real["action"][rows])
            ratio = (log_prob - real["action_log_prob"][rows]).exp()
            actor_loss = -torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
            critic_loss = nn.functional.mse_loss(critic(seen)[:, 0], real["return"][rows])
            optimizer.zero_grad()
            (actor_loss + critic_loss).backward()
            nn.utils.clip_grad_norm_(actor.parameters(), 0.5)
            optimizer.step()


def train(client: forebay.Client, seed: int, frames: int) -> None:
    actor, critic = Actor(), network(1)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], eps=1e-5, fused=True)
    collector = client.create_collector(
        "train",
        num_workers=2,
        frames_per_batch=FRAMES_PER_BATCH,
        preemptive_threshold=0.8,
        # The last batch may pass the total.
        total_frames=frames - FRAMES_PER_BATCH,
    )
    collector.publish(actor.state_dict())
    collector.spawn_workers(2, ENV, Actor, num_envs=8, seed=seed)

    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for number, batch in enumerate(collector, start=1):
            optimizer.param_groups[0]["lr"] = 1e-3 * (1 - collector.frames / frames)
            learn(actor, critic, optimizer, batch.torch())
            collector.publish(actor.state_dict())
            bar.update(collector.frames - bar.n)
            if number % 5 == 0 and (returns := [e["return"] for e in collector.episodes()]):
                bar.write(f"{collector.frames} frames: return {statistics.mean(returns):.1f}")

    collector.publish(params={"greedy": 1})
    score = statistics.mean(episode["return"] for episode in collector.evaluate(100))
    print(f"{collector.frames} frames: mean return of 100 episodes {score:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=100_000)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames)
