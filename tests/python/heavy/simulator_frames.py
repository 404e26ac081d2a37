"""Frames of one shape, [envs, steps, ...], from a worker, an adapter alone or a plain loop."""

from collections.abc import Mapping

import numpy as np

import forebay
from forebay._process import simulators
from forebay._process.env_options import EnvOptions
from support import collect

SEED = forebay.env_seed(0, 0)


def from_worker(client, env, envs, steps, **options):
    batch = collect(client, envs * steps, env=env, seed=0, **options)
    return {name: np.asarray(batch[name][0]) for name in batch}


def adapt(env, num_envs=None, info_keys=(), final_observation="auto"):
    options = EnvOptions.parse(info_keys, None, final_observation)
    return simulators.adapt(env, num_envs=num_envs, seed=SEED, options=options)


def from_adapter(adapter, steps, to_array):
    """Saves a worker's imports and start, which take seconds. Plays random actions."""
    space = adapter.single_action_space
    space.seed(0)
    observations, _ = adapter.reset()
    frames = []
    for _ in range(steps):
        actions = stack([columns("action", space.sample()) for _ in range(adapter.num_envs)])
        frame = {**columns("observation", observations), **actions}
        given = {name.removeprefix("action/"): to_array(part) for name, part in actions.items()}
        observations, reward, terminated, truncated, info = adapter.step(given.get("action", given))
        ended = np.asarray(terminated | truncated)
        following = columns("next/observation", observations)
        if ended.any():
            for name, final in columns("next/observation", info["final_obs"]).items():
                following[name][ended] = final[ended]
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        frame |= {name: part[:, None] for name, part in columns("next", outcome).items()}
        frames.append(frame | following | columns("next/agents", info.get("agents", {})))
    return stack(frames, axis=1)


def columns(name, tree):
    """Copies, since simulators reuse their arrays."""
    if not isinstance(tree, Mapping):
        return {name: np.asarray(tree).copy()}
    return {k: v for key, part in tree.items() for k, v in columns(f"{name}/{key}", part).items()}


def frame(observation, following, reward, terminated, truncated):
    """Of one env."""
    outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
    return {
        **columns("observation", observation),
        **columns("next/observation", following),
        **{name: value.reshape(1) for name, value in columns("next", outcome).items()},
    }


def stack(frames, axis=0):
    return {name: np.stack([each[name] for each in frames], axis) for name in frames[0]}


def assert_same(frames, expected, atol=0):
    for name, values in expected.items():
        assert frames[name].shape == values.shape, name
        np.testing.assert_allclose(frames[name], values, rtol=0, atol=atol, err_msg=name)


def assert_both_ends(frames):
    terminated, truncated = frames["next/terminated"], frames["next/truncated"]
    assert (terminated & ~truncated).any()
    assert (truncated & ~terminated).any()
