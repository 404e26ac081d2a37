import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import forebay
from forebay._arrays import dtype_named
from forebay.datasets import _frames, _to_parquet, from_parquet, to_parquet

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
# Two episodes in a grid world. The second begins where the first is left unfinished.
CLEAN = {
    "collector/traj_ids": [0, 0, 1, 1],
    "observation": [[0.0, 1.0], [1.0, 1.0], [0.0, 1.0], [1.0, 1.0]],
    "next/observation": [[1.0, 1.0], [0.0, 1.0], [1.0, 1.0], [0.0, 1.0]],
    "next/reward": [1.0, 2.0, 4.0, 8.0],
    "next/done": [False, False, False, True],
    "value": [0.5, np.nan, 1.5, 2.5],
}


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch, tmp_path):
    """So that episodes and errors lie across batches."""
    monkeypatch.setattr(_frames, "_BATCH_BYTES", 200)
    monkeypatch.chdir(tmp_path)


def state_of(table):
    """Its frames to the byte, with row numbers in place of keys."""
    batches = list(table.scan())
    frames = {name: np.concatenate([it[name] for it in batches]) for name in batches[0]}
    rows = {key: row for row, key in enumerate(frames.pop("sample/key").tolist())}
    previous = [rows.get(key, -1) for key in frames.pop("sample/previous_key").tolist()]
    return {name: (it.dtype, it.shape, it.tobytes()) for name, it in frames.items()}, previous


def saved(columns, path="file.parquet", **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def returns_of(table):
    return set(table.sample(200, n_step=9, gamma=1.0)["next/reward"].flat)


def test_every_dtype_and_shape_comes_back_to_the_byte(client):
    random = np.random.default_rng(0)
    columns = {"empty": np.zeros((6, 2, 0), np.float32)}
    for name in ["bool", *INTEGERS, *FLOATS]:
        dtype = dtype_named(name)
        for shape in (), (1,), (4, 5, 3):
            size = 6 * int(np.prod(shape))
            values = random.integers(2 if name == "bool" else 256, size=size * dtype.itemsize)
            values = values.astype(np.uint8).view(dtype)
            if name in FLOATS:
                values[:4] = [np.nan, np.inf, -np.inf, -0.0]
            columns[f"{name}/{len(shape)}"] = values.reshape(6, *shape)
    table, again = client.create_table("t", 6), client.create_table("again", 6)
    table.extend(columns)
    assert to_parquet(table, "file.parquet") == from_parquet(again, "file.parquet") == 6
    assert state_of(again) == state_of(table)

    frame = pd.read_parquet("file.parquet")
    assert frame["uint64/0"].tolist() == columns["uint64/0"].tolist()
    assert frame["bfloat16/0"][5] == columns["bfloat16/0"][5]
    assert frame["uint8/3"][2][3][4].tolist() == columns["uint8/3"][2, 3, 4].tolist()


def grid_world(client):
    """Three envs on two squares, with evicted starts, a gap and a reset by hand."""
    random = np.random.default_rng(0)
    table = client.create_table("t", 50, sampler="prioritized", seed=0)
    squares = np.zeros(3, np.int64)
    for step in range(20):
        later, done = random.integers(2, size=3), random.random(3) < 0.2
        following = {"observation": later, "reward": random.random(3), "done": done}
        keys = table.add_step({"observation": squares, "next": following})
        table.update_priorities(keys, random.random(3))
        squares = later
        if step == 8:
            table.delete(keys[:1])
        if step == 13:
            table.end_episodes()
    return table


@pytest.mark.parametrize("through_pandas", [False, True])
def test_links_and_priorities_come_back(client, through_pandas):
    table = grid_world(client)
    to_parquet(table, "file.parquet")
    if through_pandas:
        pd.read_parquet("file.parquet").to_parquet("file.parquet")
    again = client.create_table("again", 100, sampler="prioritized", seed=0)
    from_parquet(again, "file.parquet")
    frames, previous = state_of(table)
    assert "sample/priority" in frames
    assert sum(row >= 0 for row in previous) > 25
    assert state_of(again) == (frames, previous)
    assert len(list(again.episodes())) == len(list(table.episodes())) > 2

    from_parquet(again, "file.parquet")
    assert state_of(again)[1] == previous + [row + 50 * (row >= 0) for row in previous]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: rows.sample(frac=1, random_state=0), 'sort them by "sample/key"'),
        (lambda rows: rows.astype({"sample/previous_key": float}), "as int64"),
        (lambda rows: rows.drop(columns="sample/key"), 'its links need "sample/key"'),
    ],
)
def test_links_that_an_edit_has_broken_are_refused(client, edit, cause):
    to_parquet(grid_world(client), "file.parquet")
    edit(pd.read_parquet("file.parquet")).to_parquet("file.parquet")
    with pytest.raises(forebay.InvalidArgument, match=cause):
        from_parquet(client.create_table("again", 50), "file.parquet")


