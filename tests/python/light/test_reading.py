"""scan, episodes, get and update."""

import threading

import numpy as np
import pytest

import forebay
from support import PATIENCE, SIMULATED, run_script


def steps(first, count, ends=True):
    """One episode, or its start, whose observations count from `first`."""
    numbers = np.arange(first, first + count)
    return {
        "observation": numbers,
        "hidden": np.zeros((count, 2), np.float32),
        "next/observation": numbers + 1,
        "next/reward": np.ones(count),
        "next/done": (numbers == numbers[-1]) & ends,
    }


def joined(batches, name="observation"):
    return [value for batch in batches for value in batch[name].tolist()]


def runs(table, partial=False):
    return [episode["observation"].tolist() for episode in table.episodes(partial)]


@pytest.fixture(params=["auto", "grpc"])
def table(client, request):
    return forebay.connect(client.address, transport=request.param).create_table("t", 10, seed=0)


def test_a_scan_gives_the_frames_oldest_first(table):
    assert list(table.scan()) == list(table.episodes()) == []
    keys = table.extend(steps(0, 14))
    table.delete(keys[[6, 7]])
    assert [batch["observation"].tolist() for batch in table.scan(3)] == [
        [4, 5, 8],
        [9, 10, 11],
        [12, 13],
    ]
    for newest, expected in (0, []), (2, [12, 13]), (7, [5, *range(8, 14)]):
        assert joined(table.scan(newest=newest)) == expected
    assert len(joined(table.scan(newest=10**15))) == 8
    assert list(next(table.scan(columns=["next/reward"]))) == ["next/reward", "sample/key"]
    assert joined(table.scan(columns=[]), "sample/key") == np.delete(keys, [6, 7])[4:].tolist()


def test_a_scan_is_of_the_frames_at_its_call_that_are_still_there(table):
    table.extend(steps(0, 10))
    scan = table.scan(2)
    table.extend(steps(100, 1))
    assert next(scan)["observation"].tolist() == [1]
    table.extend(steps(200, 5))
    assert joined(scan) == [6, 7, 8, 9]


def test_a_scan_beside_a_writer_yields_each_surviving_frame_once(client):
    table = client.create_table("t", 20_000, remover="uniform")
    table.extend({"x": np.arange(20_000)})
    scan, stop = table.scan(100), threading.Event()

    def write():
        while not stop.is_set() and table.status()["inserted"] < 40_000:
            table.extend({"x": np.full(20, -1)})

    writer = threading.Thread(target=write)
    writer.start()
    seen = np.array(joined(scan, "x"))
    stop.set()
    writer.join()
    assert seen.min() >= 0
    assert (np.diff(seen) > 0).all()
    assert set(joined(table.scan(), "x")) - {-1} <= set(seen)


def test_reads_spend_nothing(client):
    options = {"max_times_sampled": 1, "samples_per_insert": 1, "tolerance": 4, "seed": 0}
    read, unread = (client.create_table(name, 10, **options) for name in "ab")
    keys = read.extend(steps(0, 8))
    unread.extend(steps(0, 8))
    assert joined(read.scan()) == runs(read)[0] == read.get(keys)["observation"].tolist()
    assert read.status()["sampled"] == 0
    assert joined([read.sample(8, timeout=0)]) == joined([unread.sample(8)])


def test_episodes_are_whole_unless_partial_ones_are_asked_for(table):
    table.extend(steps(0, 3))
    table.extend(steps(10, 3))
    keys = table.extend(steps(20, 3))
    table.extend(steps(30, 2, ends=False))
    assert runs(table) == [[10, 11, 12], [20, 21, 22]]
    table.delete(keys[1])
    assert runs(table, partial=True) == [[1, 2], [10, 11, 12], [20], [22], [30, 31]]
    whole, partial = table.episodes(), table.episodes(partial=True)
    table.extend(steps(32, 4))
    assert list(whole) == []
    assert joined(partial) == [11, 12, 20, 22, 30, 31]


def test_episodes_are_refused_where_links_are_not_known(table):
    table.extend({"x": range(5), "next/done": [0, 0, 0, 0, 1]})
    for partial in False, True:
        with pytest.raises(forebay.FailedPrecondition, match="nothing shows which frame"):
            table.episodes(partial)


