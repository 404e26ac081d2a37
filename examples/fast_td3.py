"""TD3 in the style of FastTD3: many envs on one device, large batches, and CUDA graphs."""

import argparse
import copy
import math
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from tqdm import tqdm

import forebay

MAX_TORQUE, MAX_SPEED, TIME_LIMIT, DT = 2, 8, 200, 0.05
GAMMA, N_STEP = 0.98, 3
WARM_UP_STEPS = 10
COLUMNS = ["observation", "action", "next/observation", "next/reward"]
HOST_SIZES = {"envs": 32, "batch": 256, "frames": 64_000}
GPU_SIZES = {"envs": 1_024, "batch": 8_192, "frames": 2_048_000}


class Pendulums:
    """Gymnasium's Pendulum-v1, a row for each env. No step reads a value back to the host."""

    def __init__(self, count: int, device: str) -> None:
        self.age = torch.zeros(count, 1, dtype=torch.int64, device=device)
        self.angle, self.speed = self.starts()

    def starts(self) -> tuple[Tensor, Tensor]:
        angle, speed = 2 * torch.rand(2, *self.age.shape, device=self.age.device) - 1
        return math.pi * angle, speed

    def observe(self) -> Tensor:
        return torch.cat([self.angle.cos(), self.angle.sin(), self.speed], dim=-1)

    def step(self, action: Tensor) -> dict[str, Tensor]:
        """The step as a table takes it. Envs that reach the time limit then begin again."""
        seen, torque = self.observe(), action.clamp(-MAX_TORQUE, MAX_TORQUE)
        tilt = (self.angle + math.pi) % math.tau - math.pi
        reward = -(tilt**2 + 0.1 * self.speed**2 + 0.001 * torque**2)
        acceleration = 15 * self.angle.sin() + 3 * torque
        self.speed = (self.speed + DT * acceleration).clamp(-MAX_SPEED, MAX_SPEED)
        self.angle, self.age = self.angle + DT * self.speed, self.age + 1
        truncated = self.age == TIME_LIMIT
        step = {
            "observation": seen,
            "action": action,
            # Taken before the reset, since the critics bootstrap from it at the time limit.
            "next/observation": self.observe(),
            "next/reward": reward,
            "next/terminated": torch.zeros_like(truncated),
            "next/truncated": truncated,
        }
        # To ask whether any env has ended would make the host wait for the GPU.
        angle, speed = self.starts()
        self.angle = torch.where(truncated, angle, self.angle)
        self.speed = torch.where(truncated, speed, self.speed)
        self.age = self.age % TIME_LIMIT
        return step


def network(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )


def values(critics: nn.ModuleList, observations: Tensor, actions: Tensor) -> Tensor:
    both = torch.cat([observations, actions], dim=-1)
    return torch.stack([critic(both) for critic in critics])


class Learner:
    def __init__(self, device: str) -> None:
        self.actor = network(3).to(device)
        self.critics = nn.ModuleList([network(4), network(4)]).to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        is_graphed = device.startswith("cuda")
        self.actor_optimizer, self.critic_optimizer = (
            torch.optim.Adam(module.parameters(), 2e-3, fused=True, capturable=is_graphed)
            for module in (self.actor, self.critics)
        )

    def act(self, observations: Tensor, spread: Tensor | float = 0) -> Tensor:
        unit = self.actor(observations).tanh()
        return MAX_TORQUE * (unit + spread * torch.randn_like(unit)).clamp(-1, 1)

    def train_critics(self, batch: dict[str, Tensor]) -> None:
        with torch.no_grad():
            following = batch["next/observation"]
            future = values(self.targets, following, self.act(following, 0.05)).amin(0)
            # Not GAMMA**N_STEP: returns are shorter at a time limit and at the newest frames.
            wanted = batch["next/reward"] + batch["next/discount"] * future
        self.critic_optimizer.zero_grad()
        errors = values(self.critics, batch["observation"], batch["action"]) - wanted
        errors.square().mean().backward()
        self.critic_optimizer.step()
        for old, new in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            old.lerp_(new.detach(), 0.05)

    def train_actor(self, batch: dict[str, Tensor]) -> None:
        self.actor_optimizer.zero_grad()
        seen = batch["observation"]
        loss = -values(self.critics, seen, self.act(seen)).amin(0).mean()
        loss.backward(inputs=list(self.actor.parameters()))
        self.actor_optimizer.step()