@pytest.mark.parametrize("orig_dtype", [None, np.uint8])
@pytest.mark.parametrize("same_table", [False, True])
def test_casts_are_not_applied_twice(client, orig_dtype, same_table):
    cast = [forebay.DTypeCast("x", np.float32, orig_dtype, 1 / 255), forebay.DeviceCast("cpu:1")]
    table = client.create_table("t", 256, transforms=cast)
    table.extend({"x": np.arange(256, dtype=np.uint8)})
    before = state_of(table)
    to_parquet(table, "file.parquet")
    table.clear()
    again = table if same_table else client.create_table("again", 256, transforms=cast)
    from_parquet(again, "file.parquet")
    assert state_of(again) == before
    assert pd.read_parquet("file.parquet")["x"].tolist() == list(range(256))


@pytest.mark.parametrize(
    ("dtype", "orig_dtype", "scale"), [("float16", "float32", 3), ("float32", "int16", 0.01)]
)
def test_scaled_values_are_saved_as_they_were_written(client, dtype, orig_dtype, scale):
    casts = [forebay.DTypeCast("x", dtype, orig_dtype, scale)]
    table, again = (client.create_table(name, 2, transforms=casts) for name in "ab")
    table.extend({"x": [0.2, -310.07]})
    to_parquet(table, "file.parquet")
    from_parquet(again, "file.parquet")
    assert (next(again.scan(cast=False))["x"] == next(table.scan(cast=False))["x"]).all()
    plain = client.create_table("plain", 2)
    from_parquet(plain, "file.parquet")
    assert next(plain.scan())["x"] == pytest.approx([0.2, -310.07], 1e-6)


@pytest.mark.parametrize(("orig_dtype", "scale"), [("int16", 1), ("uint8", 0.5)])
def test_integers_that_stand_for_floats_are_never_taken_for_pixels(client, orig_dtype, scale):
    table, other = (
        client.create_table(name, 2, transforms=[forebay.DTypeCast("x", "float32", orig_dtype, it)])
        for name, it in (("a", scale), ("b", 0.25))
    )
    table.extend({"x": [3.0, 4.0]})
    to_parquet(table, "file.parquet")
    with pytest.raises(forebay.InvalidArgument, match="other scales"):
        other.extend(next(table.scan(cast=False)))
    if orig_dtype == "uint8":
        with pytest.raises(forebay.InvalidArgument, match="other scales"):
            from_parquet(other, "file.parquet")
    else:
        from_parquet(other, "file.parquet")
        assert next(other.scan())["x"].tolist() == [3, 4]


def test_an_import_gives_an_empty_table_its_own_orig_dtype(client):
    table, narrow = (
        client.create_table(name, 4, transforms=[forebay.DTypeCast("x", "float32", orig_dtype)])
        for name, orig_dtype in (("a", None), ("b", "float16"))
    )
    table.extend({"x": np.float32([1, 2])})
    to_parquet(table, "file.parquet")
    from_parquet(narrow, "file.parquet")
    assert next(narrow.scan(cast=False))["x"].dtype == np.float16


