"""Checks a worker whose torch env is on the device of the table that it feeds."""

import importlib.util

import numpy as np
import torch

from checks.rows import PATIENCE, Skip

ENVS, STEPS = 256, 24


class Walkers:
    """Every float is a small whole number, so all devices agree on it. It reuses its buffers."""

    num_envs = ENVS
    autoreset_mode = "same_step"

    def __init__(self, device):
        from gymnasium import spaces

        self.single_observation_space = spaces.Dict(
            policy=spaces.Box(-np.inf, np.inf, (3,)), pixels=spaces.Box(0, 255, (101,), np.uint8)
        )
        self.single_action_space = spaces.Discrete(3)
        # Each env's index, its steps in all, and its place, which ends the episode at 5.
        self.state = torch.zeros(ENVS, 3, device=device)
        self.state[:, 0] = torch.arange(ENVS)
        self.ages = torch.zeros(ENVS, device=device)
        self.pixels = torch.zeros(ENVS, 101, dtype=torch.uint8, device=device)

    def reset(self, *, seed=None):
        return self.observe(), {}

    def step(self, actions):
        assert actions.device == self.state.device
        if actions.is_cuda:
            # A copy that did not wait for the stream would find the last step's values.
            torch.cuda._sleep(5_000_000)
        self.state[:, 1] += 1
        self.state[:, 2] += actions
        self.ages += 1
        final = {name: part.clone() for name, part in self.observe().items()}
        reward = self.state[:, 2].clone()
        terminated, truncated = reward >= 5, self.ages == 5
        self.state[:, 2] *= ~(terminated | truncated)
        self.ages *= ~(terminated | truncated)
        return self.observe(), reward, terminated, truncated, {"final_obs": final}

    def observe(self):
        ramp = torch.arange(101, device=self.state.device)
        self.pixels.copy_((self.state.sum(1, keepdim=True) + ramp) % 256)
        return {"policy": self.state, "pixels": self.pixels}


def act(observations):
    index, steps, place = observations["policy"].long().unbind(1)
    return {"action": (index + index // 3 * steps + place) % 3, "order": steps * ENVS + index}


def plain_loop(device):
    env, frames = Walkers(device), []
    observations, _ = env.reset()
    for _ in range(STEPS):
        frame = {f"observation/{name}": part.clone() for name, part in observations.items()}
        frame |= act(observations)
        observations, *outcome, info = env.step(frame["action"])
        for name, values in zip(("reward", "terminated", "truncated"), outcome, strict=True):
            frame[f"next/{name}"] = values[:, None]
        frames.append(frame | {f"next/observation/{n}": v for n, v in info["final_obs"].items()})
    return {name: torch.cat([frame[name] for frame in frames]) for name in frames[0]}


def make_in_worker(device):
    """The frames would be right by way of the host too, so the worker fails if they go that way."""
    from forebay._process.tensors.env import TensorEnv

    attach = TensorEnv.attach

    def checking_attach(self, frames, on_gpu):
        assert (on_gpu is not None) == (device == "cuda"), "the observations go through the host"
        attach(self, frames, on_gpu)

    TensorEnv.attach = checking_attach
    return Walkers(device)


def a_torch_env_fills_a_table_on_its_device(client, device):
    if importlib.util.find_spec("gymnasium") is None:
        raise Skip("it needs Gymnasium; copy gpu-check-wheels beside the folder", is_required=True)
    frames = ENVS * STEPS
    table = client.create_table("replay", frames, device, "fifo", max_times_sampled=1)
    collector = client.create_collector("train", "async", tables=[table], total_frames=frames)
    collector.spawn_workers(1, lambda: make_in_worker(device), lambda: act, max_restarts=0).wait(38)
    stored = table.sample(frames, device=device, timeout=PATIENCE).torch()
    order = stored["order"].argsort()
    expected = plain_loop(device)
    assert expected["next/terminated"].any()
    assert (expected["next/truncated"] & ~expected["next/terminated"]).any()
    for name, column in expected.items():
        assert stored[name].device.type == device, f"{name} is on {stored[name].device}"
        assert torch.equal(stored[name][order], column), f"{name} is not that of a plain loop"
    return f"{frames} frames"


CHECKS = (a_torch_env_fills_a_table_on_its_device,)
