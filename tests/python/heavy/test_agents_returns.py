"""N-step returns for each agent, from a worker's frames to a sample."""

import functools

import numpy as np
from agent_toys import GROUPS, Skirmish, frames_of

from support import collect

GAMMA, N_STEP = 0.5, 4


def span_from(frames, first):
    """The steps of the return that begins at `first`."""
    steps = []
    for step in range(first, min(first + N_STEP, len(frames["next/done"]))):
        steps.append(step)
        truncated = [frames[f"next/agents/{group}/truncated"][step].any() for group in GROUPS]
        if frames["next/done"][step] or any(truncated):
            break
    return steps


def agents_return(frames, group, agent, steps):
    """Its reward, whether it terminated, and its discount."""

    def at(key, step):
        return frames[f"next/agents/{group}/{key}"][step, agent, 0]

    if not at("alive", steps[0]) and not at("truncated", steps[0]):
        return at("reward", steps[0]), at("terminated", steps[0]), 0
    total = 0
    for age, step in enumerate(steps):
        total += GAMMA**age * at("reward", step)
        if at("terminated", step):
            return total, True, 0
    return total, False, GAMMA ** len(steps)


def test_each_agent_gets_its_own_return_across_deaths_truncations_and_joins(client):
    table = client.create_table("replay", capacity=1_000, seed=0)
    make = functools.partial(Skirmish, returns=True)
    frames = frames_of(
        collect(client, 400, 1, {"tables": ["replay"]}, env=make, policy=None, seed=0)
    )
    places = zip(frames["collector/traj_ids"], frames["collector/step"], strict=True)
    position_of = {place: position for position, place in enumerate(places)}
    sample = table.sample(4_000, n_step=N_STEP, gamma=GAMMA)

    cases = set()
    for row in np.unique(sample["sample/key"], return_index=True)[1]:
        first = position_of[sample["collector/traj_ids"][row], sample["collector/step"][row]]
        steps = span_from(frames, first)
        assert sample["next/steps"][row] == len(steps)
        for name in "next/observation/blue", "next/observation/state", "next/agents/blue/alive":
            np.testing.assert_array_equal(sample[name][row], frames[name][steps[-1]])
        for group, agents in GROUPS.items():
            for agent in range(len(agents)):
                keys = "reward", "terminated", "discount"
                got = tuple(sample[f"next/agents/{group}/{key}"][row, agent, 0] for key in keys)
                # Rewards in quarters and a gamma of a half make the sums exact.
                assert got == agents_return(frames, group, agent, steps), (first, group, agent)
                alive = frames[f"next/agents/{group}/alive"][steps, agent, 0]
                acted = frames[f"agents/{group}/alive"][first, agent, 0]
                cases.add((bool(acted), bool(got[1]), bool(alive[-1])))
    # Every mix of acting at first, terminating, and being alive at the end.
    assert len(cases) == 8
