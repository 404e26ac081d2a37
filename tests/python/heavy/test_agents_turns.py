"""In a turn-based env, a step is one player's move. Also the checks of each agent's outcome."""

import numpy as np
import pytest
from agent_toys import Team
from pettingzoo.classic.rps import rps
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils import BaseParallelWrapper
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

import forebay
from forebay._process.agents import AgentEnvs
from forebay._process.env_options import AUTO, EnvOptions


def started(env):
    adapter = AgentEnvs([env], lambda index: 0, EnvOptions.parse((), None, AUTO))
    adapter.reset([0], True)
    return adapter


@pytest.mark.parametrize("wrap", [lambda env: env, BaseParallelWrapper])
def test_only_the_player_whose_turn_it_is_has_acted(wrap):
    adapter = started(wrap(turn_based_aec_to_parallel(tictactoe.env())))
    for _ in range(2):
        # The first player completes a diagonal with the seventh move.
        for move in range(7):
            turn, is_last = [move % 2 == 0, move % 2 == 1], move == 6
            assert adapter.observations.arrays["observation/alive/player"].ravel().tolist() == turn
            adapter.actions.arrays["action/player"][0] = np.where(turn, move, 8)
            adapter.step()
            stored = {name: part.ravel().tolist() for name, part in adapter.infos.arrays.items()}
            assert stored["agents/player/alive"] == turn
            assert stored["next/agents/player/alive"] == [not is_last] * 2
            assert stored["next/agents/player/terminated"] == [is_last] * 2
            assert stored["next/agents/player/reward"] == ([1, -1] if is_last else [0, 0])
        assert not adapter.observations.arrays["observation/alive/player"].any()
        adapter.reset([0], False)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [(1, 1e300, "cannot hold 1e"), (2, 0.01, "not 0.01"), (3, np.nan, "not nan")],
)
def test_an_agents_reward_must_fit_and_its_flags_must_be_whole(place, value, message):
    adapter = started(Team(change=lambda env, *step: step[place].update(a_1=value)))
    with pytest.raises(forebay.InvalidArgument, match=f'"a_1".*{message}'):
        adapter.step()


def test_an_env_whose_state_is_no_method_has_no_global_state():
    assert "observation/state" not in started(rps.parallel_env()).observations.names
