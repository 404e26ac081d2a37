"""forebay.sb3 against stock Stable-Baselines3, as the median of alternating repeats.

"buffer" times one add and one sample(256). "learn" times SAC to a fixed return, on a Pendulum that
sleeps 10 ms a step, with four workers against four subprocess envs and from before either starts.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import forebay.sb3

CAPACITY = 100_000
ENVS = 4
# The mean of the last eight training episodes.
GOAL = -250
MOST_STEPS = 20_000


def buffer_timer(kind: Any) -> Callable[[int], float]:
    """Of a full buffer with HalfCheetah's shapes. It gives microseconds for an add and a sample."""
    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
    buffer = kind(CAPACITY, observation_space, gym.spaces.Box(-1, 1, (6,)), "cpu")
    random = np.random.default_rng(0)
    observations = list(random.random((1_001, 1, 17), np.float32))
    action, reward = random.random((1, 6), np.float32), np.ones(1, np.float32)
    episode: list[tuple[Any, ...]] = [
        (observations[t], observations[t + 1], action, reward, np.array([t == 999]), [{}])
        for t in range(1_000)
    ]
    for step in episode * (CAPACITY // len(episode)):
        buffer.add(*step)

    def measure(repeat: int) -> float:
        steps = episode * 10
        # Forebay's size waits for the writes that are under way.
        buffer.size()
        start = time.perf_counter()
        for step in steps:
            buffer.add(*step)
            buffer.sample(256)
        buffer.size()
        return (time.perf_counter() - start) / len(steps) * 1e6

    return measure


class Sleepy(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


def sleepy_pendulum() -> gym.Env[Any, Any]:
    return Sleepy(gym.make("Pendulum-v1"))


def seconds_to_goal(with_workers: bool, seed: int) -> float:
    start = time.perf_counter()
    # Under workers, the model's envs only set the frames for each update.
    env = make_vec_env(
        sleepy_pendulum, ENVS, seed, vec_env_cls=None if with_workers else SubprocVecEnv
    )
    model = SAC("MlpPolicy", env, 3e-3, gamma=0.98, tau=0.02, n_steps=3, seed=seed, device="cpu")

    def is_short_of_goal(*scopes: object) -> bool:
        returns = [episode["r"] for episode in model.ep_info_buffer][-8:]
        return len(returns) < 8 or statistics.fmean(returns) < GOAL

    if with_workers:
        forebay.sb3.learn(model, sleepy_pendulum, MOST_STEPS, ENVS, callback=is_short_of_goal)
    else:
        model.learn(MOST_STEPS, is_short_of_goal)
    seconds = time.perf_counter() - start
    env.close()
    if is_short_of_goal():
        raise SystemExit(f"seed {seed} did not reach {GOAL} in {MOST_STEPS} steps")
    name = "Forebay" if with_workers else "SB3"
    print(f"  {name}, seed {seed}: {seconds:.1f} s, {model.num_timesteps} steps", flush=True)
    return seconds


def compare(
    work: str, unit: str, repeats: int, stock: Callable[[int], float], ours: Callable[[int], float]
) -> None:
    pairs = [(stock(repeat), ours(repeat)) for repeat in range(repeats)]
    theirs, own = map(statistics.median, zip(*pairs, strict=True))
    ratios = [slow / fast for slow, fast in pairs]
    print(
        f"{work}: SB3 {theirs:.1f} {unit}, Forebay {own:.1f} {unit}; {theirs / own:.2f}x "
        f"(repeats from {min(ratios):.2f}x to {max(ratios):.2f}x)",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["buffer", "learn"])
    parser.add_argument("--repeats", type=int, help="by default 9 of buffer and 3 of learn")
    options = parser.parse_args()
    # SB3's best setting for networks this small.
    torch.set_num_threads(1)
    if options.only != "learn":
        timers = map(buffer_timer, (buffers.ReplayBuffer, forebay.sb3.ReplayBuffer))
        compare("add and sample(256)", "us", options.repeats or 9, *timers)
    if options.only != "buffer":
        compare(
            f"SAC to a return of {GOAL}",
            "s",
            options.repeats or 3,
            lambda seed: seconds_to_goal(False, seed),
            lambda seed: seconds_to_goal(True, seed),
        )


if __name__ == "__main__":
    main()
