"""Do stock SAC, TD3 and DQN learn as well from Forebay's buffer as from Stable-Baselines3's own?

Each line is one run, with the settings of RL Baselines3 Zoo: the mean and deviation of the return
over deterministic episodes at the end, and then the mean after each tenth of the steps, since DQN's
swings widely. The way "learn" also has two of Forebay's workers collect.
"""

import argparse
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import ConvertCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

import forebay.sb3

TASKS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "DQN": (
        "CartPole-v1",
        50_000,
        {
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1_000,
            "target_update_interval": 10,
            "train_freq": 256,
            "gradient_steps": 128,
            "exploration_fraction": 0.16,
            "exploration_final_eps": 0.04,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    "TD3": (
        "Pendulum-v1",
        20_000,
        {
            "gamma": 0.98,
            "buffer_size": 200_000,
            "learning_starts": 10_000,
            "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        },
    ),
    "SAC": ("Pendulum-v1", 20_000, {"learning_rate": 1e-3}),
}
WAYS = ["sb3", "forebay", "learn"]


def evaluate(model: Any, env: str, episodes: int) -> tuple[float, float]:
    """Every model meets the same starts."""
    mean, deviation = evaluate_policy(model, make_vec_env(env, episodes, seed=1_000), episodes)
    return float(mean), float(deviation)


def run(algorithm: str, way: str, seed: int, steps: int | None) -> str:
    env, usual_steps, options = TASKS[algorithm]
    steps = steps or usual_steps
    if way != "sb3":
        options = {**options, "replay_buffer_class": forebay.sb3.ReplayBuffer}
    model = getattr(sb3, algorithm)("MlpPolicy", env, seed=seed, device="cpu", **options)
    curve = []

    def record(*scopes: object) -> bool:
        curve.append(f"{evaluate(model, env, 10)[0]:.0f}")
        return True

    callback = EveryNTimesteps(steps // 10, ConvertCallback(record))
    if way == "learn":
        forebay.sb3.learn(model, env, steps, workers=2, callback=callback)
    else:
        model.learn(steps, callback)
    mean, deviation = evaluate(model, env, 50)
    return (
        f"{algorithm} {env}, {steps} steps, seed {seed}, {way:7}: {mean:5.0f} +- {deviation:3.0f}"
        f"  ({' '.join(curve)})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS[:2])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="in place of the Zoo's")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for algorithm in options.algorithms:
        for seed in options.seeds:
            for way in options.ways:
                print(run(algorithm, way, seed, options.steps), flush=True)


if __name__ == "__main__":
    main()
