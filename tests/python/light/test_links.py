"""Which frames a table links, from the loops that people write."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import forebay
from support import PATIENCE, generate_stubs, run_script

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


def stacked(axis):
    steps = [vector_step(t) for t in range(LENGTH)]
    return {name: np.stack([step[name] for step in steps], axis) for name in steps[0]}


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


def assert_refused(table, cause):
    assert table.sample(4).shape == (4,)
    for draw in (
        lambda: table.sample(4, n_step=2, gamma=1),
        lambda: table.sample(4, slice_len=2, pad=True),
        lambda: table.sample_episodes(4),
        lambda: next(table.samples(4, slice_len=2)),
    ):
        with pytest.raises(forebay.FailedPrecondition, match=cause):
            draw()


@pytest.fixture
def table(client):
    return client.create_table("t", 10_000, seed=0)


def one_extend_a_step(client, table):
    for t in range(LENGTH):
        table.extend(vector_step(t))


def time_first(client, table):
    table.extend(stacked(0), batch_dims=2)


def time_last(client, table):
    table.extend(stacked(1), batch_dims=2)


def threads_on_one_handle(client, table):
    def run(env):
        for t in range(LENGTH):
            table.add(rows(vector_step(t), env))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))


def a_new_handle_for_each_frame(client, table):
    for t, env in itertools.product(range(LENGTH), range(3)):
        client.table("t").add(rows(vector_step(t), env))


def a_new_handle_for_each_vector_step(client, table):
    for t in range(LENGTH):
        table = client.table("t")
        table.add_step(vector_step(t))


def vector_steps_in_a_grid_world(client, table):
    for t in range(LENGTH):
        table.add_step(vector_step(t, cells=2))


def vector_steps_without_next_observations(client, table):
    for t in range(LENGTH):
        table.add_step(without(vector_step(t), "next/observation"))


def a_writer_for_each_env_and_a_new_handle(client, table):
    for t, env in itertools.product(range(LENGTH), range(3)):
        step = without(vector_step(t), "next/observation")
        client.table("t").add(rows(step, env), writer=f"env {env}")


@pytest.mark.parametrize(
    "write",
    [
        one_extend_a_step,
        time_first,
        time_last,
        threads_on_one_handle,
        a_new_handle_for_each_frame,
        a_new_handle_for_each_vector_step,
        vector_steps_in_a_grid_world,
        vector_steps_without_next_observations,
        a_writer_for_each_env_and_a_new_handle,
    ],
)
def test_each_env_keeps_its_own_returns_and_episodes(client, table, write):
    write(client, table)
    assert_three_whole_episodes(table)


@pytest.mark.parametrize("filtered", [False, True])
def test_a_real_vector_env_is_linked_through_its_autoresets(table, filtered):
    envs = gym.make_vec("CartPole-v1", 4, "sync")
    envs.action_space.seed(0)
    observation, _ = envs.reset(seed=0)
    autoreset, lengths, ended = np.zeros(4, bool), np.zeros(4, int), set()
    for t in range(150):
        following, reward, terminated, truncated, _ = envs.step(envs.action_space.sample())
        step = {
            "observation": observation,
            "clock": np.stack([np.arange(4), np.full(4, t)], axis=1),
            "next/observation": following,
            "next/reward": reward,
            "next/terminated": terminated,
            "next/truncated": truncated,
        }
        if filtered:
            table.extend(rows(step, ~autoreset))
        else:
            assert ((table.add_step(step, mask=~autoreset) == -1) == autoreset).all()
        lengths += ~autoreset
        observation, autoreset = following, terminated | truncated
        ended |= {(env, t, lengths[env]) for env in np.flatnonzero(autoreset)}
        lengths[autoreset] = 0
    assert (np.diff(table.sample(5000, slice_len=2)["clock"], axis=1) == [0, 1]).all()
    sample = table.sample_episodes(1000)
    sizes = sample["sample/mask"].sum(axis=1)
    assert {(*clock[n - 1], n) for clock, n in zip(sample["clock"], sizes, strict=True)} == ended


@pytest.mark.parametrize("writer", [None, "env"])
@pytest.mark.parametrize("pieces", [[[0, 1, 50, 51]], [[0], [1], [50], [51]]])
def test_steps_that_were_left_out_part_an_episode(table, writer, pieces):
    for piece in pieces:
        table.extend(steps_of(piece, last=51), writer=writer)
    table.extend(steps_of([70, 71], last=71), writer=writer)
    assert slices(table) == [[0, 1], [50, 51], [70, 71]]
    if writer is None:
        with pytest.raises(forebay.FailedPrecondition, match="where episodes begin"):
            table.sample_episodes(1)
    else:
        assert episodes(table) == [(70, 71)]


def test_an_env_that_joins_late_has_whole_episodes_once_the_others_have_gone_on(table):
    for piece in [0, 1], [50, 51], [2, 3]:
        table.extend(steps_of(piece) | {"next/done": np.isin(piece, [3, 51])})
    assert episodes(table) == [(0, 1, 2, 3), (50, 51)]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_clear_between_rollouts_makes_no_piece_a_whole_episode(table, axis):
    envs, length = 4, 10
    clock = np.arange(3 * length)[:, None] + np.arange(envs)
    clock += 7000 * np.arange(envs)
    for rollout in np.split(clock, 3):
        table.clear()
        at = np.moveaxis(rollout, 0, axis)
        ends = at % 7 == 6
        step = {"observation": at, "next/observation": np.where(ends, -1, at + 1)}
        table.extend(step | {"next/done": ends}, batch_dims=2)
    assert {(episode[0] % 7, len(episode)) for episode in episodes(table)} == {(0, 7)}
    table.clear()
    table.end_episodes()
    table.extend({"observation": [90, 91], "next/observation": [91, 92], "next/done": [0, 1]})
    assert episodes(table) == [(90, 91)]


def test_an_episode_that_goes_on_in_another_kind_of_write_has_no_second_start(table):
    table.extend(steps_of([0, 1]))
    table.add_step(steps_of([2], last=2))
    table.extend(steps_of([[10, 11], [20, 21]], last=21), 2, writer="envs")
    table.extend(steps_of([[12, 13]], last=13), 2, writer="envs")
    assert episodes(table) == [(20, 21)]


def test_a_new_capacity_keeps_what_is_known_of_open_episodes(client, table):
    table.add_step(steps_of([0]))
    table.configure(capacity=200)
    table.extend(steps_of([1, 2], last=2))
    table.extend(steps_of([10, 11], last=11))
    assert episodes(table) == [(10, 11)]
    cleared = client.create_table("cleared", 100)
    cleared.extend(steps_of(range(3)))
    cleared.clear()
    cleared.configure(capacity=200)
    cleared.extend(steps_of(range(6), last=5))
    assert slices(cleared, 6) == [list(range(6))]


@pytest.mark.parametrize(
    "between", [lambda table: table.end_episodes("nobody"), forebay.Table.clear]
)
def test_ending_other_episodes_or_clearing_makes_no_start(table, between):
    table.add_step(steps_of([0]))
    between(table)
    table.extend(steps_of([1, 2], last=2))
    table.extend(steps_of([10, 11], last=11))
    assert episodes(table) == [(10, 11)]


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


def test_the_advice_for_a_grid_world_gives_whole_episodes(table):
    table.extend(vector_step(0, cells=2))
    table.extend(vector_step(1, cells=2))
    table.clear()
    table.end_episodes()
    for t in range(LENGTH):
        table.add_step(vector_step(t, cells=2))
    assert_three_whole_episodes(table)


def test_a_single_envs_step_is_sent_to_add(table):
    with pytest.raises(forebay.InvalidArgument, match="for a single env, use add"):
        table.add_step(rows(vector_step(0), 0))


def test_a_gap_is_no_start_when_each_step_has_a_new_handle(client):
    client.create_table("t", 10)
    for number in 0, 1, 50, 51, 70:
        client.table("t").add_step(steps_of([number], last=number if number > 50 else None))
    assert episodes(client.table("t")) == [(70,)]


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


@pytest.mark.parametrize("linked", [0, 2])
def test_observations_that_do_not_follow_one_another_are_refused(table, linked):
    numbers = np.arange(90)
    if linked:
        table.extend(flat_steps(numbers[:linked]))
    table.extend(flat_steps(numbers[linked:], last=89) | {"observation": -numbers[linked:] - 1})
    assert_refused(table, "byte for byte")


def test_the_draws_of_a_queue_are_refused_as_runs_until_their_keys_are_dropped(client, table):
    queue = client.create_table("q", 20, sampler="fifo", max_times_sampled=1)
    queue.extend(flat_steps(range(8), last=7))
    draws = queue.sample(8)
    table.extend(draws)
    assert_refused(table, "sample/key")
    table.clear()
    table.extend(without(draws, "sample/key"))
    assert episodes(table) == [tuple(range(8))]


def test_an_ambiguity_is_seen_across_a_long_write(client):
    table = client.create_table("t", 300_000)
    table.extend(flat_steps([10**6]))
    first = np.r_[0, 10**6 + 1, 10**7 + np.arange(200_000)]
    step = flat_steps(first, last=0) | {"next/observation": np.r_[1, first[2:], -1]}
    following = flat_steps([10**6 + 1])
    table.extend({name: np.r_[column, following[name]] for name, column in step.items()})
    assert_refused(table, "observations repeat")


def test_what_follows_a_clear_in_mid_episode_is_not_whole(table):
    for t in [*range(LENGTH), *range(LENGTH)]:
        table.extend(vector_step(t))
        if t == 5 and len(table) == 18:
            table.clear()
    assert table.sample_episodes(100)["sample/mask"].sum(axis=1).tolist() == [LENGTH] * 100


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


def test_a_grid_world_with_nothing_said_is_refused_until_its_frames_have_left(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.create_table("t", 3 * LENGTH, seed=0)
        for t in range(LENGTH):
            table.extend(vector_step(t, cells=2))
        assert_refused(table, "observations repeat.*add_step")
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.table("t")
        assert_refused(table, "observations repeat")
        for t in range(LENGTH):
            table.add_step(vector_step(t, cells=2))
        assert_three_whole_episodes(table)


def test_one_env_in_a_grid_world_needs_nothing_said(table):
    for _, t in itertools.product(range(3), range(LENGTH)):
        table.add(rows(vector_step(t, cells=2), 0))
    assert episodes(table) == [(0, 1) * (LENGTH // 2)]


def renamed_flag(step):
    return without(step, "next/terminated", "next/truncated") | {"done": step["next/terminated"]}


@pytest.mark.parametrize(
    ("method", "change", "cause"),
    [
        ("extend", lambda s: without(s, "next/observation"), '"next/observation".*add_step'),
        ("extend", lambda s: s | {"observation": 1.0 * s["observation"]}, "with the dtype"),
        ("add_step", renamed_flag, '"next/terminated".*in place of "done"'),
        ("add_step", lambda s: renamed_flag(s) | {"next/truncated": [0] * 3}, 'place of "done"'),
        ("add_step", lambda s: without(s, "next/observation", "next/truncated"), "time limit"),
        ("add_step", lambda s: s | {"observation": -s["observation"]}, "byte for byte"),
    ],
)
def test_frames_that_cannot_be_linked_are_stored_but_not_sampled_as_runs(
    table, method, change, cause
):
    for t in range(LENGTH):
        getattr(table, method)(change(vector_step(t)))
    assert len(table) == 3 * LENGTH
    assert_refused(table, cause)


def test_a_vector_step_that_is_declared_to_be_time_is_refused(table):
    for t in range(LENGTH):
        table.extend(vector_step(t), writer="envs")
    assert_refused(table, "add_step")


def test_shuffled_frames_are_refused(table):
    table.extend(steps_of(np.arange(100, 0, -1)) | {"next/done": np.arange(100) % 10 == 0})
    assert_refused(table, "no frame follows another")


@pytest.mark.parametrize("writer", [None, "env"])
def test_a_time_limit_that_has_no_flag_is_seen_in_the_observations(table, writer):
    table.extend(steps_of([0, 1, 2, 10, 11, 12], last=12), writer=writer)
    assert slices(table, 3) == [[0, 1, 2], [10, 11, 12]]


def test_observations_are_compared_before_a_cast_makes_them_equal(client):
    table = client.create_table(
        "t", 9, transforms=[forebay.DTypeCast("observation", "float32", "float16")]
    )
    step = {"observation": np.float32([0, 1, 2.0001]), "next/observation": np.float32([1, 2, 3])}
    table.extend(step | {"next/done": [False] * 3}, writer="env")
    assert slices(table) == [[0, 1]]


@pytest.mark.parametrize("method", ["extend", "add_step"])
@pytest.mark.parametrize("writer", [None, "envs"])
def test_end_episodes_makes_the_next_frames_begin_episodes(client, table, method, writer):
    other = client.table("t")
    write = getattr(table, method)
    # Each reset is to where the env stood, so the observations would link them.
    other.add_step(steps_of([500]))
    write(steps_of([0]), writer=writer)
    write(steps_of([1]), writer=writer)
    assert table.end_episodes("nobody") == 0
    assert table.end_episodes() == 1
    write(steps_of([2]), writer=writer)
    write(steps_of([3], last=3), writer=writer)
    other.add_step(steps_of([501], last=501))
    assert slices(table) == [[0, 1], [2, 3], [500, 501]]
    assert episodes(table) == [(2, 3), (500, 501)]


@pytest.mark.parametrize("mask", [[True, False, True], [False] * 3, np.float32([[1], [0], [1]])])
def test_a_masked_row_is_not_stored_and_cuts_its_episode(client, mask):
    table = client.create_table("t", 100, sampler="prioritized", alpha=1, eps=0, seed=0)
    kept = np.reshape(mask, -1).astype(bool)
    still = vector_step(0) | {"next/observation": vector_step(0)["observation"]}
    table.add_step(still)
    keys = table.add_step(still, mask, np.where(kept, 2, np.nan))
    table.add_step(still)
    assert (keys >= 0).tolist() == kept.tolist()
    assert len(table) == 6 + kept.sum()
    assert table.update_priorities(keys, np.ones(3)) == kept.sum()
    sample = table.sample(500, n_step=9, gamma=1)
    longest = [sample["next/steps"][sample["observation"] == 1000 * env].max() for env in range(3)]
    assert longest == np.where(kept, 3, 1).tolist()


@pytest.mark.parametrize("mask", [[True] * 2, [0, 2, 1], [], [[True] * 3], ["a"] * 3])
def test_a_mask_that_is_not_a_flag_for_each_env_is_refused(table, mask):
    with pytest.raises(forebay.InvalidArgument, match="mask"):
        table.add_step(vector_step(0), mask)
    assert len(table) == 0


def two_collectors(client, **options):
    return [client.create_collector(name, total_frames=600, **options) for name in "ab"]


def assert_links_are_true(table):
    sample = table.sample(5000, slice_len=2)
    assert (sample["observation"][:, 1] == sample["next/observation"][:, 0]).all()
    assert (np.diff(sample["collector/step"]) == 1).all()


def test_slices_of_a_table_that_two_collectors_feed_can_be_written_to_another(client, table):
    for seed, collector in enumerate(two_collectors(client, mode="async", tables=[table])):
        collector.spawn_workers(1, "native:CartPole-v1", num_envs=2, seed=seed).wait(PATIENCE)
    copy = client.create_table("copy", 10_000, seed=0)
    copy.extend(table.sample(2000, slice_len=4))
    assert_links_are_true(copy)
    assert copy.sample(5000, n_step=9, gamma=1)["next/steps"].max() == 4


def test_two_collectors_with_the_same_ids_can_share_a_handle(client, table):
    collectors = two_collectors(client, num_workers=1, frames_per_batch=6)
    with (
        collectors[0].spawn_workers(1, "native:Pendulum-v1", seed=0),
        collectors[1].spawn_workers(1, "native:Pendulum-v1", seed=1),
    ):
        for batch in itertools.chain.from_iterable(zip(*collectors, strict=True)):
            table.extend(batch)
    assert_links_are_true(table)
    assert len(np.unique(table.sample_episodes(200)["sample/key"])) == 6


@pytest.mark.parametrize("drop", [(), ("next/observation",)])
def test_images_are_shared_between_frames_that_are_not_linked(client, drop):
    table = client.create_table("t", 600, frame_stack=4, frame_capacity=640, seed=0)
    images = np.random.default_rng(0).integers(0, 256, (3, 204, 8, 8), np.uint8)
    images[1] = images[0]
    for t in range(200):
        step = {"observation": images[:, t : t + 4], "next/observation": images[:, t + 1 : t + 5]}
        table.extend(without(step, *drop) | {"env": np.arange(3), "t": np.full(3, t)})
    assert len(table) == 600
    assert table.status()["evicted_early"] == 0
    sample = table.sample(500)
    expected = images[sample["env"][:, None], sample["t"][:, None] + np.arange(4)]
    assert (sample["observation"] == expected).all()


def test_stock_stubs_write_vector_steps_and_end_episodes(client, table, tmp_path):
    generate_stubs(tmp_path)
    code = """
        import grpc, sys, numpy as np
        from forebay.v1 import service_pb2 as pb, service_pb2_grpc
        daemon = service_pb2_grpc.ForebayStub(grpc.insecure_channel(sys.argv[1]))
        for t in range(4):
            if t == 3:
                print(daemon.EndEpisodes(pb.EndEpisodesRequest(table="t", writers=["envs"])).count)
            columns = [
                {"name": name, "dtype": "DTYPE_INT64", "shape": [2], "data": values.tobytes()}
                for name, values in [("observation", np.int64([t, 10 + t])),
                                     ("next/done", np.int64([0, 0]))]
            ]
            request = pb.ExtendRequest(table="t", batch={"shape": [2], "columns": columns},
                                       writer="envs", one_step=True, mask=[True, t != 1])
            print(list(daemon.Extend(request).skipped_rows))
    """
    output = run_script(code, client.address, cwd=tmp_path)
    assert output.splitlines() == ["[]", "[1]", "[]", "2", "[]"]
    assert slices(table) == [[0, 1], [1, 2]]
