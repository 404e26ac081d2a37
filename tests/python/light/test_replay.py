"""Priorities, slices, queues and images, as Python passes and gets them."""

import gc
import pickle
import weakref

import gymnasium as gym
import numpy as np
import pytest

import forebay
from support import PATIENCE, assert_same, generate_stubs, numbers_of, recorded_warnings, run_script
from toys import Counter


def episode(length, first=0):
    steps = np.arange(first, first + length)
    return {"x": steps, "next": {"reward": np.ones(length), "done": steps == steps[-1]}}


def by_key(sample, name):
    return dict(
        sorted(zip(numbers_of(sample["sample/key"]).tolist(), sample[name].tolist(), strict=True))
    )


@pytest.fixture
def prioritized(client):
    return client.create_table("t", 100, sampler="prioritized", alpha=1, eps=0, seed=0)


def test_priorities_come_in_any_form_but_must_have_their_shape(prioritized):
    keys = prioritized.extend({"x": np.zeros((2, 2))}, 2, priorities=[[1, 2], [3, 4]])
    last = prioritized.add({"x": 0}, priority=np.float32(10))
    assert by_key(prioritized.sample(500), "sample/probability") == pytest.approx(
        {0: 0.05, 1: 0.1, 2: 0.15, 3: 0.2, 4: 0.5}
    )
    assert prioritized.update_priorities(keys[::-1], np.float16([[1], [1], [2], [2]])) == 4
    assert prioritized.update_priorities(last, 2) == 1
    assert prioritized.update_priorities([], []) == 0
    for wrong_keys, wrong, cause in [
        (keys, [1, 2, 3], r"shape \[4\], not \[3\]"),
        (keys, np.ones((2, 2)), r"not \[2,2\]"),
        (keys, 5, r"not \[\]"),
        (keys / 1, np.ones(4), "keys must be integers"),
        (keys, [1, 2, np.nan, 4], "position 2 is nan.*nothing was updated"),
    ]:
        for wait in True, False:
            with pytest.raises(forebay.InvalidArgument, match=cause):
                prioritized.update_priorities(wrong_keys, wrong, wait=wait)
    with pytest.raises(forebay.InvalidArgument, match="nothing was written"):
        prioritized.extend({"x": [0, 0]}, priorities=[1])
    assert prioritized.update_priorities(keys[:1], [4], wait=False) is None
    assert by_key(prioritized.sample(500), "sample/probability") == pytest.approx(
        {0: 0.4, 1: 0.2, 2: 0.1, 3: 0.1, 4: 0.2}
    )


def test_beta_may_be_a_function_whose_errors_reach_the_trainer(prioritized):
    prioritized.extend({"x": [0, 1]}, priorities=[1, 2])
    betas = {0: 0, 1: 1, 2: 2, 3: "three"}
    samples = prioritized.samples(64, beta=betas.__getitem__, timeout=PATIENCE)
    assert next(samples)["sample/weight"].min() == 1
    with pytest.raises(forebay.InvalidArgument, match=r"beta\(3\) must be a number"):
        next(samples)
    betas[3] = 3
    assert next(samples)["sample/weight"].min() == 0.5
    with pytest.raises(KeyError):
        next(samples)


def test_a_trainer_whose_method_gives_beta_is_collected(prioritized):
    class Trainer:
        def __init__(self):
            self.samples = prioritized.samples(1, beta=self.beta)

        def beta(self, number):
            return 0.4

    trainer = weakref.ref(Trainer())
    gc.collect()
    assert trainer() is None


def test_slices_have_one_key_each_and_can_be_pickled_cast_and_written_back(client, prioritized):
    prioritized.extend(episode(5), writer="env")
    sample = prioritized.sample(6, slice_len=3, burn_in=1, n_step=2, gamma=0.5)
    assert sample.shape == sample["x"].shape == sample["next/steps"].shape == (6, 4)
    assert sample["next/discount"].shape == (6, 4, 1)
    assert {sample[f"sample/{name}"].shape for name in ("key", "probability", "weight")} == {(6,)}
    np.testing.assert_array_equal(sample["x"][:, 1], numbers_of(sample["sample/key"]))
    assert_same(pickle.loads(pickle.dumps(sample)), sample)
    assert_same(sample.to("cpu:1"), sample)
    copy = client.create_table("copy", 100)
    assert (
        len(copy.extend(sample)) == len(copy.extend(dict(sample), 2)) == sample["sample/mask"].sum()
    )


def test_a_sample_names_its_columns_and_frames_can_be_deleted(client):
    table = client.create_table("t", 100)
    keys = table.extend(episode(5), writer="env")
    assert list(table.sample(1, columns=["x", ("next", "done")])) == [
        "next/done",
        "sample/key",
        "x",
    ]
    assert list(table.sample_episodes(1, columns=[])) == ["sample/key", "sample/mask"]
    with pytest.raises(forebay.InvalidArgument, match="a list of names"):
        table.sample(1, columns="x")
    assert table.delete(keys[2]) == 1
    with pytest.raises(forebay.Timeout, match="no 3 of its 4 frames are consecutive"):
        table.samples(1, slice_len=3).next(timeout=0)
    assert (table.clear(), len(table)) == (4, 0)