def test_get_has_the_shape_of_its_keys_and_masks_what_has_left(client, table):
    keys = table.extend(steps(0, 12))
    asked = np.array([[keys[5], keys[0]], [-1, keys[5]]])
    batch = table.get(asked, ["observation"])
    assert batch["observation"].tolist() == [[5, 0], [0, 5]]
    assert batch["sample/mask"].tolist() == [[True, False], [False, True]]
    assert (batch["sample/key"] == asked).all()
    assert table.get(int(keys[3]))["hidden"].shape == (2,)
    assert table.get([])["hidden"].shape == (0, 2)
    other = client.create_table("other", 10)
    with pytest.raises(forebay.FailedPrecondition, match="no columns yet"):
        other.get([-1])
    with pytest.raises(forebay.InvalidArgument, match="key"):
        table.get(other.extend(steps(0, 1)))


@pytest.mark.parametrize("wait", [True, False])
def test_an_update_reaches_samples_and_returns(table, wait):
    keys = table.extend(steps(0, 12))
    new = {"next": {"reward": [7, 2, 9, 4]}, "hidden": np.arange(8).reshape(4, 2)}
    assert table.update(keys[[3, 4, 0, 3]], new, wait) == (2 if wait else None)
    assert table.get(keys[2:5])["hidden"].tolist() == [[0, 0], [6, 7], [2, 3]]
    batch = table.sample(200, n_step=3, gamma=0.5)
    assert set(batch["next/reward"][batch["observation"] == 2, 0]) == {1 + 4 / 2 + 2 / 4}


def test_slices_are_updated_through_their_step_keys(table):
    table.extend(steps(0, 3))
    batch = table.sample(50, slice_len=2, pad=True, step_keys=True)
    assert ((batch["sample/step_key"] == -1) == ~batch["sample/mask"]).all()
    hidden = np.stack([batch["observation"] + 1] * 2, axis=-1)
    assert table.update(batch["sample/step_key"], {"hidden": hidden}) == 3
    assert joined(table.scan(), "hidden") == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"next/done": [True]}, "where episodes end"),
        ({"collector/traj_ids": [1]}, "which episode"),
        ({"observation": [1]}, '"next/observation" holds the same values'),
        ({"next/observation": [1]}, '"observation" holds the same values'),
        ({"next/reward": [5], "hidden": [[1, 2, 3]]}, r"float32\[2\]"),
        ({"next/reward": [5], "hiden": [1]}, 'no column "hiden"'),
        ({"next/reward": [5, 6]}, r"keys have the shape \[1\]"),
        ({"observation": [0.5], "next/observation": [1]}, "not converted"),
        ({"priority": [2.0]}, "use update_priorities"),
        ({}, "no column"),
    ],
)
def test_an_update_is_refused_whole(client, columns, cause):
    table = client.create_table("t", 10, sampler="prioritized")
    keys = table.extend({**steps(0, 1), "collector/traj_ids": [0], "priority": [1.0]})
    with pytest.raises(forebay.InvalidArgument, match=cause):
        table.update(keys, columns)
    assert table.get(keys)["next/reward"].item() == 1


def test_a_failed_update_that_did_not_wait_is_raised_by_the_next_call(table):
    keys = table.extend(steps(0, 1))
    table.update(keys, {"next/done": [False]}, wait=False)
    with pytest.raises(forebay.InvalidArgument, match=r"without waiting.*where episodes end"):
        len(table)


def test_stacked_images_are_read_and_not_updated(client):
    table = client.create_table("t", 10, frame_stack=2)
    images = np.arange(6, dtype=np.uint8).repeat(64).reshape(6, 8, 8)
    stacks = np.stack([images[:-1], images[1:]], axis=1)
    frames = {"observation": stacks[:-1], "next/observation": stacks[1:]}
    keys = table.extend({**frames, "next/done": [0, 0, 0, 1]})
    assert (next(table.episodes())["next/observation"] == stacks[1:]).all()
    batch = table.sample(50, future=["observation"])
    later = batch["sample/key"] - keys[0] + batch["future/steps"]
    assert (batch["future/observation"] == stacks[later]).all()
    with pytest.raises(forebay.InvalidArgument, match="frame_stack"):
        table.update(keys, frames)


@pytest.mark.parametrize(
    "options", [{}, {"sampler": "without_replacement"}, {"sampler": "fifo", "max_times_sampled": 1}]
)
def test_an_update_discards_the_prefetched_batches(client, options):
    table = client.create_table("t", 100, **options)
    keys = table.extend({"x": np.zeros(100)})
    with table.samples(4, prefetch=8, timeout=PATIENCE) as samples:
        for value in 1, 2, 3:
            next(samples)
            table.update(keys, {"x": np.full(100, value)})
            assert (next(samples)["x"] == value).all()


