"""Writes as users make them, and samples."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import forebay
from support import all_rows, assert_same, numbers_of

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


@pytest.fixture
def table(client):
    return client.create_table("t", 100)


def stored(table, name="x"):
    return all_rows(table)[name]


def test_written_and_sampled_arrays_go_without_the_cycle_collector(table):
    gc.disable()
    try:
        written = np.ones((5, 3))
        table.extend({"nested": {"x": written}})
        sampled = table.sample(2)["nested/x"]
        left = [weakref.ref(written), weakref.ref(sampled)]
        del written, sampled
        assert [array() is None for array in left] == [True, True]
    finally:
        gc.enable()


def test_every_dtype_and_odd_shapes_come_back(table):
    columns = {str(d): np.arange(6).reshape(3, 2).astype(d) for d in [*DTYPES, ml_dtypes.bfloat16]}
    columns |= {"scalar": np.arange(3), "empty": np.zeros((3, 0))}
    assert numbers_of(table.extend(columns)).tolist() == [0, 1, 2]
    assert_same(all_rows(table), {**columns, "sample/key": np.arange(3)})
    assert [array.dtype.type for array in map(table.sample(1).get, columns)] == [
        array.dtype.type for array in columns.values()
    ]
    assert {"name": "empty", "dtype": "float64", "shape": (0,)} in table.status()["columns"]


BASE = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize(
    "value",
    [
        [[1, 2, 3], [4, 5, 6.5]],
        ((1, 2, 3), (4, 5, 6)),
        [np.ones(3), np.zeros(3)],
        BASE[::2, ::-2],
        BASE[:3, :2].T,
        np.broadcast_to(np.float32(7), (2, 3)),
        BASE[:2, :3].astype(">f4"),
        BASE[:2, :3].astype(np.float64) / 3,
        BASE[:2, :3].astype(np.uint8),
        BASE[:2, :3].astype(ml_dtypes.bfloat16),
        np.float64([[np.inf, np.nan, 0]] * 2),
    ],
)
def test_values_are_converted_to_a_known_float_column(table, value):
    table.add({"x": np.zeros(3, np.float32)})
    table.extend({"x": value})
    np.testing.assert_array_equal(stored(table)[1:], np.array(value, np.float32), strict=True)


def test_scalars_and_integers_keep_their_values(table):
    key = table.add({"x": np.uint8(1), "big": 2**53 + 1, "next": {"reward": 0, "done": 0}})
    assert (
        table.add({("next", "done"): True, "next/reward": 0.5, "big": np.int8(-1), "x": 255})
        == key + 1
    )
    rows = all_rows(table)
    assert (rows["x"].dtype, rows["x"].tolist()) == (np.uint8, [1, 255])
    assert rows["big"].tolist() == [2**53 + 1, -1]
    assert rows["next/reward"].tolist() == [[0], [0.5]]
    assert rows["next/done"].tolist() == [[False], [True]]
    with pytest.raises(forebay.InvalidArgument, match="cannot hold 1e"):
        table.add({"x": 1, "big": 1, "next": {"reward": 1e60, "done": 0}})


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("u1", 256, "is uint8, which cannot hold 256"),
        ("u1", -1, "cannot hold -1"),
        ("i8", np.uint64(2**63), "cannot hold 9223372036854775808"),
        ("i8", 2**64, "only bools, integers and floats"),
        ("i8", 1.0, "values of float64 are not converted"),
        ("?", 1, "values of int64 are not converted"),
        ("f4", True, "values of bool are not converted"),
        ("f4", 1e39, "cannot hold 1e+39"),
        ("f2", 70000, "cannot hold 70000"),
        ("f4", [1.0], "is float32[] but the batch has float32[1]"),
        ("f4", [[1], [1, 2]], "is not an array"),
        ("f4", np.ma.masked, "masked values"),
        ("f4", "1", "only bools"),
        ("f4", None, "only bools"),
        ("f4", 1j, "only bools"),
    ],
)
def test_a_value_that_would_change_is_refused_by_name(table, dtype, value, message):
    table.add({"a": 0, "x": np.zeros((), dtype)})
    with pytest.raises(forebay.InvalidArgument) as raised:
        table.add({"a": 1, "x": value})
    for words in 'table "t"', 'column "x"', message, "nothing was written":
        assert words in str(raised.value)
    assert len(table) == 1


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"x": np.zeros((4, 6))}, '"y" is missing'),
        ({"x": np.zeros((4, 6)), "y": [0] * 4, "z": [0] * 4}, 'extra column "z"'),
        ({"x": np.zeros((4, 1)), "y": [0] * 4}, "float64[6] but the batch has float64[1]"),
        ({"x": np.zeros((4, 6)), "y": [0] * 3}, 'does not begin with [4], as "x" does'),
        ({"x": np.zeros((4, 6)), "y": 0}, "fewer axes than batch_dims=1"),
        ({"x/a": [0], "x": {"a": [0]}}, '"x/a" is given twice'),
        ([{"x": 0}], "expected a dict"),
        ({}, "no data"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused_whole(table, batch, message):
    table.extend({"x": np.zeros((1, 6)), "y": [0]})
    with pytest.raises(ValueError, match=message.replace("[", r"\[")):
        table.extend(batch)
    assert len(table) == 1


def test_tuples_nest_where_the_table_has_parts(table):
    table.add({"observation/0": [1.0, 2.0], "observation/1": 3})
    table.add({"observation": ([4, 5], 6)})
    assert stored(table, "observation/1").tolist() == [3, 6]


def test_batch_dims_count_frames(table):
    assert len(table.extend({"x": np.arange(12).reshape(2, 3, 2)}, batch_dims=2)) == 6
    assert stored(table).tolist() == np.arange(12).reshape(6, 2).tolist()


def test_a_handle_follows_a_table_that_was_made_anew(client, table):
    table.add({"x": 1})
    table.add({"x": 2})
    client.delete_table("t")
    client.create_table("t", 100).add({"x": np.float32(0)})
    table.add({"x": 0.5})
    assert stored(table).tolist() == [0, 0.5]


def test_a_timeout_says_why_and_the_same_client_goes_on(client):
    table = client.create_table("t", 100, min_size=10)
    table.extend({"x": range(3)})
    samples = table.samples(4, device="cpu:1", timeout=0.05)
    for call in lambda: table.sample(4, timeout=0.05), samples.next:
        with pytest.raises(TimeoutError, match="min_size"):
            call()
    table.extend({"x": range(3, 10)})
    for batch in table.sample(4, device="cpu:1"), samples.next(timeout=100):
        assert (batch.shape, batch.device) == ((4,), "cpu:1")
        np.testing.assert_array_equal(batch["x"], numbers_of(batch["sample/key"]))


def test_closing_samples_refunds_the_rate_limit(client):
    table = client.create_table("t", 100, samples_per_insert=1)
    table.add({"x": 0})
    with table.samples(10, prefetch=8) as samples:
        next(samples)
    assert list(samples) == []
    status = table.status()
    assert status["sampled"] - status["refunded"] == 10 < status["sampled"]
    table.set_rate_limit(None)
    assert table.status()["samples_per_insert"] is None


def test_large_samples_and_weights_need_no_settings(client, table):
    row = np.random.default_rng(0).integers(0, 256, 5_000_000, np.uint8)
    table.add({"x": row})
    assert (table.sample(3)["x"] == row).all()

    class Sum:
        def load_state_dict(self, weights):
            self.total = int(weights["w"].sum(dtype=np.int64))

        def __call__(self, observations):
            return {"action": [0], "total": [self.total]}

    collector = client.create_collector("c", num_workers=1, frames_per_batch=1)
    collector.publish({"w": np.tile(row, 30)})
    with collector.spawn_workers(1, "native:CartPole-v1", Sum):
        assert collector.next()["total"] == 30 * row.sum(dtype=np.int64)