def test_a_queue_gives_each_frame_once_however_often_its_loop_is_left(client):
    queue = client.create_table("q", 16, sampler="fifo", remover=None, max_times_sampled=1)
    collector = client.create_collector("c", "async", tables=[queue], total_frames=64)
    collector.spawn_workers(1, lambda: Counter(1000))
    steps = [next(queue.samples(8, timeout=PATIENCE))["collector/step"] for _ in range(3)]
    steps += [batch["collector/step"] for batch in queue.samples(8, timeout=PATIENCE)]
    assert np.concatenate(steps).tolist() == list(range(64))


def test_a_policys_priority_is_the_frames_and_a_bad_one_is_the_workers_failure(client):
    def policy():
        return lambda seen, params: {"action": [0], "priority": seen[:, 0] * params["sign"]}

    table = client.create_table("t", 10, sampler="prioritized", alpha=1, eps=0, seed=0)
    collector = client.create_collector("c", "sync", 1, 4, tables=[table])
    collector.publish(params={"sign": 1})
    collector.spawn_workers(1, lambda: Counter(4), policy, max_restarts=0)
    collector.next(PATIENCE)
    assert by_key(table.sample(200), "sample/probability") == pytest.approx(
        {1: 1 / 6, 2: 2 / 6, 3: 3 / 6}
    )
    collector.publish(params={"sign": float("nan")})
    with recorded_warnings():
        with pytest.raises(forebay.InvalidArgument, match='column "priority": the priority at'):
            collector.next(PATIENCE)
        assert len(table) == 4
        client.close()


class TwoCameras(gym.Env):
    observation_space = gym.spaces.Dict(
        left=gym.spaces.Box(0, 255, (20, 20), np.uint8),
        right=gym.spaces.Box(0, 1, (10, 10), np.float32),
        speed=gym.spaces.Box(0, 1, (1,), np.float32),
    )
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_named_image_columns_are_sent_once_and_sampled_as_they_were(client, padding):
    def env():
        limited = gym.wrappers.TimeLimit(TwoCameras(), 50)
        return gym.wrappers.FrameStackObservation(limited, 3, padding_type=padding)

    cameras = ["observation/left", "observation/right"]
    plain = client.create_table("plain", 500, seed=1)
    packed = client.create_table(
        "packed", 500, frame_stack=3, frame_columns=cameras, frame_capacity=600, seed=1
    )
    collector = client.create_collector("c", "async", tables=[plain, packed], total_frames=1200)
    collector.spawn_workers(1, env, num_envs=3).wait(PATIENCE)
    assert_same(packed.sample(3000, n_step=2, gamma=1), plain.sample(3000, n_step=2, gamma=1))
    # Two images of 400 bytes a frame, up to two more of each an episode, and 38 other bytes.
    assert collector.status()["workers"][0]["bytes"] <= 1200 * 838 + 24 * 1600


def test_stock_stubs_reach_slices_priorities_and_deletes(client, tmp_path):
    generate_stubs(tmp_path)
    keys = client.create_table("t", 10, sampler="max_heap").extend(episode(5), writer="env")
    code = """
        import grpc, sys, numpy as np
        from forebay.v1 import service_pb2 as pb, service_pb2_grpc
        daemon = service_pb2_grpc.ForebayStub(grpc.insecure_channel(sys.argv[1]))
        first = int(sys.argv[2])
        keys = [first + 1, first + 4, -1]
        update = pb.UpdatePrioritiesRequest(table="t", keys=keys, priorities=[2, 3, 4])
        print(daemon.UpdatePriorities(update).count)
        options = {"slice_len": 3, "columns": ["x"]}
        request = pb.SampleRequest(table="t", batch_size=1, options=options)
        for column in daemon.Sample(request).columns:
            print(column.name, np.frombuffer(column.data, np.int64).reshape(column.shape).tolist())
        print(daemon.DeleteFrames(pb.DeleteFramesRequest(table="t", keys=[first])).count)
        print(daemon.ClearTable(pb.TableName(table="t")).count)
    """
    output = run_script(code, client.address, keys[0], cwd=tmp_path)
    assert output.splitlines() == ["2", f"sample/key [{keys[1]}]", "x [[1, 2, 3]]", "1", "4"]


@pytest.mark.parametrize("prefetch", [0, 2])
def test_no_timeout_cuts_short_the_building_of_a_large_index_of_starts(client, prefetch):
    table = client.create_table("t", 200_000)
    steps = np.arange(200_000)
    table.extend({"id": steps, "next/done": steps % 100 == 99}, writer="w")
    assert (np.diff(table.sample(8, slice_len=4, timeout=0)["id"]) == 1).all()
    with table.samples(8, slice_len=5, prefetch=prefetch) as samples:
        assert (np.diff(next(samples)["id"]) == 1).all()