def test_pandas_can_sum_rewards_and_flags(client):
    table = client.create_table("t", 4)
    from_parquet(table, saved(CLEAN))
    to_parquet(table, "copy.parquet")
    assert pd.read_parquet("copy.parquet")[["next/reward", "next/done"]].sum().tolist() == [15, 1]


def test_frames_that_leave_during_an_export_are_reported(client, monkeypatch):
    table = client.create_table("t", 100)
    keys = table.extend({"x": np.arange(100)})
    convert = _to_parquet.to_arrow
    monkeypatch.setattr(
        _to_parquet, "to_arrow", lambda *column: (table.delete(keys[90:]), convert(*column))[1]
    )
    with pytest.warns(UserWarning, match="10 of the 100 frames"):
        assert to_parquet(table, "file.parquet") == 90


def test_a_column_that_a_table_would_drop_is_refused(client):
    with pytest.raises(forebay.InvalidArgument, match=r"would not store \['sample/site'\]"):
        from_parquet(client.create_table("t", 4), saved(CLEAN | {"sample/site": [1, 2, 3, 4]}))


def in_parts(folder):
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    (folder / "README.md").write_text("Two episodes.")
    (folder / "part-2.json").write_text("{}")
    for number, rows in (2, slice(0, 1)), (9, slice(0, 0)), (10, slice(1, 4)):
        pq.write_table(pa.table(CLEAN)[rows], folder / f"part-{number}.json.parquet")


def with_type(kind):
    return lambda path: saved(CLEAN | {"observation": pa.array(CLEAN["observation"], kind)}, path)


def as_struct(path):
    inner = {name[5:]: CLEAN[name] for name in CLEAN if name.startswith("next/")}
    outer = {name: CLEAN[name] for name in CLEAN if not name.startswith("next/")}
    saved(outer | {"next": pa.table(inner).to_struct_array()}, path)


def with_column(name, values):
    return lambda path: saved(CLEAN | {name: values}, path)


SAVERS = {
    "pandas": lambda path: pd.DataFrame(CLEAN).to_parquet(path),
    "row labels": lambda path: pd.DataFrame(CLEAN, index=list("wxyz")).to_parquet(path),
    "index": lambda path: pd.DataFrame(CLEAN).set_index("collector/traj_ids").to_parquet(path),
    "categories": lambda path: pd.DataFrame(CLEAN).astype({"value": "category"}).to_parquet(path),
    "nullable": lambda path: pd.DataFrame(CLEAN).astype({"next/done": "boolean"}).to_parquet(path),
    "large list": with_type(pa.large_list(pa.float64())),
    "fixed list": with_type(pa.list_(pa.float64(), 2)),
    "list view": with_type(pa.list_view(pa.float64())),
    "tensor": with_column(
        "observation", pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(CLEAN["observation"]))
    ),
    "dictionary": with_column("value", pa.array(CLEAN["value"]).dictionary_encode()),
    "flags as numbers": with_column("next/done", [0, 0, 0, 1]),
    "struct": as_struct,
    "row groups": lambda path: saved(CLEAN, path, row_group_size=1, compression="gzip"),
    "parts": in_parts,
    "hive": lambda path: pq.write_to_dataset(
        pa.table(CLEAN).rename_columns({"collector/traj_ids": "episode"}), path, ["episode"]
    ),
}


@pytest.mark.parametrize("how", SAVERS)
def test_files_as_users_save_them_equal_a_clean_one(client, tmp_path, monkeypatch, how):
    monkeypatch.setenv("HOME", str(tmp_path))
    SAVERS[how](tmp_path / "my läuft #1 100%.parquet")
    clean, table = client.create_table("clean", 4), client.create_table("t", 4, seed=0)
    from_parquet(clean, saved(CLEAN))
    rename = {"episode": "collector/traj_ids"} if how == "hive" else None
    assert from_parquet(table, "~/my läuft #1 100%.parquet", rename=rename) == 4
    assert state_of(table) == state_of(clean)
    assert returns_of(table) == {3, 2, 12, 8}


