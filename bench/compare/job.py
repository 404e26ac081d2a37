"""The whole job: the SAC example's learner on Pendulum, until its greedy policy is good enough."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import gymnasium as gym
import sac
import torch

from compare.measuring import Meter, Reading, Turn, require

GOAL = -200
WARM_UP_FRAMES = 500
MOST_FRAMES = 20_000
UPDATES_A_PUBLICATION = 20
_UPDATES_AN_EVALUATION = 250


def _mean_return(actor: sac.Actor) -> float:
    envs = gym.make_vec(sac.ENV, 10, vectorization_mode="sync")
    observations, total = envs.reset(seed=0)[0], 0.0
    with torch.no_grad():
        for _ in range(200):
            actions = actor.draw(torch.from_numpy(observations), spread=0)[0]
            observations, rewards, *_ = envs.step(actions.numpy())
            total += float(rewards.mean())
    return total


def training(
    source: Callable[[sac.Actor, int], AbstractContextManager[Iterator[dict[str, Any]]]],
    share: float,
) -> Turn:
    """`source` gives a batch for each frame that it collects. Each turn has the next seed.

    With a `share` below 1, a turn ends after a few updates whatever the return.
    """
    seeds = itertools.count()
    torch.set_num_threads(1)

    def turn(_seconds: float) -> Reading:
        torch.manual_seed(seed := next(seeds))
        learner, meter = sac.Learner(), Meter()
        with source(learner.actor, seed) as batches:
            for update, batch in enumerate(batches, start=1):
                learner.learn(batch)
                if update % _UPDATES_AN_EVALUATION > 0:
                    continue
                on_circle = batch["next/observation"][:, :2].square().sum(1)
                require((on_circle - 1).abs().max() < 1e-4, "a frame is not of Pendulum")
                if _mean_return(learner.actor) >= GOAL or share < 1:
                    return meter.read(update)
        raise SystemExit(f"seed {seed} did not reach a return of {GOAL}")

    return turn
