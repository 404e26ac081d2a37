"""Batches from several tables."""

import pickle

import numpy as np
import pytest

import forebay
from support import PATIENCE, SIMULATED, run_script


def filled(client, name, first, extra=None, **options):
    table = client.create_table(name, 100, **options)
    x = np.arange(first, first + 20)
    table.extend({"x": x, "next/reward": x, "next/done": x % 5 == 4, **(extra or {})}, writer="w")
    return table


@pytest.fixture
def online(client):
    return filled(client, "online", 0, {"only_online": np.zeros(20)}, sampler="prioritized")


@pytest.fixture
def demos(client):
    return filled(client, "demos", 100)


@pytest.mark.parametrize("shares", [(0.75, 0.25), (3, 1)])
@pytest.mark.parametrize("options", [{}, {"slice_len": 3, "n_step": 2, "gamma": 0.5}])
def test_every_batch_has_exactly_the_shares_interleaved(online, demos, shares, options):
    mix = pickle.loads(pickle.dumps(forebay.mix(dict(zip((online, demos), shares, strict=True)))))
    with mix.samples(16, **options) as samples:
        batches = [mix.sample(16, **options), next(samples), next(samples)]
    for batch in batches:
        assert "only_online" not in batch
        assert batch["sample/table"].reshape(4, 4).sum(axis=1).tolist() == [1] * 4
        for index, table in enumerate((online, demos)):
            own = batch["sample/table"] == index
            starts = table.get(batch["sample/key"][own])["x"]
            x = batch["x"][own].reshape(len(starts), -1)
            assert (x == starts[:, None] + np.arange(x.shape[1])).all()


def test_priorities_go_to_their_tables_and_other_rows_weigh_one(client, online, demos):
    mix = forebay.mix({online: 0.5, demos: 0.5})
    keys = np.concatenate([next(table.scan())["sample/key"] for table in (demos, online)])
    assert mix.update_priorities([*keys, -1], np.arange(41.0)) == 20
    assert next(online.scan())["sample/priority"].tolist() == list(range(20, 40))
    batch = mix.sample(200, beta=1)
    expected = np.where(batch["sample/table"] == 1, 1, (20 / (20 + batch["x"])) ** 0.6)
    np.testing.assert_allclose(batch["sample/weight"], expected, rtol=1e-5)
    stranger = filled(client, "stranger", 0).sample(1)["sample/key"][0]
    for key, priority in (stranger, 1), (keys[0], np.nan):
        with pytest.raises(forebay.InvalidArgument, match="nothing was updated"):
            mix.update_priorities([keys[-1], key], [1, priority])
    assert next(online.scan(newest=1))["sample/priority"].item() == 39


@pytest.mark.parametrize("order", [1, -1])
def test_it_draws_from_all_or_none(client, order):
    queue = filled(client, "queue", 0, sampler="fifo", max_times_sampled=1)
    late = filled(client, "late", 100, min_size=30)
    mix = forebay.mix(dict.fromkeys([queue, late][::order], 0.5))
    with pytest.raises(forebay.Timeout, match="min_size"):
        mix.sample(8, timeout=0)
    assert len(queue) == 20
    with mix.samples(8) as samples:
        with pytest.raises(forebay.Timeout, match="min_size"):
            samples.next(0)
        assert len(queue) == 20
        late.configure(min_size=1)
        assert sorted(samples.next(PATIENCE)["x"])[:4] == [0, 1, 2, 3]


def test_a_batch_after_a_timeout_has_seen_the_updates_since(client, demos):
    late = filled(client, "late", 0, min_size=30)
    with forebay.mix({demos: 0.5, late: 0.5}).samples(8) as samples:
        with pytest.raises(forebay.Timeout):
            samples.next(0.05)
        demos.update(next(demos.scan())["sample/key"], {"x": np.full(20, -1)})
        late.configure(min_size=1)
        assert (samples.next(PATIENCE)["x"][::2] == -1).all()


def test_only_the_columns_asked_for_must_agree(client, online):
    other = filled(client, "other", 0, {"only_online": np.zeros((20, 2))})
    mix = forebay.mix({online: 0.5, other: 0.5})
    with pytest.raises(forebay.InvalidArgument, match=r'"only_online" is float64\[\] in table "on'):
        mix.sample(2)
    assert online.status()["sampled"] == 0
    assert {*mix.sample(2, columns=["x"], future=["x"])} == {
        *("x", "future/x", "future/steps"),
        *("sample/key", "sample/table", "sample/weight"),
    }


@pytest.mark.parametrize(
    ("shares", "n", "options", "cause"),
    [
        ((0.5, 0.25), 4, {}, "add up to 1"),
        ((1.5, -0.5), 4, {}, "at least 0"),
        ((0.3, 0.7), 256, {}, r"\[76.8, 179.2\] rows"),
        ((1, 1), 4, {"columns": ["only_online"]}, 'table "demos".*no column'),
        ((1, 1), 4, {"out": None}, "takes no out"),
    ],
)
def test_a_mistake_is_named(online, demos, shares, n, options, cause):
    with pytest.raises(forebay.InvalidArgument, match=cause):
        forebay.mix(dict(zip((online, demos), shares, strict=True))).sample(n, **options)


def test_a_table_with_no_share_is_not_waited_for(client, demos):
    batch = forebay.mix({client.create_table("empty", 1): 0, demos: 1}).sample(3, timeout=0)
    assert batch["sample/table"].tolist() == [1, 1, 1]


def test_parts_are_joined_on_a_gpu():
    code = """
        with forebay.serve() as client:
            a = client.create_table("a", 9, "cuda", sampler="prioritized")
            b = client.create_table("b", 9)
            keys = [t.extend({"x": [x, x + 1], "next/done": [0, 1]}, writer="w")[0]
                    for t, x in ((a, 0), (b, 5))]
            mix = forebay.mix({a: 0.5, b: 0.5})
            options = {"slice_len": 2, "device": "cuda"}
            for batch in mix.sample(4, **options), next(mix.samples(4, **options)):
                names = "x", "sample/table", "sample/weight"
                print(batch.device, *(np.asarray(batch[name]).tolist() for name in names), end=" ")
                print(batch["sample/key"].tolist() == keys * 2)
    """
    expected = "cuda:0 [[0, 1], [5, 6], [0, 1], [5, 6]] [0, 1, 0, 1] [1.0, 1.0, 1.0, 1.0] True"
    assert run_script(SIMULATED + code).splitlines() == [expected] * 2
