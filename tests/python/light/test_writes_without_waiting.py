import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forebay
from forebay.errors import InvalidArgument


def numbered(first, count):
    return {"id": np.arange(first, first + count)}


def queue_of(client, capacity):
    return client.create_table("q", capacity, sampler="fifo", remover=None, max_times_sampled=1)


def test_each_kind_of_write_is_copied_kept_in_order_and_seen_by_the_next_call(client):
    table = queue_of(client, 1000)
    reused = np.zeros(2, np.int64)
    for first in range(0, 1000, 5):
        assert table.add({"id": first}, wait=False) is None
        reused[:] = first + 1, first + 2
        assert table.extend({"id": reused}, wait=False) is None
        reused += 2
        assert table.add_step({"id": reused}, wait=False) is None
    assert table.sample(1000, timeout=0)["id"].tolist() == list(range(1000))


def test_steps_are_linked_and_masked_as_those_that_wait_are(client):
    samples = []
    for wait in True, False:
        table = client.create_table(f"waits{wait}", 100, seed=0)
        for step in range(20):
            ends = np.array([[step % 7 == 6], [False]])
            columns = {"id": [step, 100 + step], "next/reward": np.ones((2, 1)), "next/done": ends}
            table.add_step(columns, mask=[True, step != 9], wait=wait)
        samples.append(table.sample(64, slice_len=4)["id"])
    assert (np.diff(samples[0]) == 1).all()
    assert np.array_equal(*samples)


def test_flush_waits_for_a_write_that_a_full_queue_holds_back(client):
    table = queue_of(client, 4)
    table.extend(numbered(0, 4))
    table.extend(numbered(4, 4), wait=False)
    with pytest.raises(TimeoutError, match="holding back"):
        table.flush(timeout=0.01)
    assert table.sample(4)["id"].tolist() == [0, 1, 2, 3]
    table.flush()
    assert table.sample(4, timeout=0)["id"].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("call", [forebay.Table.flush, len, lambda table: table.add({"id": 9})])
def test_the_next_call_raises_a_failure_once(client, call):
    table = client.create_table("t", 10)
    table.add({"id": 0})
    table.add({"id": 1, "other": 1}, wait=False)
    with pytest.raises(InvalidArgument, match=r"sent without waiting.*other"):
        call(table)
    assert len(table) == 1


