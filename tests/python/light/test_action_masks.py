"""Random actions keep to an env's action mask."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from support import collect, failure_of
from toys import Counter, always_one


def one_legal_action(where, dtype=np.int8):
    """The only legal action is the count that it observes, in episodes of 3 steps."""

    class Masked(Counter):
        def __init__(self):
            super().__init__()
            if where == "observation":
                mask = spaces.Box(0, 1, (4,), dtype)
                self.observation_space = spaces.Dict(count=self.observation_space, action_mask=mask)

        def reset(self, *, seed=None, options=None):
            return self.with_mask(*super().reset(seed=seed))

        def step(self, action):
            return self.with_mask(*super().step(action))

        def with_mask(self, count, *rest):
            mask = (np.arange(4) == count).astype(dtype)
            if where == "observation":
                return {"count": count, "action_mask": mask}, *rest
            return count, *rest[:-1], {"action_mask": mask}

    return Masked


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    ("where", "dtype", "keys"),
    [("observation", np.float32, []), ("info", np.bool_, ["action_mask"]), ("info", np.int8, [])],
)
def test_warm_up_takes_the_one_legal_action(client, where, dtype, keys, mode):
    single = one_legal_action(where, dtype)
    env = single if mode is None else lambda: SyncVectorEnv([single] * 2, autoreset_mode=mode)
    batch = collect(
        client,
        24,
        options={"init_random_frames": 18},
        env=env,
        policy=lambda: lambda observations: [3, 3],
        num_envs=2,
        info_keys=keys,
    )
    assert batch["action"].tolist() == [[[0, 1, 2] * 3 + [3] * 3] * 2]


def fixed_mask(space, mask):
    class Fixed(gym.Env):
        observation_space, action_space = spaces.Discrete(1), space

        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": mask}

        def step(self, action):
            return 0, 0, False, False, {"action_mask": mask}

    return Fixed


MANY = [[1, 0], [0, 1]] * 6


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (spaces.Discrete(4, start=-1), [1, 0, 1, 1], {"action": [{-1, 1, 2}]}),
        (spaces.Discrete(2), [0, 0], {"action": [{0, 1}]}),
        (spaces.MultiDiscrete([2, 3], np.int16), [0, 1, 1, 0, 1], {"action": [{1}, {0, 2}]}),
        (spaces.MultiDiscrete([2, 3]), ([0, 1], [1, 0, 1]), {"action": [{1}, {0, 2}]}),
        (spaces.MultiDiscrete([2] * 12), tuple(MANY), {"action": [{0}, {1}] * 6}),
        (spaces.MultiBinary(3), [0, 1, 2], {"action": [{0}, {1}, {0, 1}]}),
        (spaces.MultiBinary(2), [[0, 1], [1, 1]], {"action": [{1}, {0, 1}]}),
        (
            spaces.Dict(move=spaces.Discrete(3), say=spaces.Discrete(2), aim=spaces.Box(0, 1)),
            {"move": [0, 1, 1]},
            {"action/move": [{1, 2}], "action/say": [{0, 1}]},
        ),
    ],
)
def test_every_legal_action_is_drawn_and_no_other(client, space, mask, legal):
    batch = collect(client, 100, env=fixed_mask(space, mask), seed=0)
    for name, expected in legal.items():
        assert list(map(set, batch[name].reshape(100, -1).T.tolist())) == expected


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 0], '"action_mask" has 2 values, but "action" has 3 choices'),
        ([0, -np.inf, 0], "1 for a legal action"),
    ],
)
def test_a_mask_that_was_asked_for_and_cannot_be_read_stops_only_random_actions(
    client, mask, message
):
    options = {"env": fixed_mask(spaces.Discrete(3), mask), "info_keys": ["action_mask"]}
    assert (collect(client, 4, policy=always_one, **options)["action"] == 1).all()
    assert message in failure_of(client, **options)


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    ("space", "mask", "legal", "choices"),
    [
        (spaces.Discrete(3), [0, 0, 1], 2, {0, 1, 2}),
        (spaces.MultiBinary(2), [1, 1], 1, {0, 1}),
        (spaces.MultiBinary(2), [[0, 1], [0, 1]], 1, {0, 1}),
    ],
)
def test_a_mask_binds_only_the_steps_that_have_one(client, space, mask, legal, choices, mode):
    class Sometimes(Counter):
        action_space = space

        def step(self, action):
            count, *outcome, _ = super().step(action)
            return count, *outcome, {"action_mask": mask} if count == 2 else {}

    singles = [Sometimes, lambda: Sometimes(4)]
    made = iter(singles)
    env = (lambda: SyncVectorEnv(singles, autoreset_mode=mode)) if mode else lambda: next(made)()
    batch = collect(client, 240, env=env, num_envs=2, seed=0)
    for count in range(4):
        actions = batch["action"][batch["observation"][..., 0] == count]
        assert set(actions.flat) == ({legal} if count == 2 else choices)
