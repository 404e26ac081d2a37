"""Recurrent DQN on a memory task, from prioritized slices with stored state and burn-in."""

import argparse
import copy
import statistics
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn
from tqdm import tqdm

import forebay

SYMBOLS = 4
DELAY = 3
GAMMA = 0.5
BURN_IN = 4


class Recall(gym.Env[int, int]):
    """Pays 1 for naming the symbol that was shown DELAY steps ago.

    An episode can earn 100, and without memory about 25.
    """

    def __init__(self) -> None:
        self.observation_space = self.action_space = gym.spaces.Discrete(SYMBOLS)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.shown: list[int] = []
        return self.show(), {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        right = len(self.shown) > DELAY and action == self.shown[-1 - DELAY]
        return self.show(), float(right), False, len(self.shown) > 100 + DELAY, {}

    def show(self) -> int:
        self.shown.append(int(self.np_random.integers(SYMBOLS)))
        return self.shown[-1]


class QNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(SYMBOLS, 8)
        self.cell = nn.GRUCell(8, 64)
        self.values = nn.Linear(64, SYMBOLS)

    def initial_state(self) -> Tensor:
        return torch.zeros(64)

    def forward(self, seen: Tensor, state: Tensor, params: dict[str, float]) -> dict[str, Tensor]:
        state = self.cell(self.embed(seen), state)
        best = self.values(state).argmax(-1)
        explores = torch.rand(best.shape) < params["epsilon"]
        action = torch.where(explores, torch.randint_like(best, SYMBOLS), best)
        return {"action": action, "next/state": state}

    def unroll(self, slices: dict[str, Tensor]) -> Tensor:
        """The state after each step past the burn-in.

        It sets out from the state that the worker had at a slice's first real step. That came from
        older weights, and the burn-in lets these catch up.
        """
        seen, real = self.embed(slices["observation"]), slices["sample/mask"]
        state, states = slices["state"][:, 0], []
        for step in range(seen.shape[1]):
            if step > 0:
                state = torch.where(real[:, step - 1, None], state, slices["state"][:, step])
            state = self.cell(seen[:, step], state.detach() if step == BURN_IN else state)
            states.append(state)
        return torch.stack(states[BURN_IN:], 1)


def td_errors(q: QNetwork, target: QNetwork, slices: dict[str, Tensor]) -> Tensor:
    """Of shape [slices, steps], and 0 in the padding."""
    steps = {name: column[:, BURN_IN:] for name, column in slices.items() if column.ndim > 1}
    with torch.no_grad():
        following = target.embed(steps["next/observation"]).flatten(0, 1)
        state = target.cell(following, target.unroll(slices).flatten(0, 1))
        future = target.values(state).amax(-1).view_as(steps["next/reward"])
        wanted = steps["next/reward"] + GAMMA * ~steps["next/terminated"] * future
    chosen = q.values(q.unroll(slices)).gather(2, steps["action"][..., None])
    return (chosen - wanted)[..., 0] * steps["sample/mask"]


def mean_return(judge: forebay.Collector, q: QNetwork, episodes: int) -> float:
    judge.publish(q.state_dict(), params={"epsilon": 0})
    return statistics.mean(episode["return"] for episode in judge.evaluate(episodes))


def train(client: forebay.Client, seed: int, frames: int) -> None:
    q = QNetwork()
    target = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), lr=5e-3, fused=True)

    replay = client.create_table(
        "replay", capacity=20_000, sampler="prioritized", min_size=1_000, samples_per_insert=16
    )
    collector = client.create_collector("train", "async", tables=["replay"], total_frames=frames)
    collector.publish(q.state_dict(), params={"epsilon": 0.5})
    collector.spawn_workers(2, Recall, QNetwork, num_envs=8, seed=seed)
    judge = client.create_collector("judge", num_workers=1, frames_per_batch=20)
    judge.spawn_workers(1, Recall, QNetwork, num_envs=20, seed=seed + 1_000_000)

    with tqdm(total=frames, unit="frame", disable=None) as bar:
        samples = replay.samples(32, slice_len=12, burn_in=BURN_IN, pad=True)
        for update, batch in enumerate(samples, start=1):
            slices = batch.torch()
            errors = td_errors(q, target, slices)
            optimizer.zero_grad()
            (slices["sample/weight"][:, None] * errors**2).mean().backward()
            optimizer.step()
            replay.update_priorities(batch["sample/key"], errors.abs().amax(1), wait=False)
            if update % 16 == 0:
                bar.update(collector.frames - bar.n)
                collector.publish(q.state_dict())
                target.load_state_dict(q.state_dict())
            if update % 64 == 0:
                bar.write(f"{collector.frames} frames: return {mean_return(judge, q, 20):.1f}")
    print(
        f"{collector.frames} frames: mean return of 100 episodes {mean_return(judge, q, 100):.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=20_000)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames)
