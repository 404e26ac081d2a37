"""Multi-agent PPO on simple_spread: agents share an actor, and a critic sees the global state."""

import argparse
import statistics
from typing import Any

import torch
from mpe2 import simple_spread_v4
from torch import Tensor, nn
from torch.distributions import Categorical
from tqdm import tqdm

import forebay

AGENTS, OBSERVED, ACTIONS = 3, 18, 5
GAMMA = 0.9
LAMBDA = 0.8
FRAMES_PER_BATCH = 1000


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class Actor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits = network(OBSERVED, ACTIONS)

    def forward(self, observations: dict[str, Any], params: dict[str, float]) -> dict[str, Any]:
        # The agents are named "agent_0" and so on, so they are the group "agent".
        choices = Categorical(logits=self.logits(observations["agent"]), validate_args=False)
        action = choices.mode if params.get("greedy") else choices.sample()
        return {"action": {"agent": action}, "action_log_prob": choices.log_prob(action)}


def advantages(batch: dict[str, Tensor], values: Tensor, next_values: Tensor) -> Tensor:
    """Each agent's generalized advantage estimates, as [workers, envs, steps, agents].

    An agent that was truncated is bootstrapped, and no error is carried across its end.
    """
    reward, terminated, alive = (
        batch[f"next/agents/agent/{name}"][..., 0] for name in ("reward", "terminated", "alive")
    )
    acted = batch["agents/agent/alive"][..., 0]
    errors = (reward + GAMMA * ~terminated * next_values - values) * acted
    goes_on = acted & alive & ~batch["collector/cut"][..., None]
    for step in reversed(range(errors.shape[2] - 1)):
        errors[:, :, step] += GAMMA * LAMBDA * goes_on[:, :, step] * errors[:, :, step + 1]
    return errors


def learn(
    actor: Actor, critic: nn.Module, optimizer: torch.optim.Optimizer, batch: dict[str, Tensor]
) -> None:
    with torch.no_grad():
        values = critic(batch["observation/state"])
        advantage = advantages(batch, values, critic(batch["next/observation/state"]))
    columns = {**batch, "advantage": advantage, "return": advantage + values}
    frames = {name: column[batch["collector/mask"]] for name, column in columns.items()}
    acted = frames["agents/agent/alive"][..., 0]
    counted = frames["advantage"][acted]
    gains = (frames["advantage"] - counted.mean()) / counted.std()

    for _ in range(8):
        for rows in torch.randperm(len(acted)).tensor_split(4):
            logits = actor.logits(frames["observation/agent"][rows])
            log_prob = Categorical(logits=logits).log_prob(frames["action/agent"][rows])
            ratio = (log_prob - frames["action_log_prob"][rows]).exp()
            actor_loss = -torch.min(ratio * gains[rows], ratio.clamp(0.8, 1.2) * gains[rows])
            critic_loss = (critic(frames["observation/state"][rows]) - frames["return"][rows]) ** 2
            optimizer.zero_grad()
            (actor_loss + critic_loss)[acted[rows]].mean().backward()
            nn.utils.clip_grad_norm_(actor.parameters(), 0.5)
            optimizer.step()


def report(title: str, episodes: list[Any]) -> None:
    returns = [episode["return"] for episode in episodes]
    mean, error = statistics.mean(returns), statistics.stdev(returns) / len(returns) ** 0.5
    print(f"{title}: mean return of {len(returns)} episodes {mean:.1f}, standard error {error:.1f}")


def train(client: forebay.Client, seed: int, frames: int) -> None:
    baseline = client.create_collector("random", num_workers=1, frames_per_batch=1)
    with baseline.spawn_workers(1, simple_spread_v4.parallel_env, policy=None, seed=seed):
        report("random play", baseline.evaluate(100))

    # The critic gives a value for each agent.
    actor, critic = Actor(), network(AGENTS * OBSERVED, AGENTS)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], eps=1e-5, fused=True)
    collector = client.create_collector(
        "train", num_workers=2, frames_per_batch=FRAMES_PER_BATCH, total_frames=frames
    )
    collector.publish(actor.state_dict())
    collector.spawn_workers(2, simple_spread_v4.parallel_env, Actor, num_envs=10, seed=seed)

    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for number, batch in enumerate(collector, start=1):
            optimizer.param_groups[0]["lr"] = 2e-3 * (1 - (number - 1) * FRAMES_PER_BATCH / frames)
            learn(actor, critic, optimizer, batch.torch())
            collector.publish(actor.state_dict())
            bar.update(collector.frames - bar.n)
            if number % 5 == 0 and (returns := [e["return"] for e in collector.episodes()]):
                bar.write(f"{collector.frames} frames: return {statistics.mean(returns):.1f}")

    collector.publish(params={"greedy": 1})
    report(f"{collector.frames} frames", collector.evaluate(100))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=100_000)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames)
