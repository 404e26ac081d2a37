"""Rewards of several numbers, and each agent's own returns."""

import functools

import numpy as np
import pytest
from gymnasium import spaces

import forebay
from daemons import metric
from support import PATIENCE, SIMULATED, run_script
from toys import Counter

TEAM = "next/agents/team/"


def with_vectors(table):
    steps = np.arange(5)
    rewards = np.stack([np.ones(5), steps], axis=1)
    after = {"observation": steps + 1, "reward": rewards, "done": steps == 4}
    return table.extend({"observation": steps, "next": after})


def returns_of(table, column="next/reward", **options):
    batch = table.sample(200, n_step=3, gamma=0.5, **options)
    _, rows = np.unique(batch["observation"], return_index=True)
    return batch[column][rows].squeeze().tolist()


def test_each_element_is_summed_through_updates_resizing_and_a_restart(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.create_table("t", 10, seed=0)
        keys = with_vectors(table)
        assert returns_of(table) == [[1.75, 1], [1.75, 2.75], [1.75, 4.5], [1.5, 5], [1, 4]]
        table.update(keys[4:], {"next/reward": [[-1, 0]]})
        table.configure(capacity=3)
        expected = [[1.25, 3.5], [0.5, 3], [-1, 0]]
        assert returns_of(table) == expected
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.table("t")
        assert returns_of(table) == expected
        padded = table.sample(50, slice_len=3, pad=True, n_step=2, gamma=0.5)
        assert not padded["next/reward"][~padded["sample/mask"]].any()
        assert padded["next/discount"].shape == (50, 3, 1)


def test_a_reward_keeps_the_shape_of_the_first_write(client):
    table = client.create_table("t", 10)
    with pytest.raises(forebay.InvalidArgument, match="or one vector"):
        table.add({"next/reward": np.ones((2, 2))})
    table.add({"next/reward": [1, 2]})
    with pytest.raises(forebay.InvalidArgument, match=r"float32\[2\]"):
        table.add({"next/reward": 1})


def team_steps():
    """Agent 0 lives on. 1 dies in step 1 and is back in step 3. 2 is truncated in step 3."""
    steps = np.arange(6)
    terminated, truncated, alive = np.zeros((3, 6, 3, 1), bool)
    terminated[1, 1] = truncated[3, 2] = True
    truncated[5, :2] = True
    alive[:5, 0] = alive[0, 1] = alive[2:5, 1] = alive[:3, 2] = True
    acted = np.concatenate([np.ones((1, 3, 1), bool), alive[:-1]])
    parts = {"terminated": terminated, "truncated": truncated, "alive": alive}
    parts["reward"] = np.float32(acted * 8)
    after = {"observation": steps + 1, "reward": np.ones(6), "truncated": steps == 5}
    return {"observation": steps, "next": after | {"agents": {"team": parts}}}


def test_each_agent_has_its_own_return_and_discount(client):
    table = client.create_table("t", 10, seed=0)
    table.extend(team_steps())
    # No return passes step 3, whose next observation the truncated agent bootstraps from.
    assert returns_of(table, "next/observation") == [3, 4, 4, 4, 6, 6]
    rewards, discounts = (returns_of(table, TEAM + part) for part in ("reward", "discount"))
    assert rewards == [[14, 12, 14], [14, 8, 14], [12, 4, 12], [8, 8, 8], [12, 12, 0], [8, 8, 0]]
    assert discounts == [
        [0.125, 0, 0.125],
        [0.125, 0, 0.125],
        [0.25, 0.25, 0.25],
        [0.5, 0.5, 0.5],
        [0.25, 0.25, 0],
        [0.5, 0.5, 0],
    ]
    assert np.argwhere(returns_of(table, TEAM + "terminated")).tolist() == [[0, 1], [1, 1]]
    assert TEAM + "discount" not in table.sample(1, n_step=3, gamma=1, columns=["observation"])


def test_agents_whose_returns_cannot_be_summed_are_refused(client):
    frames = team_steps()
    del frames["next"]["agents"]["team"]["alive"]
    table = client.create_table("t", 10, seed=0)
    table.extend(frames)
    with pytest.raises(forebay.InvalidArgument, match=f'needs "{TEAM}reward".*"alive"'):
        returns_of(table)
    assert returns_of(table, columns=["observation", "next/reward"])[0] == 1.75


def test_a_gpu_table_sums_what_was_written_from_its_gpu():
    code = """
        import numpy as np
        steps = np.arange(3)
        flags = np.zeros((3, 2, 1), bool)
        team = {"reward": np.float32(flags + 1), "terminated": flags, "truncated": flags}
        after = {"reward": np.float32([[1, 2]] * 3), "done": steps == 2}
        after["agents"] = {"team": team | {"alive": ~flags}}
        with forebay.serve() as client:
            table = client.create_table("t", 9, "cuda", "fifo")
            table.extend(forebay.Batch({"x": steps, "next": after}, device="cuda"), writer="w")
            batch = table.sample(1, n_step=2, gamma=0.5).to("cpu")
            print(batch["next/reward"].tolist(), batch["next/agents/team/reward"].tolist())
            print(client.status()["sharing"]["cuda_ipc_writes"])
    """
    assert run_script(SIMULATED + code).split("\n")[:2] == ["[[1.5, 3.0]] [[[1.5], [1.5]]]", "1"]


class TwoAims(Counter):
    reward_space = spaces.Box(-np.inf, np.inf, (2,))

    def step(self, action):
        count, _, *rest = super().step(action)
        return count, np.array([1, -10 * count[0]]), *rest


def test_episodes_report_each_element_through_metrics_and_a_restart(tmp_path):
    def played(collector):
        return [(it["return"], it["returns"], it["length"]) for it in collector.episodes()]

    with forebay.serve(state_dir=tmp_path) as client:
        collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
        with collector.spawn_workers(1, TwoAims):
            assert collector.next(PATIENCE)["next/reward"].shape == (1, 4, 2)
            (evaluated,) = collector.evaluate(1, PATIENCE)
        assert (evaluated["return"], evaluated["returns"]) == (-57, [3, -60])
        assert played(collector) == [(-57, [3, -60], 3)]
        series = 'collector_recent_episode_element_return{collector="c",element="1"}'
        assert metric(client, series) == -60
    with forebay.serve(state_dir=tmp_path) as client:
        collector = client.collector("c")
        assert played(collector) == [(-57, [3, -60], 3)]
        assert collector.status()["mean_returns"] == [3, -60]


def test_a_dropped_step_counts_in_each_elements_return(client):
    table = client.create_table("t", 100)
    collector = client.create_collector("c", "async", tables=[table], total_frames=12)
    env = functools.partial(TwoAims, terminates=False, truncates=True)
    collector.spawn_workers(1, env, num_envs=2, final_observation=None).wait(PATIENCE)
    episodes = [(it["returns"], it["length"]) for it in collector.episodes()]
    assert episodes == [([3, -60], 3)] * 6
