"""Changing the options of a table or collector that exists."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forebay
from support import PATIENCE, all_rows, generate_stubs, run_script, wait_until
from toys import Counter


def steps(first, count):
    """Episodes of 5 steps. Each step pays its number."""
    numbers = np.arange(first, first + count)
    return {
        "x": numbers,
        "collector/traj_ids": numbers // 5,
        "collector/step": numbers % 5,
        "next/reward": numbers,
        "next/done": numbers % 5 == 4,
    }


def stored(table):
    return all_rows(table)["x"].tolist()


def test_a_new_capacity_keeps_the_newest_frames_with_their_keys_links_and_priorities(client):
    table = client.create_table("t", 16, sampler="prioritized", alpha=1, eps=0, seed=0)
    keys = table.extend(steps(0, 23), priorities=np.arange(23))
    table.configure(capacity=10)
    rows = all_rows(table)
    assert rows["sample/key"].tolist() == keys[13:].tolist()
    np.testing.assert_allclose(rows["sample/probability"], rows["x"] / rows["x"].sum(), 1e-6)
    assert table.sample_episodes(1)["x"].tolist() == [[15, 16, 17, 18, 19]]
    assert table.update_priorities(keys, np.ones(23)) == 10

    table.configure(capacity=30)
    table.extend(steps(23, 22), priorities=np.ones(22))
    assert stored(table) == list(range(15, 45))
    returns = table.sample(2000, n_step=5, gamma=1)
    assert set(returns["next/reward"][returns["x"] == 20, 0]) == {110}
    assert table.status()["evicted"] == 15
    assert len(client.create_table("t", 30, sampler="prioritized", alpha=1, eps=0, seed=0)) == 30


def test_an_open_stream_goes_on_or_is_told_that_its_slices_no_longer_fit(client):
    table = client.create_table("t", 20)
    table.extend(steps(0, 20))
    with (
        table.samples(50, prefetch=0, timeout=PATIENCE) as frames,
        table.samples(5, slice_len=4, prefetch=0, timeout=PATIENCE) as slices,
    ):
        next(frames), next(slices)
        table.configure(capacity=3)
        assert set(next(frames)["x"]) == {17, 18, 19}
        with pytest.raises(forebay.InvalidArgument, match="slice_len is 4 but capacity is 3"):
            next(slices)


def test_a_queue_drops_no_row_and_a_larger_one_lets_a_waiting_writer_in(client):
    queue = client.create_table("q", 4, sampler="fifo", remover=None, max_times_sampled=1)
    queue.extend({"x": range(4)})
    with pytest.raises(forebay.FailedPrecondition, match="sample or delete some first"):
        queue.configure(capacity=3)
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(client.table("q").extend, {"x": [4, 5]}, timeout=PATIENCE)
        wait_until(lambda: queue.status()["waiting_writers"] == 1)
        queue.configure(capacity=6)
        write.result()
    assert queue.sample(6)["x"].tolist() == list(range(6))


def test_a_capacity_that_does_not_fit_changes_nothing():
    with forebay.serve(memory_limit="1 MiB") as client:
        table = client.create_table("t", 10)
        table.extend({"x": range(10)})
        before = client.status()["reserved_bytes"]
        with pytest.raises(forebay.ResourceExhausted, match=r"memory_limit.*nothing was changed"):
            table.configure(capacity=1e6, min_size=100)
        assert stored(table) == list(range(10))
        table.configure(capacity=20)
        table.configure(capacity=10)
        assert client.status()["reserved_bytes"] == before


def test_alpha_and_eps_reach_stored_frames_and_slices(client):
    table = client.create_table("t", 5, sampler="prioritized", alpha=1, eps=0, seed=0)
    table.extend(steps(0, 3), priorities=[1, 3, 1])
    table.sample(1, slice_len=2)
    table.configure(alpha=2, eps=1)
    np.testing.assert_allclose(all_rows(table)["sample/probability"], [1 / 6, 4 / 6, 1 / 6], 1e-6)
    slices = table.sample(200, slice_len=2)
    np.testing.assert_allclose(np.unique(slices["sample/probability"]), [0.2, 0.8], 1e-6)


def test_min_size_wakes_a_sampler_and_the_rate_limit_changes_or_is_lifted(client):
    table = client.create_table("t", 100, min_size=50, samples_per_insert=1, tolerance=5)
    table.extend({"x": range(10)})
    with ThreadPoolExecutor(1) as pool:
        sample = pool.submit(client.table("t").sample, 6, timeout=PATIENCE)
        wait_until(lambda: table.status()["waiting_samplers"] == 1)
        table.configure(min_size=10)
        sample.result()
    with pytest.raises(forebay.Timeout, match="6 frames ahead"):
        table.sample(1, timeout=0)
    table.configure(samples_per_insert=2)
    assert (table.status()["samples_per_insert"], table.status()["tolerance"]) == (2, 5)
    table.set_rate_limit(3, 7)
    table.configure(alpha=1)
    assert (table.status()["samples_per_insert"], table.status()["tolerance"]) == (3, 7)
    table.configure(samples_per_insert=None)
    assert table.status()["options"]["tolerance"] is None
    for _ in range(2):
        table.sample(1000, timeout=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sampler": "fifo"}, "sampler .* cannot change; configure changes capacity"),
        ({"capacity": 0}, "capacity is 0"),
        ({"capacity": 2}, "min_size is 3 but capacity is 2"),
        ({"capacty": 2}, "capacity"),
        ({"alpha": 1, "tolerance": 2}, "tolerance needs samples_per_insert"),
        ({"samples_per_insert": 1}, "sync collector"),
    ],
)
def test_a_bad_change_is_refused_whole(client, options, cause):
    table = client.create_table("t", 10, min_size=3)
    client.create_collector("c", "sync", 1, 4, tables=[table])
    before = table.status()["options"]
    with pytest.raises(forebay.Error, match=cause):
        table.configure(**options)
    table.configure(sampler="uniform")
    table.configure()
    assert table.status()["options"] == before


def test_already_exists_names_configure_and_never_advises_deleting(client):
    client.create_table("t", 10)
    client.create_collector("c", "sync", 1, 4)
    for create in [
        lambda: client.create_table("t", 20),
        lambda: client.create_table("t", 10, sampler="fifo"),
        lambda: client.create_collector("c", "sync", 1, 4, total_frames=8),
    ]:
        with pytest.raises(forebay.AlreadyExists, match="configure") as raised:
            create()
        assert "delete" not in str(raised.value)


def test_a_finished_collector_goes_on_with_more_total_frames(client):
    rounds = client.create_collector("rounds", "sync", 1, 4, total_frames=4)
    rounds.spawn_workers(1, Counter)
    assert len(list(rounds)) == 1
    rounds.configure(total_frames=12)
    assert len(list(rounds)) == 2

    table = client.create_table("t", 100)
    free = client.create_collector("free", "async", tables=[table], total_frames=10)
    free.spawn_workers(1, Counter).wait(PATIENCE)
    free.configure(total_frames=None)
    workers = free.spawn_workers(1, Counter)
    wait_until(lambda: len(table) == 100)
    free.configure(total_frames=1)
    workers.wait(PATIENCE)
    with pytest.raises(forebay.InvalidArgument, match="for sync collectors"):
        free.configure(preemptive_threshold=0.5)


def test_changes_outlast_a_restart_and_the_config_file_changes_only_what_was_edited(tmp_path):
    def serve(table, collector):
        config = tmp_path / "forebay.toml"
        config.write_text(
            f"state_dir = 'state'\n[tables.t]\n{table}\n"
            f"[collectors.c]\nmode = 'async'\ntables = ['t']\n{collector}\n"
        )
        return forebay.serve(config)

    def options_of(client):
        table, collector = client.table("t").status(), client.collector("c").status()
        found = table["options"] | collector["options"]
        return [found[name] for name in ("capacity", "min_size", "total_frames", "stall_timeout")]

    with serve("capacity = 4", "total_frames = 5") as client:
        client.table("t").configure(capacity=10)
        client.table("t").extend(steps(0, 10))
        client.collector("c").configure(stall_timeout="2 min")
    with serve("capacity = 4\nmin_size = 2", "") as client:
        assert options_of(client) == [10, 2, None, 120]
        assert len(client.table("t")) == 10
    with pytest.raises(forebay.Error, match="differs from the checkpoint") as raised:
        serve("capacity = 6\nsampler = 'fifo'", "")
    assert "delete" not in str(raised.value)
    with serve("capacity = 6\nmin_size = 2", "stall_timeout = 9") as client:
        assert options_of(client) == [6, 2, None, 9]
        assert stored(client.table("t")) == list(range(4, 10))


def test_stock_stubs_configure(client, tmp_path):
    generate_stubs(tmp_path)
    client.create_table("t", 10).extend({"x": range(10)})
    client.create_collector("c", "sync", 1, 4, total_frames=4)
    code = """
        import grpc, sys
        from forebay.v1 import service_pb2 as pb, service_pb2_grpc
        daemon = service_pb2_grpc.ForebayStub(grpc.insecure_channel(sys.argv[1]))
        request = pb.ConfigureTableRequest(table="t", options={"capacity": 3})
        print(daemon.ConfigureTable(request).size)
        request = pb.ConfigureCollectorRequest(collector="c", fields=["total_frames"])
        print(daemon.ConfigureCollector(request).options.HasField("total_frames"))
    """
    assert run_script(code, client.address, cwd=tmp_path).split() == ["3", "False"]
