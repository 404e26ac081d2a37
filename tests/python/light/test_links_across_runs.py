"""When a new client or run goes on with an open episode, and when it does not."""

import itertools

import numpy as np
import pytest

import forebay
from linked_steps import (
    LENGTH,
    assert_three_whole_episodes,
    episodes,
    flat_steps,
    rows,
    slices,
    vector_step,
    without,
)
from support import PATIENCE


@pytest.fixture
def table(client):
    return client.create_table("t", 10_000, seed=0)


def walk(table, squares, run, writer=None, **columns):
    for square, following in itertools.pairwise(squares):
        step = {"observation": square, "next/observation": following, "run": run}
        table.add(step | {"next/done": following == 3} | columns, writer=writer)


def assert_runs_apart(table):
    assert (np.diff(table.sample(2000, slice_len=2)["run"]) == 0).all()


EACH_DECLARATION = pytest.mark.parametrize(
    "declared", [{}, {"writer": "env"}, {"collector/traj_ids": 0}], ids=["nothing", "writer", "ids"]
)


@EACH_DECLARATION
@pytest.mark.parametrize("first", [[0, 1, 0], [0, 1, 0, 1, 0], [0, 0]])
def test_a_new_run_on_the_square_where_the_last_stopped_is_not_joined(tmp_path, declared, first):
    for run, squares in enumerate([first, [0, 2, 3]]):
        with forebay.serve(state_dir=tmp_path) as client:
            table = client.create_table("t", 100)
            walk(table, squares, run, **declared)
            if run == 1:
                assert_runs_apart(table)


def test_nor_is_a_new_runs_later_episode(client, table):
    walk(table, [0, 1, 0, 1, 0], 0)
    with forebay.connect(client.address) as other:
        walk(other.table("t"), [2, 3], 1)
        walk(other.table("t"), [0, 4, 3], 1)
    assert_runs_apart(table)


@EACH_DECLARATION
def test_a_start_is_remembered_through_a_long_episode_and_a_new_capacity(client, declared):
    table = client.create_table("t", 100)
    squares = np.array([0, *range(10, 100_000)])
    steps = {"observation": squares, "next/observation": np.roll(squares, -1)}
    constant = {"run": 0, "next/done": False} | without(declared, "writer")
    steps |= {name: np.full(len(squares), value) for name, value in constant.items()}
    table.extend(rows(steps, slice(-1)), writer=declared.get("writer"))
    table.configure(capacity=50)
    table.extend(rows(steps, slice(-1, None)), writer=declared.get("writer"))
    with forebay.connect(client.address) as other:
        walk(other.table("t"), [0, 2, 3], 1, **declared)
    assert_runs_apart(table)


def test_ids_alone_carry_no_vector_step_over_to_a_new_client(client):
    envs = np.arange(4096)
    table = client.create_table("t", 4 * len(envs))
    for run in range(2):
        with forebay.connect(client.address) as other:
            step = {"collector/traj_ids": envs, "run": 0 * envs + run, "next/done": envs < 0}
            for _ in range(2):
                other.table("t").add_step(step, writer="envs")
    assert_runs_apart(table)


def test_a_square_that_another_env_has_seen_joins_no_runs_despite_ids(client, table):
    for run, squares in enumerate(np.array([[[0, 2], [1, 3], [2, 4]], [[2, 7], [5, 8], [6, 9]]])):
        labels = {"collector/traj_ids": [0, 1], "run": [run] * 2, "next/done": [False] * 2}
        with forebay.connect(client.address) as other:
            for now, following in itertools.pairwise(squares):
                step = {"observation": now, "next/observation": following} | labels
                other.table("t").add_step(step, writer="envs")
    assert_runs_apart(table)


def test_a_first_episode_that_was_not_joined_leaves_the_later_ones_whole(client, table):
    walk(table, [5, 6, 5], 0)
    with forebay.connect(client.address) as other:
        for squares in [5, 3], [9, 8, 3], [10, 11, 3]:
            walk(other.table("t"), squares, 1)
    assert episodes(table) == [(9, 8), (10, 11)]


def test_a_gap_after_a_run_that_was_not_joined_is_no_start(client, table):
    walk(table, [0, 1, 0], 0)
    with forebay.connect(client.address) as other:
        for squares in [2, 3], [0, 4, 5], [20, 21, 3]:
            walk(other.table("t"), squares, 1)
    with pytest.raises(forebay.FailedPrecondition, match="not known where episodes begin"):
        table.sample_episodes(1, timeout=PATIENCE)


@pytest.mark.parametrize("dropped", [[], ["next/observation"]])
def test_ids_and_steps_carry_vector_steps_over_to_a_new_client(client, table, dropped):
    for times in range(5), range(5, LENGTH):
        with forebay.connect(client.address) as other:
            for t in times:
                labels = {"collector/traj_ids": np.arange(3), "collector/step": np.full(3, t)}
                step = without(vector_step(t, cells=2), *dropped) | labels
                other.table("t").add_step(step, writer="envs")
    assert_three_whole_episodes(table)


def test_ids_and_steps_link_frames_across_handles_but_ids_alone_not_across_clients(client, table):
    handles = table, client.table("t")
    for t in range(LENGTH):
        ids = {"collector/traj_ids": np.arange(3), "collector/step": np.full(3, t)}
        handles[t % 2].extend(without(vector_step(t), "next/observation") | ids)
    assert_three_whole_episodes(table)
    runs = client.create_table("runs", 10)
    for numbers in [0, 1], [100, 101]:
        with forebay.connect(client.address) as run:
            frames = without(flat_steps(numbers, last=101), "next/observation")
            run.table("runs").extend(frames | {"collector/traj_ids": [0, 0]}, writer="env")
    assert episodes(runs) == [(100, 101)]


@pytest.mark.parametrize("drop", [(), ("next/observation",)])
def test_a_script_that_is_run_again_begins_a_new_episode(tmp_path, drop):
    for first, count in (0, 3), (LENGTH - 4, 4):
        with forebay.serve(state_dir=tmp_path) as client:
            table = client.create_table("t", 100, seed=0)
            for t in range(first, first + count):
                table.add(rows(without(vector_step(t), *drop), 0), writer="env0")
            if first > 0:
                assert episodes(table) == [(8, 9, 10, 11)]
                assert [2, 8] not in slices(table)


@pytest.mark.parametrize("method", ["extend", "add_step"])
def test_episodes_go_on_after_a_restart_where_observations_show_it(tmp_path, method):
    writer = "envs" if method == "add_step" else None
    for steps in range(5), range(5, LENGTH):
        with forebay.serve(state_dir=tmp_path) as client:
            table = client.create_table("t", 100, seed=0)
            for t in steps:
                getattr(table, method)(vector_step(t), writer=writer)
            if steps.start > 0:
                assert_three_whole_episodes(table)
