"""The ranks of one trainer, at a table and at a collector."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forebay
from support import PATIENCE, generate_stubs, run_script, start_script, wait_until


def streams(table, world_size, n=4, **options):
    return [
        table.samples(n, rank=rank, world_size=world_size, timeout=PATIENCE, **options)
        for rank in range(world_size)
    ]


def side_by_side(iterators):
    with ThreadPoolExecutor(len(iterators)) as pool:
        return list(pool.map(list, iterators))


def fed(client, frames, **options):
    table = client.create_table("t", **options)
    collector = client.create_collector("c", "async", tables=[table], total_frames=frames)
    collector.spawn_workers(1, "native:CartPole-v1", seed=0)
    return table


@pytest.mark.parametrize("read", [side_by_side, lambda ranks: list(map(list, ranks))])
@pytest.mark.parametrize("sampler", ["uniform", "prioritized", "without_replacement"])
def test_ranks_get_equally_many_batches_within_the_rate_limit(client, sampler, read):
    limit = {"min_size": 100, "samples_per_insert": 2, "tolerance": 200}
    table = fed(client, 2000, capacity=300, sampler=sampler, **limit)
    first, *others = read(streams(table, 3, n=8))
    for batches in others:
        assert len(batches) == len(first)
        assert (batches[0]["sample/key"] != first[0]["sample/key"]).any()
    used, status = 3 * 8 * len(first), table.status()
    assert status["sampled"] - status["refunded"] == used
    assert 0 < used - (2 * (2000 - 100) + 200) <= 3 * 8


@pytest.mark.parametrize("prefetch", [None, 3])
def test_ranks_share_a_queue_and_lose_no_frame(client, prefetch):
    table = fed(client, 1000, capacity=64, sampler="fifo", remover=None, max_times_sampled=1)
    ranks = side_by_side(streams(table, 3, n=7, prefetch=prefetch))
    assert [len(batches) for batches in ranks] == [1000 // 21] * 3
    keys = np.concatenate([batch["sample/key"] for batches in ranks for batch in batches])
    assert len(set(keys)) == len(keys) == 1000 - len(table)


@pytest.mark.parametrize("order", [1, -1])
def test_ranks_of_a_mix_end_cleanly_whichever_table_ends(client, order):
    online = fed(client, 100, capacity=100, min_size=100, samples_per_insert=1, tolerance=80)
    demos = client.create_table("demos", 10)
    demos.extend({"observation": np.zeros((10, 4), np.float32)})
    shares = dict.fromkeys([demos, online][::order], 0.5)
    fast, slow = (
        forebay.mix(shares).samples(8, rank=rank, world_size=2, timeout=PATIENCE) for rank in (0, 1)
    )
    batches = 0
    for _ in fast:
        next(slow)
        batches += 1
    assert batches > 5
    # The other has closed both of its streams by now.
    assert list(slow) == []


def test_a_rank_that_leaves_a_mix_early_is_an_error_for_the_other(client):
    tables = [client.create_table(name, 10) for name in "ab"]
    for table in tables:
        table.extend({"x": np.arange(10)})
    leaving, staying = streams(forebay.mix(dict.fromkeys(tables, 1)), 2)
    next(leaving)
    leaving.close()
    with pytest.raises(forebay.FailedPrecondition, match="rank 0 of 2 has left"):
        list(staying)


def test_ranks_with_stock_grpc_stubs_end_together(client, tmp_path):
    fed(client, 100, capacity=100, min_size=100, samples_per_insert=1, tolerance=228)
    generate_stubs(tmp_path)
    code = """
        import queue, sys, grpc
        from forebay.v1 import service_pb2 as pb, service_pb2_grpc

        daemon = service_pb2_grpc.ForebayStub(grpc.insecure_channel(sys.argv[1]))
        ranks = []
        for rank in range(3):
            requests = queue.Queue()
            sample = pb.SampleRequest(table="t", batch_size=4, rank={"rank": rank, "world_size": 3})
            requests.put(pb.StreamSamplesRequest(sample=sample, prefetch=2))
            ranks.append((requests, daemon.StreamSamples(iter(requests.get, None))))
        for requests, responses in ranks:
            used = 0
            for response in responses:
                for _ in response.batches:
                    requests.put(pb.StreamSamplesRequest(consumed=used))
                    used += 1
            print(used)
    """
    counts = run_script(code, client.address, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert counts.split() == ["20"] * 3


def test_a_rank_whose_frames_are_taken_gets_an_error(client):
    table = fed(client, 16, capacity=64, sampler="fifo", max_times_sampled=1)
    wait_until(lambda: len(table) == 16)
    first, second = streams(table, 2)
    next(first), next(first)
    table.clear()
    with pytest.raises(forebay.FailedPrecondition, match="keep up with the others"):
        next(second)
    with pytest.raises(forebay.FailedPrecondition, match="rank 1 of 2 has left"):
        next(first)


@pytest.fixture
def table(client):
    table = client.create_table("t", 100)
    table.extend({"x": range(100)})
    return table


def test_no_rank_gets_a_batch_until_all_have_joined(table):
    first = table.samples(4, rank=0, world_size=3)

    def complaint():
        with pytest.raises(forebay.Timeout) as raised:
            first.next(0)
        return str(raised.value)

    wait_until(lambda: "waiting for rank 1, 2 of 3 to join" in complaint())
    assert table.status()["sampled"] == 0


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"rank": 0, "world_size": 1}, forebay.FailedPrecondition, "rank 0 of 1 is taken"),
        ({"rank": 1, "world_size": 2}, forebay.InvalidArgument, "joined with 1"),
        ({"rank": 1, "world_size": 1}, forebay.InvalidArgument, "from 0 to 0"),
        ({"rank": 0}, forebay.InvalidArgument, "given together"),
        ({"group": "a"}, forebay.InvalidArgument, "given together"),
        ({"rank": 0, "world_size": 1, "prefetch": 0}, forebay.InvalidArgument, "at least 1"),
    ],
)
def test_a_wrong_rank_is_refused_and_harms_no_other(table, options, error, cause):
    (taken,) = streams(table, 1)
    next(taken)
    with pytest.raises(error, match=cause):
        next(table.samples(4, **options))
    for _ in range(2000):
        next(taken)
    next(table.samples(4, rank=0, world_size=1, group="another"))


def test_ranks_that_stop_after_the_same_batch_can_begin_again(table):
    for _ in range(3):
        first, second = streams(table, 2)
        for _ in range(30):
            next(first)
        first.close()
        again = table.samples(4, rank=0, world_size=2)
        for _ in range(30):
            next(second)
        with pytest.raises(forebay.FailedPrecondition, match="rank 0 of 2 has left after 30"):
            list(second)
        with again, table.samples(4, rank=1, world_size=2) as other:
            next(again), next(other)


@pytest.mark.parametrize("source", ["table('t').samples(4, ", "collector('c').batches("])
def test_a_rank_that_is_killed_gives_the_other_an_error(client, table, source):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=8)
    collector.spawn_workers(1, "native:CartPole-v1")
    code = f"""
        import sys, forebay
        for _ in forebay.connect(sys.argv[1]).{source}rank=1, world_size=2):
            pass
    """
    options = {"rank": 0, "world_size": 2, "timeout": PATIENCE}
    own = table.samples(4, **options) if "table" in source else collector.batches(**options)
    with start_script(code, client.address) as other:
        next(own)
        other.kill()
        with pytest.raises(forebay.FailedPrecondition, match="rank 1 of 2 has left"):
            list(own)


@pytest.mark.parametrize(
    ("num_envs", "options", "world_size", "shape"),
    [
        (4, {}, 2, (2, 2, 3)),
        (3, {}, 2, (3, 4)),
        (3, {"cat_results": 0}, 4, (2, 4)),
        (None, {}, 2, (1, 12)),
        (None, {}, 5, (2, 3)),
        (None, {"cat_results": 0}, 5, (5,)),
        (4, {"mode": "async"}, 2, (2, 6)),
    ],
)
def test_ranks_share_every_batch_of_a_collector(client, num_envs, options, world_size, shape):
    options = {"num_workers": 2, "frames_per_batch": 24, "total_frames": 240, **options}
    collector = client.create_collector("c", **options)
    collector.spawn_workers(2, "native:CartPole-v1", num_envs=num_envs)
    ranks = side_by_side([collector.batches(r, world_size) for r in range(world_size)])
    assert [[batch.shape for batch in batches] for batches in ranks] == [[shape] * 10] * world_size
    frames = []
    for batch in (batch for batches in ranks for batch in batches):
        mask, ids, step = (batch[f"collector/{name}"] for name in ("mask", "traj_ids", "step"))
        frames += zip(ids[mask], step[mask], strict=True)
        goes_on = np.zeros(shape, bool)
        goes_on[..., :-1] = (ids[..., 1:] == ids[..., :-1]) & (np.diff(step) == 1)
        assert (batch["collector/cut"] == (mask & ~batch["next/done"][..., 0] & ~goes_on)).all()
    assert len(frames) == len(set(frames)) == 240


def test_a_round_begins_only_once_all_ranks_have_asked(client):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=8)
    collector.spawn_workers(1, "native:CartPole-v1", "mlp")
    with collector.batches(0, 2) as first:
        with pytest.raises(forebay.FailedPrecondition, match="rank 0 of 2 is taken"):
            collector.batches(0, 2)
        with pytest.raises(forebay.Timeout, match="rank 1 of 2 to join"):
            first.next(0)
        second = collector.batches(1, 2)
        for _ in range(3):
            with pytest.raises(forebay.Timeout, match="rank 1 of 2 to ask"):
                first.next(0)
            version = collector.publish(params={"x": 1})
            for batch in second.next(PATIENCE), first.next(PATIENCE):
                assert (batch["collector/policy_version"] == version).all()
    with (
        collector.batches(0, 2),
        pytest.raises(forebay.FailedPrecondition, match="after 3 batches"),
    ):
        next(second)