def test_a_named_range_index_is_a_column(client):
    pd.DataFrame({"x": range(30)}, pd.RangeIndex(5, 65, 2, name="time")).to_parquet("file.parquet")
    table = client.create_table("t", 30)
    from_parquet(table, "file.parquet")
    assert next(table.scan())["time"].tolist() == list(range(5, 65, 2))


def test_tensors_keep_their_shape_or_are_refused(client):
    images = np.arange(48).reshape(2, 2, 3, 4)
    as_tensors = pa.FixedShapeTensorArray.from_numpy_ndarray
    table = client.create_table("t", 4)
    from_parquet(table, saved({"x": as_tensors(images)}))
    assert next(table.scan())["x"].tolist() == images.tolist()
    with pytest.raises(forebay.InvalidArgument, match="permuted axes"):
        from_parquet(table, saved({"x": as_tensors(images.transpose(0, 3, 1, 2))}))


def test_without_ids_rows_are_linked_only_as_shown_or_declared(client):
    steps = {name: CLEAN[name] for name in CLEAN if name != "collector/traj_ids"}
    saved(steps | {"next/done": [False, True, False, False]})
    table = client.create_table("t", 8, seed=0)
    # The second import begins where the first is left unfinished.
    from_parquet(table, "file.parquet")
    from_parquet(table, "file.parquet")
    assert returns_of(table) == {3, 2, 12, 8}

    table = client.create_table("bare", 4, seed=0)
    from_parquet(table, "file.parquet", drop=["next/observation"])
    with pytest.raises(forebay.FailedPrecondition, match="nothing shows which frame"):
        returns_of(table)
    table.clear()
    from_parquet(table, "file.parquet", drop=["next/observation"], in_order=True)
    assert returns_of(table) == {3, 2, 12, 8}

    with pytest.warns(UserWarning, match="rename={'episode_id': 'collector/traj_ids'}"):
        from_parquet(client.create_table("ids", 4), saved(steps | {"episode_id": [0, 0, 1, 1]}))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1, 2, None, 4], "null in row 2"),
        ([1.0, 2.0, 3.0, None], "null in row 3"),
        ([[1, 2], [1, None], [1, 2], [1, 2]], "null in row 1"),
        ([[1], None, [1], [1]], "null in row 1"),
        ([{"a": 1.0}, None, {"a": 1.0}, {"a": 1.0}], "null in row 1"),
        ([[1], [1, 2], [1], [1]], "list of 2 values in row 1, and one of 1"),
        ([[[1], [2]], [[1], []], [[1], [2]], [[1], [2]]], "list of 0 values in row 1"),
        (pa.array(list("abab")).dictionary_encode(), "only bools, integers and floats"),
        (pa.array(range(4), pa.timestamp("s")), "datetime64"),
    ],
)
def test_a_column_that_no_table_can_hold_is_named(client, values, cause):
    table = client.create_table("t", 10)
    with pytest.raises(
        forebay.InvalidArgument, match=rf"\"odd\".*{cause}.*drop=\['odd'\]"
    ) as error:
        from_parquet(table, saved({"x": range(4), "odd": values}))
    assert str(error.value).endswith(f"; {len(table)} frames were written")
    assert from_parquet(table, "file.parquet", drop=["odd"]) == 4


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"x": [1.0], "y": [1]}, r"lacks some, which drop=\['y'\]"),
        ({"X": [1.0]}, r"the data lacks \['x'\]"),
        ({"x": [[1.0, 2.0]]}, r"float32\[2\]"),
        ({"x": [0.1]}, "would change these float64 values"),
        ({"x": [True]}, "bool"),
    ],
)
def test_a_part_with_other_columns_is_named_with_the_frames_written(
    client, tmp_path, columns, cause
):
    saved({"x": np.float32([1, 2, 3])}, "1.parquet")
    saved(columns, "2.parquet")
    table = client.create_table("t", 10)
    with pytest.raises(forebay.InvalidArgument, match=f"2.parquet: .*{cause}.*; 3 frames were"):
        from_parquet(table, tmp_path)
    assert len(table) == 3


