"""Python loops that only step, each in a process of its own. They record and send nothing."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym
import numpy as np

from compare import cartpole
from compare.measuring import Meter, Reading, Turn

# The frames of one step, and which of them are real.
Steps = Iterator[tuple[dict[str, Any], Any]]


def _acting() -> Callable[[Any], dict[str, Any]]:
    import torch

    from compare.policy import Policy

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    policy = Policy()
    return lambda seen: {"observation": seen, **policy(torch.from_numpy(seen))}


def _gymnasium(count: int) -> Steps:
    act, envs = _acting(), [gym.make(cartpole.ENV) for _ in range(count)]
    seen = np.stack([env.reset(seed=index)[0] for index, env in enumerate(envs)])
    while True:
        frames, seen, going = act(seen), np.empty_like(seen), [True] * count
        for index, action in enumerate(frames["action"].numpy()):
            seen[index], _, terminated, truncated, _ = envs[index].step(action)
            if terminated or truncated:
                seen[index], going[index] = envs[index].reset()[0], False
        frames["next/observation"] = seen
        yield frames, going


def _envpool(count: int) -> Steps:
    import envpool

    act, pool = _acting(), envpool.make_gymnasium(cartpole.ENV, num_envs=count, num_threads=1)
    seen, going = pool.reset()[0], np.ones(count, bool)
    while True:
        frames = act(seen)
        seen, _, terminated, truncated, _ = pool.step(frames["action"].numpy())
        frames["next/observation"] = seen
        yield frames, going
        going = ~(terminated | truncated)


def _slow(milliseconds: float) -> Steps:
    env, random = cartpole.Slow(milliseconds), np.random.default_rng(0)
    seen = env.reset(seed=0)[0]
    while True:
        frames = {"observation": seen, "action": random.integers(2)}
        seen, _, terminated, truncated, _ = env.step(frames["action"])
        yield frames | {"next/observation": seen}, [True]
        if terminated or truncated:
            seen = env.reset()[0]


def _loop(make: Callable[[Any], Steps], argument: Any, pipe: Connection) -> None:
    steps = make(argument)
    next(steps)
    pipe.send(None)
    while True:
        try:
            seconds = pipe.recv()
        except EOFError:
            return
        count, began = 0, time.perf_counter()
        while (spent := time.perf_counter() - began) < seconds:
            count += len(next(steps)[1])
        cartpole.check_steps(*next(s for s in steps if any(s[1])), at_random=make is _slow)
        pipe.send(count / spent)


def _side_by_side(make: Callable[[Any], Steps], arguments: Sequence[Any]) -> Turn:
    context, pipes = multiprocessing.get_context("spawn"), []
    for argument in arguments:
        ours, theirs = context.Pipe()
        context.Process(target=_loop, args=(make, argument, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()

    def turn(seconds: float) -> Reading:
        meter = Meter()
        for pipe in pipes:
            pipe.send(seconds)
        rate = sum(pipe.recv() for pipe in pipes)
        return meter.read(rate * meter.seconds())

    return turn


def gymnasium(share: float, envs: int) -> Iterator[Turn]:
    yield _side_by_side(_gymnasium, [envs] * cartpole.WORKERS)


def envpool(share: float) -> Iterator[Turn]:
    """The steps on which EnvPool only resets an env count as frames too."""
    yield _side_by_side(_envpool, [64] * cartpole.WORKERS)


def stragglers(share: float, sleeps: list[float]) -> Iterator[Turn]:
    yield _side_by_side(_slow, sleeps)
