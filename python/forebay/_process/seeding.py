"""Seeds the global generators of `random`, NumPy and torch."""

import os
import random
from typing import Any

import numpy as np

from forebay._process.imports import when_imported


def seed_libraries(seed: int) -> None:
    """Each process that is forked later, such as an AsyncVectorEnv's, gets seeds of its own."""
    sequence = for_child = np.random.SeedSequence(seed)
    _seed_from(sequence)

    def before_fork() -> None:
        nonlocal for_child
        [for_child] = sequence.spawn(1)

    def in_child() -> None:
        nonlocal sequence
        sequence = for_child
        _seed_from(sequence)

    os.register_at_fork(before=before_fork, after_in_child=in_child)


def seed_spaces(env: Any, seed: int) -> None:
    """For wrappers that sample them. The env's own generator has the stream of `seed` itself."""
    for offset, space in enumerate((env.action_space, env.observation_space), start=1):
        if hasattr(space, "seed"):
            space.seed(seed + (offset << 31))


def _seed_from(sequence: np.random.SeedSequence) -> None:
    # All three are Mersenne Twisters, which one seed could set to the same stream.
    for_random, for_numpy, for_torch = map(int, sequence.generate_state(3))
    random.seed(for_random)
    np.random.seed(for_numpy)
    when_imported("torch", lambda torch: torch.manual_seed(for_torch))
