"""Counters, as Prometheus would scrape them from a real daemon."""

import pytest

import forebay
from daemons import crash, metric, scrape
from support import PATIENCE
from toys import Counter, Scripted


def counters(client):
    """Those of tables, collectors and workers."""
    return {
        series: value
        for series, value in scrape(client).items()
        if series.split("{")[0].endswith(("_total", "_sum", "_count"))
        and series.startswith(("table", "collector", "worker"))
    }


def one_round(client, env=Counter, workers=2):
    table = client.create_table("t", 100)
    collector = client.create_collector(
        "c", num_workers=workers, frames_per_batch=6 * workers, tables=[table]
    )
    with collector.spawn_workers(workers, env, "mlp"):
        collector.next(PATIENCE)
    table.sample(5)
    return table


def test_counters_start_at_zero_after_a_crash(tmp_path):
    client = forebay.serve(state_dir=tmp_path, max_worker_labels=1)
    table = one_round(client)
    first = counters(client)
    client.checkpoint()
    table.sample(7)
    crash(client)
    with pytest.warns(forebay.CheckpointWarning):
        client = forebay.serve(state_dir=tmp_path, max_worker_labels=1)
    with client:
        assert counters(client) == dict.fromkeys(first, 0)
        assert metric(client, 'table_frames{table="t"}') == 12
        assert one_round(client).status()["inserted"] == 24
        assert counters(client) == pytest.approx(first)
        assert first['table_inserted_frames_total{table="t"}'] == 12

        client.delete_collector("c")
        client.delete_table("t")
        one_round(client)
        assert counters(client) == pytest.approx(first)


def test_returns_of_either_sign_only_add_to_their_counters(client):
    def env():
        rewards = iter([-1, -2, -4, 5, -1, 1])
        return Scripted(lambda seen, _, *rest: (seen, next(rewards), *rest))

    one_round(client, env, workers=1)
    sums = [f'collector_{sign}_returns_total{{collector="c"}}' for sign in ("positive", "negative")]
    assert [metric(client, series) for series in sums] == [5, 7]
    assert metric(client, 'collector_episodes_total{collector="c"}') == 2
