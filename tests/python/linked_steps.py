"""Steps to write, and ways to read their links back."""

import numpy as np

from support import PATIENCE

PAY = np.array([1.0, 10.0, 100.0])
LENGTH = 12


def vector_step(t, cells=10**6):
    """Step t of three envs, whose episodes have LENGTH steps."""
    observation = (1000 * np.arange(3) + t) % cells
    return {
        "observation": observation,
        "next/observation": (observation + 1) % cells,
        "next/reward": PAY,
        "next/terminated": np.full(3, t == LENGTH - 1),
        "next/truncated": np.zeros(3, bool),
    }


def rows(step, index):
    return {name: column[index] for name, column in step.items()}


def without(step, *names):
    return {name: column for name, column in step.items() if name not in names}


def steps_of(numbers, last=None):
    numbers = np.array(numbers)
    following = {"observation": numbers + 1, "reward": numbers, "terminated": numbers == last}
    return {"observation": numbers, "next": following}


def flat_steps(numbers, last=None):
    step = steps_of(numbers, last)
    return {f"next/{name}": column for name, column in step.pop("next").items()} | step


def slices(table, length=2):
    return np.unique(table.sample(500, slice_len=length)["observation"], axis=0).tolist()


def episodes(table):
    sample = table.sample_episodes(100, timeout=PATIENCE)
    pairs = zip(sample["observation"], sample["sample/mask"], strict=True)
    return sorted({tuple(observations[mask].tolist()) for observations, mask in pairs})


def assert_three_whole_episodes(table):
    sample = table.sample(500, n_step=3, gamma=1)
    assert set(sample["next/reward"][sample["next/steps"] == 3, 0]) == {3, 30, 300}
    assert table.sample_episodes(100)["sample/mask"].sum(axis=1).tolist() == [LENGTH] * 100
    assert len(np.unique(table.sample_episodes(100)["sample/key"])) == 3
