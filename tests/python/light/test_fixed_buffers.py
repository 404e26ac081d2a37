"""`empty_batch` and `out=` on the host."""

import numpy as np
import pytest

import forebay
from support import PATIENCE, assert_same


def filled(client, name, **options):
    table = client.create_table(name, 100, seed=3, **options)
    steps = np.arange(60, dtype=np.float32)
    frames = {"observation": steps, "next/observation": steps + 1, "next/reward": steps}
    table.extend({**frames, "next/done": steps % 9 == 8}, writer="env")
    return table


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_step": 3, "gamma": 0.5, "beta": 1.0},
        {"slice_len": 4, "burn_in": 2, "pad": True},
        {"columns": ["observation"], "device": "cpu:1"},
    ],
)
def test_out_is_refilled_in_place_with_the_plain_samples(client, options):
    table, twin = (filled(client, name, sampler="prioritized") for name in ("table", "twin"))
    out = table.empty_batch(7, **options)
    arrays = dict(out)
    assert out["sample/key"].tolist() == [-1] * 7
    assert not out["observation"].any()
    assert table.sample(7, out=out, **options) is out
    assert_same(arrays, twin.sample(7, **options))
    with table.samples(7, out=out, timeout=PATIENCE, **options) as samples:
        for _ in range(20):
            assert next(samples) is out
            assert_same(arrays, twin.sample(7, **options))


def test_the_keys_of_out_are_read_before_the_next_sample_changes_them(client):
    table = filled(client, "table", sampler="prioritized", alpha=1, eps=0)
    table.update_priorities(table.sample(3000)["sample/key"], np.full(3000, 1e-30))
    out = table.sample(1, out=table.empty_batch(1))
    key = out["sample/key"][0]
    table.update_priorities(out["sample/key"], [1.0], wait=False)
    out["sample/key"][0] = -1
    assert table.sample(1, out=out)["sample/key"][0] == key


def test_what_cannot_take_the_sample_is_refused_and_nothing_is_drawn(client):
    table = filled(client, "table")
    out = table.empty_batch(4)
    for call, message in [
        (lambda: table.sample(5, out=out), r"shape \[5\], but out has \[4\]"),
        (lambda: table.sample(4, n_step=2, gamma=1, out=out), '"next/discount"'),
        (lambda: next(table.samples(4, columns=["observation"], out=out)), '"next/done"'),
        (lambda: table.sample(4, device="cpu:1", out=out), "cpu:1, but out is on cpu"),
        (lambda: table.sample(4, out=dict(out)), "a Batch from empty_batch, not dict"),
        (lambda: table.sample_episodes(4, out=out), "no fixed shape"),
    ]:
        with pytest.raises(forebay.InvalidArgument, match=message):
            call()
    assert table.status()["sampled"] == 0
