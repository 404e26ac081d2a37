"""A batched torch env in one worker that feeds a table, against its bare loop. The target is 0.85.

The bare loop calls the same policy and env, and keeps nothing. "cartpole" is about as cheap as an
env can be. "walker" has the shapes of a legged robot and its policy, and spends its steps on
matrix products. Each result is the median of alternating repeats.
"""

import argparse
import math
import statistics
import time
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from gymnasium import spaces

import forebay

ENVS = 4096
CAPACITY = 256 * ENVS
WARM_UP_STEPS = 20


class Simulator:
    """Resets the envs that end in the same step, and gives all rows as they were before."""

    num_envs = ENVS
    autoreset_mode = "same_step"
    single_observation_space: spaces.Box
    single_action_space: spaces.Space[Any]
    hidden: tuple[int, ...]
    time_limit: int

    def reset(self, *, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        self.generator = torch.Generator().manual_seed(seed or 0)
        self.state = self.first_states()
        self.steps = torch.zeros(ENVS, dtype=torch.int32)
        return self.state, {}

    def step(self, actions: Any) -> tuple[Any, ...]:
        final, reward, terminated = self.advance(actions)
        self.steps += 1
        truncated = self.steps >= self.time_limit
        ended = terminated | truncated
        self.steps.masked_fill_(ended, 0)
        self.state = torch.where(ended[:, None], self.first_states(), final)
        return self.state, reward, terminated, truncated, {"final_obs": final}

    def first_states(self) -> Any:
        shape = ENVS, *self.single_observation_space.shape
        return torch.empty(shape).uniform_(-0.05, 0.05, generator=self.generator)

    def advance(self, actions: Any) -> tuple[Any, Any, Any]:
        raise NotImplementedError


class CartPole(Simulator):
    single_observation_space = spaces.Box(-np.inf, np.inf, (4,))
    single_action_space = spaces.Discrete(2)
    hidden = 64, 64
    time_limit = 500

    def advance(self, actions: Any) -> tuple[Any, Any, Any]:
        _, speed, angle, spin = self.state.unbind(1)
        cos, sin = angle.cos(), angle.sin()
        push = (20 * actions - 10 + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - cos**2 / 11))
        state = self.state + 0.02 * torch.stack([speed, push - turn * cos / 22, spin, turn], 1)
        fallen = (state[:, 0].abs() > 2.4) | (state[:, 2].abs() > math.radians(12))
        return state, torch.ones(ENVS), fallen


class Walker(Simulator):
    single_observation_space = spaces.Box(-np.inf, np.inf, (60,))
    single_action_space = spaces.Box(-1, 1, (8,))
    hidden = 256, 128, 64
    time_limit = 1000

    def __init__(self) -> None:
        generator = torch.Generator().manual_seed(0)
        self.coupling = torch.randn(60, 60, generator=generator) / 8
        self.motors = torch.randn(8, 60, generator=generator)

    def advance(self, actions: Any) -> tuple[Any, Any, Any]:
        state, forces = self.state, actions.clamp(-1, 1) @ self.motors
        for _ in range(8):
            state = state + 0.005 * (torch.addmm(forces, state, self.coupling).tanh() - state)
        return state, state[:, 0] - 0.01 * actions.square().sum(1), state[:, 1].abs() > 0.25


WORKLOADS = {"cartpole": CartPole, "walker": Walker}


class Policy(torch.nn.Module):  # type: ignore[misc]
    """Samples its actions, as an actor does in collection."""

    def __init__(self, env: type[Simulator]) -> None:
        super().__init__()
        torch.manual_seed(0)
        space = env.single_action_space
        self.is_discrete = isinstance(space, spaces.Discrete)
        inputs, layers = env.single_observation_space.shape[0], []
        for size in env.hidden:
            layers += [torch.nn.Linear(inputs, size), torch.nn.Tanh()]
            inputs = size
        self.network = torch.nn.Sequential(*layers, torch.nn.Linear(inputs, spaces.flatdim(space)))

    def forward(self, observations: Any) -> Any:
        outputs = self.network(observations)
        if self.is_discrete:
            return (outputs - torch.empty_like(outputs).exponential_().log()).argmax(1)
        return outputs + 0.5 * torch.randn_like(outputs)


class Rate(NamedTuple):
    frames_a_second: float
    # Processor time, in microseconds for a step of all envs.
    stepping: float
    daemon: float = 0


def bare(kind: type[Simulator], seconds: float) -> Rate:
    env, policy = kind(), Policy(kind)
    observations, _ = env.reset(seed=0)
    with torch.no_grad():
        for _ in range(WARM_UP_STEPS):
            observations, *_ = env.step(policy(observations))
        steps, start, used = 0, time.perf_counter(), time.process_time()
        while (elapsed := time.perf_counter() - start) < seconds:
            observations, *_ = env.step(policy(observations))
            steps += 1
    return Rate(steps * ENVS / elapsed, (time.process_time() - used) / steps * 1e6)


def in_worker(kind: type[Simulator], seconds: float) -> Rate:
    with forebay.serve() as client:
        table = client.create_table("replay", CAPACITY)
        collector = client.create_collector("train", "async", tables=[table])
        with collector.spawn_workers(1, kind, lambda: Policy(kind), max_restarts=0) as workers:
            # A full table evicts as it writes, and touches no new memory.
            while collector.frames < CAPACITY:
                if not workers.pids:
                    workers.wait()
                time.sleep(0.05)
            processes = [psutil.Process(pid) for pid in (*workers.pids, client.pid)]

            def counts() -> Any:
                used = [sum(process.cpu_times()[:2]) for process in processes]
                return np.array([time.perf_counter(), collector.frames, *used])

            before = counts()
            time.sleep(seconds)
            elapsed, frames, *used = counts() - before
    return Rate(frames / elapsed, *(spent / frames * ENVS * 1e6 for spent in used))


def compare(name: str, repeats: int, seconds: float) -> None:
    kind = WORKLOADS[name]
    pairs = [(bare(kind, seconds), in_worker(kind, seconds)) for _ in range(repeats)]
    alone, worker = (Rate(*np.median(side, axis=0)) for side in zip(*pairs, strict=True))
    ratios = [ours.frames_a_second / theirs.frames_a_second for theirs, ours in pairs]
    print(
        f"{name}: bare {alone.frames_a_second:,.0f} frames/s, Forebay "
        f"{worker.frames_a_second:,.0f}; {statistics.median(ratios):.2f} "
        f"(repeats from {min(ratios):.2f} to {max(ratios):.2f})\n"
        f"  processor time for a step: bare {alone.stepping:,.0f} us, worker "
        f"{worker.stepping:,.0f} us, daemon {worker.daemon:,.0f} us",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4, help="of each side in each repeat")
    options = parser.parse_args()
    # As in a worker.
    torch.set_num_threads(1)
    for name in [options.only] if options.only else WORKLOADS:
        compare(name, options.repeats, options.seconds)


if __name__ == "__main__":
    main()
