"""Options that no other test follows all the way into a real daemon."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import forebay
from daemons import scrape
from support import PATIENCE, wait_until
from toys import Troubled


def test_workers_past_max_worker_labels_are_summed():
    with forebay.serve(max_worker_labels=1) as client:
        collector = client.create_collector("c", num_workers=3, frames_per_batch=12)
        with collector.spawn_workers(3, "native:CartPole-v1"):
            collector.next(PATIENCE)
        found = {name: n for name, n in scrape(client).items() if name.startswith("worker_frames")}
    assert found == {
        'worker_frames_total{collector="c",worker="0"}': 4,
        'worker_frames_total{collector="c",worker="other"}': 8,
    }


def test_max_tables_and_max_collectors_refuse_one_more():
    with forebay.serve(max_tables=1, max_collectors=2) as client:
        client.create_table("a", 1)
        with pytest.raises(forebay.ResourceExhausted, match="max_tables"):
            client.create_table("b", 1)
        for name in "ab":
            client.create_collector(name, "async", frames_per_batch=1)
        with pytest.raises(forebay.ResourceExhausted, match="max_collectors"):
            client.create_collector("c", "async", frames_per_batch=1)


def test_io_threads_are_started():
    def threads(**options):
        with forebay.serve(**options) as client:
            return len(os.listdir(f"/proc/{client.pid}/task"))

    # gRPC's own pools vary by a few.
    assert threads(io_threads=64) - threads(io_threads=1) > 50


def test_normalize_chooses_the_smallest_mass_that_weights_go_by(client):
    table = client.create_table("t", 2, sampler="prioritized", alpha=1, eps=0, seed=0)
    table.extend({"x": np.arange(2)}, priorities=[1e-9, 1])
    for normalize, weight in ("table", 1e-9), ("batch", 1):
        sample = table.sample(4, beta=1, normalize=normalize)
        np.testing.assert_allclose(sample["sample/weight"], weight, rtol=1e-5)


def test_max_share_bounds_what_a_worker_gives_to_an_elastic_round(client):
    collector = client.create_collector(
        "c", num_workers=2, frames_per_batch=20, quota="elastic", max_share=1.5
    )
    envs = [Troubled, lambda: Troubled(delay=0.1)]
    with collector.spawn_workers(2, envs):
        assert 10 <= collector.next(PATIENCE)["collector/mask"].sum(1).max() <= 15


def test_a_stopped_round_waits_out_its_preemption_grace_for_a_frozen_worker(client):
    collector = client.create_collector(
        "c", num_workers=2, frames_per_batch=8, preemptive_threshold=0.5, preemption_grace="10 min"
    )
    with collector.spawn_workers(2, Troubled):
        wait_until(lambda: [w["state"] for w in collector.status()["workers"]] == ["idle"] * 2)
        frozen = collector.status()["workers"][1]["pid"]
        os.kill(frozen, signal.SIGSTOP)
        wait_until(lambda: "T (stopped)" in Path(f"/proc/{frozen}/status").read_text())
        with pytest.raises(forebay.Timeout):
            collector.next(1)
        os.kill(frozen, signal.SIGCONT)
        assert collector.next(PATIENCE)["collector/mask"].sum() >= 4