def bind(update: Callable[[dict[str, Tensor]], None], static: forebay.Batch) -> Callable[[], None]:
    """Makes `update` a call on whatever `static` then holds: on a GPU, the replay of a graph."""
    tensors = static.torch()
    if not static.device.startswith("cuda"):
        return lambda: update(tensors)
    with torch.cuda.device(static.device):
        # What is made on first use, such as Adam's state, must exist before the capture.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                update(tensors)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            update(tensors)
        torch.cuda.current_stream().wait_stream(side)
    return lambda: graph.replay()


def evaluate(learner: Learner, device: str) -> float:
    envs = Pendulums(100, device)
    with torch.no_grad():
        steps = [envs.step(learner.act(envs.observe())) for _ in range(TIME_LIMIT)]
    return float(torch.stack([step["next/reward"] for step in steps]).sum(0).mean())


def train(client: forebay.Client, flags: argparse.Namespace) -> None:
    learner, envs = Learner(flags.device), Pendulums(flags.envs, flags.device)
    # No rate limit: this loop both writes and samples, so it sets the ratio itself.
    replay = client.create_table("replay", 1_000 * flags.envs, device=flags.device, seed=flags.seed)
    # Each env explores with noise of its own size.
    spreads = torch.linspace(0.05, 0.8, flags.envs, device=flags.device)[:, None]

    def collect() -> None:
        with torch.no_grad():
            replay.add_step(envs.step(learner.act(envs.observe(), spreads)), wait=False)

    for _ in range(WARM_UP_STEPS):
        collect()
    draw = {"n_step": N_STEP, "gamma": GAMMA, "columns": COLUMNS, "device": flags.device}
    static = replay.empty_batch(flags.batch, **draw)
    # The warm-up of a graph makes real updates, so it needs real rows.
    replay.sample(flags.batch, **draw, out=static)
    train_critics = bind(learner.train_critics, static)
    train_actor = bind(learner.train_actor, static)

    steps, began = flags.frames // flags.envs, time.monotonic()
    with replay.samples(flags.batch, **draw, out=static) as samples:
        for step in tqdm(range(WARM_UP_STEPS + 1, steps + 1), unit="step", disable=None):
            # Forebay's calls cannot be captured. They go between the replays, in the same stream.
            collect()
            for _ in range(2):
                next(samples)
                train_critics()
            train_actor()
            is_last = step == steps or time.monotonic() - began > flags.seconds
            if is_last or step % 250 == 0:
                score = evaluate(learner, flags.device)
                tqdm.write(f"{step * flags.envs} frames: mean return of 100 episodes {score:.1f}")
                if is_last or score > flags.target:
                    break
    rate = (step - WARM_UP_STEPS) * flags.envs / (time.monotonic() - began)
    print(
        f"table on {replay.status()['device']}, batches on {static.device} by {client.transport}: "
        f"{2 * (step - WARM_UP_STEPS)} updates, {rate:.0f} frames/s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="such as cuda or cuda:1")
    parser.add_argument("--seed", type=int, default=0)
    for name, size in HOST_SIZES.items():
        parser.add_argument(f"--{name}", type=int, help=f"{size}, or {GPU_SIZES[name]} on a GPU")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--target", type=float, default=math.inf, help="stop above this return")
    parser.set_defaults(**(GPU_SIZES if "cuda" in parser.parse_args().device else HOST_SIZES))
    flags = parser.parse_args()
    if min(flags.envs, flags.batch) < 1 or flags.frames // flags.envs <= WARM_UP_STEPS:
        parser.error(f"sizes must be positive, and --frames over {WARM_UP_STEPS} steps of --envs")
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags)