def test_the_thread_that_lost_a_write_hears_of_it_whoever_asks_first(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client, ThreadPoolExecutor(1) as trainer:
        table = client.create_table("t", 10)
        table.add({"id": 0})
        table.add({"id": 1, "other": 1}, wait=False)
        client.checkpoint()
        assert "sent without waiting" in str(trainer.submit(len, table).exception())
        assert trainer.submit(len, table).result() == 1
        with pytest.raises(InvalidArgument, match="sent without waiting"):
            table.flush()


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("writer", [None, "w"])
@pytest.mark.parametrize("fault", [{"other": [0]}, {"id": [0.5]}])
def test_no_episode_is_linked_or_whole_across_a_write_that_was_lost(client, wait, writer, fault):
    table = client.create_table("t", 100, seed=0)

    def write(step, **changes):
        columns = {"id": [step], "next/done": [step in (7, 9)], **changes}
        table.add_step(columns, writer=writer, wait=wait)

    def write_wrongly(step):
        write(step, **fault)
        table.flush()

    for step in range(5):
        write(step)
    with pytest.raises(InvalidArgument):
        write_wrongly(5)
    for step in range(6, 10):
        write(step)
    assert set(table.sample(200, slice_len=2)["id"][:, 0]) == {0, 1, 2, 3, 6, 8}
    assert set(table.sample_episodes(50)["id"][:, 0]) == {8}


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("writer", [None, "w"])
@pytest.mark.parametrize("fault", [{"other": 0}, {"id": 0.5}])
@pytest.mark.parametrize("lost", [0, 2])
def test_a_lost_write_cuts_the_episodes_that_the_next_write_leaves_out(
    client, wait, writer, fault, lost
):
    table = client.create_table("t", 100, seed=0)

    def write(episode, step, **changes):
        columns = {"id": 10 * episode + step, "collector/traj_ids": episode, "next/done": step == 4}
        table.add(columns | changes, writer=writer, wait=wait)

    def write_wrongly(episode, step):
        write(episode, step, **fault)
        table.flush()

    for step in range(5):
        for episode in range(3):
            if (episode, step) != (1, lost):
                write(episode, step)
                continue
            with pytest.raises(InvalidArgument):
                write_wrongly(episode, step)
    for step in range(5):
        write(3, step)
    assert (np.diff(table.sample(500, slice_len=2)["id"]) == 1).all()
    assert set(table.sample_episodes(50)["id"][:, 0]) == {30}


def test_a_gap_that_padding_follows_goes_to_the_very_next_write(client):
    table = client.create_table("t", 10_000, seed=0)

    def write(step, real=True):
        done = step % 100 == 99
        columns = {"id": [[step]], "next/done": [[done]], "collector/mask": [[real]]}
        table.extend(columns, 2, writer="w", wait=False)

    for step in range(100):
        write(step)
    with pytest.raises(InvalidArgument):
        write(100.5)
    write(100, real=False)
    for step in range(101, 500):
        write(step)
    assert set(table.sample_episodes(200)["id"][:, 0]) == {0, 200, 300, 400}


@pytest.mark.parametrize("wait", [True, False])
def test_a_gap_counts_in_a_table_that_is_made_anew(client, wait):
    table = client.create_table("t", 100)
    table.add_step({"id": [0], "next/done": [False]})
    client.delete_table("t")
    with pytest.raises(forebay.NotFound):
        table.add_step({"id": [1], "next/done": [False]}, wait=wait)
    client.create_table("t", 100)
    for step in range(2, 6):
        table.add_step({"id": [step], "next/done": [step % 2 == 1]})
    assert set(table.sample_episodes(50)["id"][:, 0]) == {4}


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("writer", [None, "w"])
@pytest.mark.parametrize("lost", [2, 3])
def test_a_gap_outlasts_its_handle_and_a_write_of_padding(client, wait, writer, lost):
    client.create_table("t", 100, seed=0)

    def write(step, mask=None):
        seen = np.zeros((1, 1)) if writer else np.full((1, 1), step)
        columns = {"id": [step], "next/done": [step in (2, 5, 7)]}
        columns |= {"observation": seen, "next/observation": seen if writer else seen + 1}
        client.table("t").add_step(columns, mask=mask, writer=writer, wait=wait)

    for step in range(8):
        if step != lost:
            write(step)
            continue
        with pytest.raises(InvalidArgument):
            write(step + 0.5)
        write(step, mask=[False])
    table = client.table("t")
    assert (np.diff(table.sample(200, slice_len=2)["id"]) == 1).all()
    assert set(table.sample_episodes(50)["id"][:, 0]) == ({6} if lost == 2 else {0, 6})


def test_a_step_that_timed_out_and_is_sent_again_leaves_no_gap(client):
    table = client.create_table("t", 100, samples_per_insert=1, tolerance=1)
    step = 0
    while step < 10:
        try:
            table.add_step({"id": [step], "next/done": [step == 9]}, timeout=0)
            step += 1
        except TimeoutError:
            table.sample(1)
    table.set_rate_limit(None)
    assert table.sample_episodes(1, timeout=0)["id"].tolist() == [list(range(10))]


def test_writes_that_fit_max_message_size_alone_fit_when_they_gather():
    with forebay.serve(max_message_size=4096) as client:
        table = queue_of(client, 100)
        table.extend(numbered(0, 100))
        for first in range(100, 2000, 100):
            table.extend(numbered(first, 100), wait=False)
        for first in range(0, 2000, 100):
            assert table.sample(100, timeout=60)["id"][0] == first


def test_no_write_reaches_a_new_table_of_the_same_name(client):
    old = client.create_table("t", 10_000)
    for number in range(2000):
        old.add({"id": number}, wait=False)
    client.delete_table("t")
    new = client.create_table("t", 10_000)
    old.flush()
    assert len(new) == 0


def test_nor_does_one_that_the_old_table_was_holding_back(client):
    old = client.create_table("t", 1, sampler="fifo", remover="none", max_times_sampled=1)
    for number in range(200):
        old.add({"id": number}, wait=False)
    client.delete_table("t")
    new = client.create_table("t", 10_000)
    with pytest.raises(forebay.NotFound, match="sent without waiting"):
        old.flush()
    assert len(new) == 0


def test_closing_waits_for_the_writes_that_came_after_another_thread_reported_a_failure(client):
    watching = client.create_table("t", 10_000)
    watching.add({"id": 0})
    other = forebay.connect(client.address)
    table = other.table("t")
    table.add({"id": 1, "other": 1}, wait=False)
    with ThreadPoolExecutor(1) as writer:
        assert writer.submit(table.flush).exception() is not None
        writer.submit(lambda: [table.add({"id": i}, wait=False) for i in range(3000)]).result()
    with pytest.raises(InvalidArgument, match="sent without waiting"):
        other.close()
    assert len(watching) == 3001


def test_closing_the_client_raises_a_failure_that_nobody_has_seen(client):
    other = forebay.connect(client.address)
    client.create_table("t", 10).add({"id": 0})
    table = other.table("t")
    table.add({"id": 1, "other": 1}, wait=False)
    with pytest.raises(InvalidArgument, match="sent without waiting"):
        other.close()


def test_a_program_that_just_ends_loses_no_write(client):
    table = client.create_table("t", 10_000)
    program = """
import sys, forebay
table = forebay.connect(sys.argv[1]).table("t")
for number in range(3000):
    table.add({"id": number}, wait=False)
"""
    subprocess.run([sys.executable, "-c", program, client.address], check=True)
    assert len(table) == 3000


def test_the_last_checkpoint_has_the_writes(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.create_table("t", 10_000)
        for number in range(500):
            table.add({"id": number}, wait=False)
    with forebay.serve(state_dir=tmp_path) as client:
        assert len(client.table("t")) == 500


def test_nothing_is_taken_for_a_private_daemon_that_was_closed():
    with forebay.serve() as client:
        table = client.create_table("t", 9)
        key = table.add({"x": 1})
    with pytest.raises(forebay.Unavailable):
        table.add({"x": 2}, wait=False)
    with pytest.raises(forebay.Unavailable):
        table.update_priorities([key], [1.0], wait=False)
