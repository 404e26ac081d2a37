"""PettingZoo envs that are refused, or that break their own declarations."""

import functools

import numpy as np
import pytest
from agent_toys import Team, box
from gymnasium import spaces
from mpe2 import simple_spread_v4

import forebay
from forebay._process.agents import AgentEnvs
from forebay._process.env_options import EnvOptions
from support import failure_of, recorded_warnings, wait_until


def error_of(env, info_keys=(), autoreset=None):
    """From the adapter alone, since a worker for each case would take a second."""

    def play():
        adapter = AgentEnvs([env], lambda index: 0, EnvOptions.parse(info_keys, autoreset, "auto"))
        adapter.reset([0], True)
        for _ in range(2):
            adapter.action_mask()
            adapter.step()

    with pytest.raises(forebay.InvalidArgument) as raised:
        play()
    return str(raised.value)


def setting(part, value, agent="a_1"):
    return lambda env, *step: step[part].update({agent: value})


def dropping(part):
    return lambda env, *step: step[part].pop("a_1")


def test_a_turn_based_env_is_refused_with_the_converters_name(client):
    failure = failure_of(client, env=simple_spread_v4.env, policy=None)
    assert "aec_to_parallel" in failure
    assert "parallel_env()" in failure


def test_a_broken_step_ends_the_worker_and_is_not_stored(client):
    def grows(env, observations, *rest):
        if env.time == 4:
            observations["a_1"] = np.zeros(3, np.float32)

    table = client.create_table("replay", capacity=100)
    collector = client.create_collector(
        "train", mode="async", tables=["replay"], frames_per_batch=1
    )
    with recorded_warnings() as warned:
        collector.spawn_workers(1, lambda: Team(change=grows), policy=None, max_restarts=0)
        # Warnings come with a call to the daemon.
        wait_until(lambda: collector.status() and "a_1" in warned())
        assert 'step 4: the observation of "a_1": column "observation/a" must have' in warned()
        [stored] = table.scan()
        assert stored["next/observation/a"][:, 0, 0].tolist() == [1, 2, 3]
        client.close()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (setting(0, np.zeros(1)), '"a_1": column "observation/a" must have the shape [2], not [1]'),
        (setting(0, ["x", "y"]), '"a_1": column "observation/a" holds'),
        (dropping(0), 'no "observation" for "a_1"'),
        (setting(1, [1, 2]), 'the "reward" of "a_1" must be one number'),
        (setting(1, None), 'the "reward" of "a_1" must be one number'),
        (dropping(1), 'no "reward" for "a_1"'),
        (setting(1, 1, "b_0"), '"b_0", which is not among its possible_agents'),
        (lambda env, *step: env.agents.append("b_0"), '"b_0", which is not among'),
        (dropping(2), 'no "terminated" for "a_1"'),
        (setting(3, "no"), 'the "truncated" of "a_1" must be one number'),
        (setting(2, True), '"a_1" was terminated or truncated, but is still in'),
        (lambda env, *step: env.agents.pop(), '"a_1" left the env\'s agents, but was neither'),
        (setting(4, {"action_mask": [1, 1, 1]}), '"action_mask" of "a_1", which random actions'),
        (setting(4, {"action_mask": [0, -np.inf]}), "it holds -inf"),
        (setting(4, {"action_mask": {"x": [0, 1], "y": [1]}}), '"action_mask" of "a_1"'),
    ],
)
def test_the_error_of_a_broken_step_names_the_agent_and_the_key(change, expected):
    assert expected in error_of(Team(change=change))


def test_a_fraction_is_refused_for_a_space_of_integers():
    whole = dict.fromkeys(["a_0", "a_1"], box(2, dtype=np.int32))
    error = error_of(Team(change=setting(0, np.array([0.5, 1])), observed=whole))
    assert '"a_1": column "observation/a" is int32' in error


class WithState(Team):
    state_space = box(1)

    def state(self):
        return np.zeros(self.time + 1)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (functools.partial(Team, []), "possible_agents must list every agent once"),
        (functools.partial(Team, ["a", "a_0"]), '"a" and "a_0" are of different groups'),
        (functools.partial(Team, ["a/b"]), '"a/b" has "/" in its name'),
        (functools.partial(Team, ["alive_0"]), '"observation/alive" has another meaning'),
        (functools.partial(WithState, ["state_0"]), '"observation/state" has another meaning'),
        (WithState, 'state(): column "observation/state" must have the shape [1], not [2]'),
        (functools.partial(Team, actions={"a_1": spaces.Text(3)}), 'the space of "action/a" is'),
    ],
)
def test_an_env_that_columns_cannot_hold_is_refused(make, expected):
    assert expected in error_of(make())


def test_options_that_the_env_cannot_meet_are_refused():
    assert "leave autoreset and final_observation out" in error_of(Team(), autoreset="same_step")
    error = error_of(Team(info={"a_0": {"cost": 1}}), ["cost"])
    assert error.startswith('the agent "a_1": ')
    assert 'no "cost"' in error


def test_a_group_that_joins_late_needs_fill_values_for_its_info():
    class Late(Team):
        def reset(self, seed=None, options=None):
            self.time, self.agents = 0, ["a_0"]
            return self.look()

    error = error_of(Late(["a_0", "b_0"], info={"a_0": {"cost": 1}}), ["cost"])
    assert 'no agent of the group "b" has appeared yet' in error
