"""Collectors that are made again, or that share a table."""

import numpy as np

import forebay
from support import PATIENCE, all_rows

CARTPOLE = "native:CartPole-v1"


def fill(client, name, tables):
    collector = client.create_collector(name, "async", tables=tables, total_frames=100)
    collector.spawn_workers(1, CARTPOLE, seed=0).wait(PATIENCE)
    return collector


def assert_nothing_repeats(table, frames):
    rows = all_rows(table)
    assert len(np.unique(rows["observation"], axis=0)) == frames
    assert len(set(zip(rows["collector/traj_ids"], rows["collector/step"], strict=True))) == frames


def test_later_collectors_of_a_table_get_new_seeds_and_ids_also_after_a_restart(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.create_table("t", 1000)
        for _ in range(2):
            fill(client, "c", [table])
            client.delete_collector("c")
    with forebay.serve(state_dir=tmp_path) as client:
        fill(client, "c", ["t"])
        fill(client, "beside", ["t"])
        assert_nothing_repeats(client.table("t"), 400)


def test_collectors_that_run_side_by_side_share_no_seed_or_id(client):
    table = client.create_table("t", 1000)
    collectors = [client.create_collector(name, "sync", 1, 50, tables=[table]) for name in "ab"]
    for collector in collectors:
        collector.spawn_workers(1, CARTPOLE, seed=0)
    for collector in collectors * 3:
        collector.next(PATIENCE)
    assert_nothing_repeats(table, 300)


def test_a_seed_gives_the_same_frames_in_a_new_table(client):
    runs = []
    for _ in range(2):
        table = client.create_table("t", 1000)
        fill(client, "c", [table])
        runs.append({name: all_rows(table)[name] for name in ("observation", "collector/traj_ids")})
        client.delete_collector("c")
        client.delete_table("t")
    np.testing.assert_equal(*runs)


def test_an_old_handle_misses_no_episode_of_a_collector_that_was_made_again(client):
    table = client.create_table("t", 1000)
    old = fill(client, "c", [table])
    assert old.episodes()
    client.delete_collector("c")
    new = client.create_collector("c", "async", tables=[table], total_frames=500)
    new.spawn_workers(1, CARTPOLE, seed=0).wait(PATIENCE)
    assert old.episodes() == new.episodes()
