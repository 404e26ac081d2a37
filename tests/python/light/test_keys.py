"""A key belongs to one table."""

import os
import shutil
import signal
from contextlib import suppress

import numpy as np
import pytest

import forebay
from support import ROOT, all_rows, recorded_warnings


def filled(client, name, capacity=8):
    table = client.create_table(name, capacity, sampler="prioritized", alpha=1, eps=0, seed=0)
    return table, table.extend({"x": range(4)})


def assert_refused(table, keys, cause="is not one of its keys"):
    def update(wait):
        table.update_priorities(keys, np.arange(len(keys)) + 2, wait=wait)
        table.flush()

    before = all_rows(table)
    with pytest.raises(forebay.InvalidArgument, match=cause):
        table.delete(keys)
    for wait in True, False:
        with pytest.raises(forebay.InvalidArgument, match=cause):
            update(wait)
    np.testing.assert_equal(all_rows(table), before)


def test_the_keys_of_another_table_or_daemon_refuse_the_whole_call(client):
    (first, first_keys), (second, second_keys) = filled(client, "a"), filled(client, "b")
    assert_refused(second, first_keys)
    assert_refused(first, [first_keys[0], second_keys[0]], "position 1 .* another table")
    assert_refused(first, [first_keys[-1] + 1])
    with forebay.serve() as other:
        assert_refused(filled(other, "a")[0], first_keys)
    with pytest.raises(forebay.InvalidArgument, match="is not one of its keys"):
        client.create_table("empty", 8).delete(first_keys)


def test_the_keys_of_a_deleted_table_do_not_reach_its_successor_even_after_a_restart(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        _, old = filled(client, "t")
        client.delete_table("t")
        table, newer = filled(client, "t")
        assert_refused(table, old)
        client.delete_table("t")
    with forebay.serve(state_dir=tmp_path) as client:
        table, _ = filled(client, "t")
        assert_refused(table, old)
        assert_refused(table, newer)


def test_frames_that_have_left_and_minus_one_are_skipped(client):
    table, keys = filled(client, "t", capacity=3)
    assert table.update_priorities([*keys, -1], np.ones(5)) == 3
    assert table.status()["stale_priority_updates"] == 1
    assert table.delete([-1, keys[0], keys[1]]) == 1


def test_keys_that_were_cut_to_32_bits_are_refused(client):
    table, keys = filled(client, "t")
    assert_refused(table, keys.astype(np.int32), "cut to int32")
    assert_refused(table, keys.astype(np.int32).tolist(), "cut to 32 bits")
    assert_refused(table, [0, 1], "row number")


def test_keys_that_a_crash_took_are_skipped_and_other_tables_are_still_refused(tmp_path):
    with suppress(forebay.DataLoss), forebay.serve(state_dir=tmp_path) as client:
        (table, saved), (_, foreign) = filled(client, "saved"), filled(client, "other")
        client.create_table("empty", 8)
        client.checkpoint()
        lost = table.extend({"x": [4]})
        lost_first = client.table("empty").extend({"x": [4]})
        _, lost_whole = filled(client, "late")
        os.kill(client.pid, signal.SIGKILL)
    with recorded_warnings(), forebay.serve(state_dir=tmp_path) as client:
        table = client.table("saved")
        new = table.extend({"x": [5]})
        assert table.update_priorities([*saved, *lost, *new], np.ones(6)) == 5
        assert_refused(table, foreign)
        assert client.table("empty").delete(lost_first) == 0
        assert filled(client, "late")[0].delete(lost_whole) == 0


def test_keys_that_count_from_0_stay_and_new_ones_are_no_other_tables(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "state")
    for old_key in 21, 22:
        with forebay.serve(state_dir=tmp_path / "state") as client:
            replay, crashed = client.table("replay"), client.table("crashed")
            assert replay.delete([old_key]) == 1
            new = replay.extend(replay.sample(1))
            assert all_rows(crashed)["sample/key"].tolist() == [0, 1, 10**10, 10**10 + 1]
            assert_refused(crashed, new)
            assert_refused(filled(client, "new")[0], [old_key])
            assert replay.delete(new) == 1


@pytest.mark.parametrize(("sampler", "start"), [("fifo", 0), ("lifo", 298)])
def test_ordered_slices_tell_neighbouring_keys_apart(client, sampler, start):
    table = client.create_table("t", 300, sampler=sampler)
    steps = np.arange(300)
    ids = {"collector/traj_ids": steps * 0, "collector/step": steps, "next/done": steps < 0}
    table.extend({"x": steps, **ids})
    assert table.sample(1, slice_len=2)["x"].tolist() == [[start, start + 1]]
