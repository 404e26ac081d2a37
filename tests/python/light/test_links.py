"""Which frames a table links, from the loops that people write."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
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
    steps_of,
    vector_step,
    without,
)
from support import PATIENCE, generate_stubs, run_script


def stacked(axis):
    steps = [vector_step(t) for t in range(LENGTH)]
    return {name: np.stack([step[name] for step in steps], axis) for name in steps[0]}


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