def test_updates_leave_a_pass_over_slices_whole(client):
    table = client.create_table("t", 100, sampler="without_replacement")
    table.extend(steps(0, 61))
    starts = []
    with table.samples(4, slice_len=2, step_keys=True, prefetch=1, timeout=PATIENCE) as samples:
        for _ in range(15):
            batch = next(samples)
            table.update(batch["sample/step_key"], {"hidden": batch["hidden"] + 1})
            starts += batch["observation"][:, 0].tolist()
    assert sorted(starts) == list(range(60))


def test_reads_and_updates_have_the_casts_of_samples_unless_told_not_to(client):
    casts = [
        forebay.DTypeCast("x", "float32", scale=0.5),
        forebay.DTypeCast("y", "float32", "int8"),
    ]
    table, copy = (client.create_table(name, 10, transforms=casts) for name in "ab")
    keys = table.extend({"x": np.float32([2, 4]), "y": np.float32([1, 2])})
    assert table.get(keys)["x"].tolist() == [1, 2]
    table.update(keys[:1], {"x": [3.0], "y": [5.0]})
    table.update(keys[1:], {"x": [3.0]}, cast=False)
    assert table.get(keys)["x"].tolist() == [3, 1.5]
    (written,) = table.scan(cast=False)
    assert (written["x"].tolist(), written["y"].tolist(), written["y"].dtype) == (
        [6, 3],
        [5, 2],
        "i1",
    )
    for target, batch in (copy, written), (table, written), (table, next(table.scan())):
        assert target.get(target.extend(batch))["x"].tolist() == [3, 1.5]


def test_stored_values_go_only_where_they_mean_the_same(client):
    def scaling(name, *scale):
        casts = [forebay.DTypeCast("x", "float32", "int16", it) for it in scale]
        table = client.create_table(name, 10, transforms=casts)
        return table, table.extend({"x": np.float32([1, 2])})

    (source, _), (same, keys) = scaling("source", 0.5), scaling("same", 0.5)
    stored = next(source.scan(cast=False))
    assert stored["x"].tolist() == [2, 4]
    assert same.get(same.extend(stored))["x"].tolist() == [1, 2]
    same.update(keys[::-1], stored)
    assert same.get(keys)["x"].tolist() == [2, 1]
    for other, keys in scaling("other", 0.25), scaling("plain"):
        with pytest.raises(forebay.InvalidArgument, match="other scales"):
            other.extend(stored)
        with pytest.raises(forebay.InvalidArgument, match="other scales"):
            other.update(keys, stored)
        assert next(other.scan())["x"].tolist() == [1, 2]

    one_way = client.create_table(
        "one", 10, transforms=[forebay.DTypeCast("x", "float32", None, 3)]
    )
    one_way.extend({"x": np.float32([1, 2])})
    assert same.get(same.extend(next(one_way.scan(cast=False))))["x"].tolist() == [1, 2]


def test_updates_that_did_not_wait_are_in_the_last_checkpoint(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.create_table("t", 10)
        keys = table.extend(steps(0, 2))
        table.update(keys, {"next/reward": [3, 4]})
        for reward in range(500, 4, -1):
            table.update(keys[:1], {"next/reward": [reward]}, wait=False)
    with forebay.serve(state_dir=tmp_path) as client:
        batch = client.table("t").sample(50, n_step=2, gamma=1)
        assert set(batch["next/reward"][:, 0]) == {9, 4}


def test_a_table_on_a_gpu_is_read_and_updated():
    code = """
        with forebay.serve() as client:
            table = client.create_table("t", 6, "cuda", sampler="prioritized")
            copy = client.create_table("copy", 6, "cuda")
            keys = table.extend({"x": np.arange(8), "next/done": np.arange(8) == 7}, writer="env")
            new = forebay.Batch({"x": [50, 30, 70]}, device="cuda")
            print(table.update(keys[[5, 3, 7]], new))
            for device in "cpu", "cuda":
                print([np.asarray(batch["x"]).tolist() for batch in table.scan(4, device=device)])
            pairs = table.get(keys[:4].reshape(2, 2), device="cuda")
            print(np.asarray(pairs["x"]).tolist(), (pairs["sample/key"].ravel() == keys[:4]).all())
            for batch in table.scan(4, device="cuda"):
                copy.extend(batch)
            print(copy.sample(1, slice_len=6)["x"].tolist(), client.transport_status()["batches"])
    """
    lines = run_script(SIMULATED + code).splitlines()
    assert lines[:4] == ["3", *["[[2, 30, 4, 50], [6, 70]]"] * 2, "[[0, 0], [2, 30]] True"]
    assert lines[4].startswith("[[2, 30, 4, 50, 6, 70]]")
    assert "'cuda_ipc': 5" in lines[4]
