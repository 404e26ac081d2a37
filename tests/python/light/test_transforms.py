import pickle

import ml_dtypes
import numpy as np
import pytest

import forebay
from forebay import DeviceCast, DTypeCast
from support import PATIENCE, all_rows, collect, recorded_warnings

PIXELS = DTypeCast("observation", np.float32, orig_dtype=np.uint8, scale=1 / 255)


def test_a_sample_can_be_written_back_and_add_is_as_extend(client):
    table = client.create_table("t", 600, sampler="fifo", max_times_sampled=1, transforms=[PIXELS])
    raw = np.arange(256, dtype=np.uint8)
    table.extend({"observation": raw, "next": {"observation": raw[::-1]}})
    sample = table.sample(256)
    np.testing.assert_array_equal(sample["observation"], raw / np.float32(255), strict=True)
    table.extend(sample)
    table.add({"observation": 0.2, "next/observation": 51})
    again = table.sample(257)
    np.testing.assert_array_equal(again["next/observation"][:256], sample["next/observation"])
    assert again["observation"][256] == again["next/observation"][256] == np.float32(0.2)
    assert {column["dtype"] for column in table.status()["columns"]} == {"uint8"}
    with pytest.raises(forebay.InvalidArgument, match="uint8 cannot hold 51 divided by the scale"):
        table.add({"observation": 51.0, "next/observation": 51})
    assert len(table) == 0


QUEUE = {"sampler": "fifo", "max_times_sampled": 1}


@pytest.mark.parametrize("column", ["x", "next/reward"])
@pytest.mark.parametrize("stored", [np.float32, np.float64, np.uint8])
def test_a_sample_that_is_written_back_is_scaled_once(client, column, stored):
    table = client.create_table(
        "t", 9, **QUEUE, transforms=[DTypeCast(column, "float32", scale=0.5)]
    )
    table.add({column: stored(8)})
    for _ in range(3):
        sample = table.sample(1)
        assert sample[column].item() == 4
        table.extend(dict(sample))
    table.add({column: 8})
    assert table.sample(2)[column].ravel().tolist() == [4, 4]


def test_another_tables_sample_is_plain_data_and_cannot_be_mixed_with_the_tables_own(client):
    plain = client.create_table("plain", 9)
    plain.extend({"x": [8.0]})
    table = client.create_table("t", 9, **QUEUE, transforms=[DTypeCast("x", "float64", scale=0.5)])
    table.extend({"x": np.float32([2])})
    own, other = table.sample(1), plain.sample(1)
    table.extend(other)
    assert table.sample(1)["x"].tolist() == [4]
    with pytest.raises(forebay.InvalidArgument, match="write them apart"):
        table.extend({name: np.concatenate([own[name], other[name]]) for name in own})


def test_a_narrowing_cast_never_wraps(client):
    table = client.create_table("t", 9, transforms=[DTypeCast("x", "int32")])
    table.extend({"x": [2**31 - 1]})
    with pytest.raises(forebay.InvalidArgument, match=r"int32 cannot hold 4294967301.*nothing was"):
        table.extend({"x": [0, 2**32 + 5]})
    assert table.sample(3)["x"].tolist() == [2**31 - 1] * 3
    options = {"transforms": [DTypeCast("collector/policy_version", "uint8")]}
    with pytest.raises(forebay.InvalidArgument, match="uint8 cannot hold -1"):
        collect(client, 2, options=options, env="native:CartPole-v1")


def test_the_first_write_is_cast_as_later_ones_are(client):
    table = client.create_table("t", 9, transforms=[DTypeCast("reward", "float64", "float32", 2)])
    for _ in range(2):
        table.add({"next/reward": 3.0})
    assert all_rows(table)["next/reward"].tolist() == [[3], [3]]


def test_workers_frames_are_stored_narrow_and_sampled_wide(client):
    narrow = client.create_table(
        "narrow", 8, transforms=[DTypeCast("observation", "float64", ml_dtypes.bfloat16)]
    )
    options = {
        "tables": [narrow],
        "transforms": [DTypeCast(("next", "done"), float), DeviceCast("cpu:2")],
    }
    batch = collect(client, 8, options=options, env="native:CartPole-v1")
    assert (batch.device, batch["next/done"].dtype) == ("cpu:2", np.float64)
    stored = all_rows(narrow)
    assert stored["next/done"].dtype == np.bool_
    expected = batch["next/observation"][0].astype(ml_dtypes.bfloat16).astype(np.float64)
    np.testing.assert_array_equal(stored["next/observation"], expected, strict=True)


@pytest.mark.parametrize(
    ("cast", "error"),
    [
        (DTypeCast("obs", "float64"), 'a DTypeCast is for the column "obs"'),
        (DTypeCast("observation", "float32", "int8", scale=1e-9), "int8 cannot hold"),
        (DTypeCast("observation", "float16", scale=1e12), "float16 cannot hold"),
    ],
)
@pytest.mark.parametrize("on_table", [True, False])
def test_a_cast_that_does_not_suit_the_env_refuses_the_worker(client, cast, error, on_table):
    table = client.create_table("t", 8, transforms=[cast] if on_table else [])
    collector = client.create_collector(
        "c", "sync", 1, 8, tables=[table], transforms=[] if on_table else [cast]
    )
    with recorded_warnings():
        collector.spawn_workers(1, "native:CartPole-v1", max_restarts=0)
        with pytest.raises(forebay.InvalidArgument, match=error):
            collector.next(PATIENCE)
        client.close()


def test_device_casts_and_auto(client):
    table = client.create_table(
        "t", 9, "auto", transforms=[DeviceCast("cpu:1"), DeviceCast("cpu:2", "cpu:3")]
    )
    table.extend({"x": [1]})
    assert table.status()["device"] == "cpu:3"
    other = client.table("t")
    assert [other.sample(1).device, next(other.samples(1)).device] == ["cpu:2", "cpu:2"]
    assert other.sample(1, device="cpu").device == "cpu"
    plain = client.create_table("plain", 9, "auto")
    plain.extend(forebay.Batch({"x": [1]}, device="cpu:4"))
    assert (plain.status()["device"], plain.sample(1).device) == ("cpu:4", "cpu")
    with pytest.raises(forebay.FailedPrecondition, match='DeviceCast: device "cuda:99" is not'):
        client.create_table("gpu", 9, transforms=[DeviceCast("cuda:99")])


def test_transforms_are_values_and_are_checked(client):
    assert pickle.loads(pickle.dumps(PIXELS)) == DTypeCast(
        "observation", "float32", "uint8", 1 / 255
    )
    client.create_table("t", 9, transforms=[PIXELS])
    client.create_table("t", 9, transforms=(PIXELS,))
    with pytest.raises(forebay.AlreadyExists, match="it exists with transforms"):
        client.create_table("t", 9)
    for wrong in PIXELS, [abs], "cuda":
        with pytest.raises(forebay.InvalidArgument, match="a list of DeviceCast and DTypeCast"):
            client.create_table("u", 9, transforms=wrong)
    with pytest.raises(forebay.InvalidArgument, match="dtype must be a dtype or its name"):
        DTypeCast("x", None)
    with forebay.serve(tables={"t": {"capacity": 9, "transforms": [PIXELS]}}) as other:
        other.create_table("t", 9, transforms=[PIXELS])