def test_rename_and_transform(client):
    table = client.create_table("t", 10)
    saved({"r": [0.1, 0.5], "move": ["left", "right"]})
    with pytest.warns(UserWarning, match="rounded from float64"):
        from_parquet(
            table,
            "file.parquet",
            rename={"r": "next/reward"},
            transform=lambda frames: frames | {"move": frames["move"] == "right"},
        )
    assert next(table.scan())["move"].tolist() == [False, True]
    for rename, cause in ({"s": "t"}, "rename names"), ({"r": "move"}, "one name"):
        with pytest.raises(forebay.InvalidArgument, match=cause):
            from_parquet(table, "file.parquet", rename=rename)


@pytest.mark.parametrize("damage", ["cut", "empty", "flipped", "part"])
def test_a_damaged_file_says_how_many_frames_were_written(client, tmp_path, damage):
    table = client.create_table("t", 200)
    table.extend({"x": np.random.default_rng(0).random(100)})
    path = tmp_path / "b.parquet"
    to_parquet(table, path)
    to_parquet(table, "a.parquet")
    table.clear()
    data = bytearray(path.read_bytes())
    if damage == "flipped":
        x = pq.read_schema(path).get_field_index("x")
        data[pq.read_metadata(path).row_group(5).column(x).data_page_offset - 1] ^= 1
    path.write_bytes({"flipped": data, "empty": b""}.get(damage, data[:-50]))
    with pytest.raises(forebay.DataLoss, match=r"b\.parquet is cut short, damaged") as error:
        from_parquet(table, tmp_path if damage == "part" else path)
    assert str(error.value).endswith(f"; {len(table)} frames were written")
    assert (len(table) > 0) == (damage == "flipped")


def test_a_path_with_nothing_to_read(client, tmp_path):
    for path in tmp_path, "missing.parquet":
        with pytest.raises(FileNotFoundError, match="there is no"):
            from_parquet(client.create_table("t", 10), path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"capacity": 10}, r"configure\(capacity=11\).*evict"),
        ({"capacity": 10, "remover": None}, "wait for a sampler"),
        ({"capacity": 20, "samples_per_insert": 1, "tolerance": 4}, "rate limit"),
    ],
)
def test_what_would_evict_frames_or_wait_for_ever_is_refused(client, options, cause):
    table = client.create_table("t", **options)
    table.add({"x": -1})
    with pytest.raises(forebay.ResourceExhausted, match=f"{cause}.*; 0 frames were written"):
        from_parquet(table, saved({"x": range(10)}))
    assert len(table) == 1


def test_the_newest_frames_stay_if_they_need_not_fit(client):
    table = client.create_table("t", 3)
    assert from_parquet(table, saved({"x": range(10)}), must_fit=False) == 10
    assert next(table.scan())["x"].tolist() == [7, 8, 9]


def test_frames_lost_to_the_ring_of_images_are_an_error(client):
    table = client.create_table("t", 40, frame_stack=4)
    stacks = np.arange(160).reshape(40, 4, 1).tolist()
    with pytest.raises(forebay.ResourceExhausted, match=r"frame_capacity.*40 frames were written"):
        from_parquet(table, saved({"observation": stacks, "next/observation": stacks}))


def test_an_export_that_fails_keeps_the_earlier_file(client, tmp_path, monkeypatch):
    table = client.create_table("t", 100)
    table.extend({"x": range(100)})
    path = tmp_path / "new folder" / "file.parquet"
    to_parquet(table, path)
    before, scan = path.read_bytes(), table.scan

    def interrupted(*arguments, **options):
        yield next(scan(*arguments, **options))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(table, "scan", interrupted)
        with pytest.raises(KeyboardInterrupt):
            to_parquet(table, path)
    with pytest.raises(forebay.InvalidArgument, match="not a file"):
        to_parquet(table, path.parent)
    with pytest.raises(forebay.FailedPrecondition, match="no frames"):
        to_parquet(client.create_table("empty", 1), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before

    table.delete(next(table.scan(40))["sample/key"])
    assert to_parquet(table, path) == pq.read_metadata(path).num_rows == 60
