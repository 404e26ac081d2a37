"""DQN with hindsight goals on bit flipping, where a reward is too rare to find by chance."""

import argparse
import copy
import statistics
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

import forebay

BITS = 16
GAMMA = 0.9
BATCH = 256
# The share of each batch that gets a goal which its episode went on to reach.
HINDSIGHT = 0.8

Step = tuple[dict[str, Any], float, bool, bool, dict[str, Any]]


class BitFlipping(gym.Env[dict[str, Any], np.int64]):
    """Each action flips one bit. The only reward is 1, for matching the goal within BITS steps."""

    observation_space = gym.spaces.Dict(
        bits=gym.spaces.MultiBinary(BITS), goal=gym.spaces.MultiBinary(BITS)
    )
    action_space = gym.spaces.Discrete(BITS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, BITS), dtype=np.int8)
        self.steps = 0
        return {"bits": self.bits.copy(), "goal": self.goal}, {}

    def step(self, action: np.int64) -> Step:
        self.bits[action] ^= 1
        self.steps += 1
        won = np.array_equal(self.bits, self.goal)
        observation = {"bits": self.bits.copy(), "goal": self.goal}
        return observation, float(won), won, self.steps == BITS, {}


class QNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2 * BITS, 256), nn.ReLU(), nn.Linear(256, BITS))

    def values(self, bits: Tensor, goal: Tensor) -> Tensor:
        return self.layers(2 * torch.cat([bits, goal], dim=-1).float() - 1)

    def forward(self, observations: dict[str, Tensor], params: dict[str, float]) -> Tensor:
        best = self.values(observations["bits"], observations["goal"]).argmax(-1)
        explores = torch.rand(best.shape) < params["epsilon"]
        return torch.where(explores, torch.randint_like(best, BITS), best)


def td_loss(online: QNetwork, target: QNetwork, batch: dict[str, Tensor]) -> Tensor:
    goal, after = batch["observation/goal"], batch["next/observation/bits"]
    if "future/next/observation/bits" in batch:
        relabelled = torch.rand(BATCH, 1) < HINDSIGHT
        goal = torch.where(relabelled, batch["future/next/observation/bits"], goal)
    with torch.no_grad():
        # The stored reward and end were for the old goal, so both are worked out again.
        won = (after == goal).all(-1)
        wanted = torch.where(won, 1, GAMMA * target.values(after, goal).amax(-1).clamp(0, 1))
    values = online.values(batch["observation/bits"], goal).gather(-1, batch["action"][:, None])
    return (values[:, 0] - wanted).square().mean()


def train(client: forebay.Client, seed: int, frames: int, plain: bool) -> None:
    online = QNetwork()
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), 2e-3, fused=True)
    replay = client.create_table("replay", capacity=frames, min_size=2_000, samples_per_insert=16)
    collector = client.create_collector("train", "async", tables=["replay"], total_frames=frames)
    collector.publish(online.state_dict(), params={"epsilon": 0.2})
    collector.spawn_workers(1, BitFlipping, QNetwork, num_envs=32, seed=seed)

    # Each frame comes with the bits after a step drawn from it to the end of its episode.
    future = None if plain else ["next/observation/bits"]
    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for update, batch in enumerate(replay.samples(BATCH, future=future), start=1):
            optimizer.zero_grad()
            td_loss(online, target, batch.torch()).backward()
            optimizer.step()
            if update % 50 == 0:
                target.load_state_dict(online.state_dict())
                collector.publish(online.state_dict())
                bar.update(collector.frames - bar.n)
            if update % 1000 == 0 and (returns := [e["return"] for e in collector.episodes()]):
                bar.write(f"{collector.frames} frames: return {statistics.mean(returns):.2f}")

    judge = client.create_collector("judge", num_workers=1, frames_per_batch=20)
    judge.publish(online.state_dict(), params={"epsilon": 0})
    judge.spawn_workers(1, BitFlipping, QNetwork, num_envs=20, seed=seed + 1_000_000)
    score = statistics.mean(episode["return"] for episode in judge.evaluate(100))
    print(f"{collector.frames} frames: mean return of 100 episodes {score:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--plain", action="store_true", help="replay without hindsight goals")
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames, flags.plain)
