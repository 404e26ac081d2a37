"""Pickled handles, and weights for an actor with its own loop."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forebay
from support import PATIENCE, run_script


@pytest.fixture
def collector(client):
    return client.create_collector("c", "async", tables=[client.create_table("t", 10)])


def test_weights_are_the_last_that_were_published(collector):
    assert collector.weights() is None
    first = collector.publish(params={"epsilon": 0.5})
    assert (collector.weights().version, dict(collector.weights().tensors)) == (first, {})
    large = np.arange(100_000, dtype=np.float32).reshape(100, -1)
    second = collector.publish({"actor": {"0.weight": large, "steps": np.int8(3)}})
    weights = collector.weights(newer_than=first)
    assert (weights.version, weights.params) == (second, {"epsilon": 0.5})
    np.testing.assert_array_equal(weights.tensors["actor/0.weight"], large, strict=True)
    assert weights.tensors["actor/steps"].shape == ()
    assert collector.weights(newer_than=second, timeout=0) is None
    assert collector.weights(newer_than=second, timeout=0.01) is None


def test_newer_than_waits_for_a_version_or_the_collectors_end(client, collector):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(collector.weights, newer_than=1, timeout=PATIENCE)
        versions = [collector.publish(params={"x": x}) for x in (1, 2)]
        assert (versions, waiting.result().params) == ([1, 2], {"x": 2})
        waiting = pool.submit(collector.weights, newer_than=2)
        client.delete_collector("c")
        with pytest.raises(forebay.NotFound):
            waiting.result()


def test_a_workers_token_takes_weights_and_nothing_else(tmp_path):
    for name in "full", "worker":
        (tmp_path / name).write_text(f"{name}-s3cret")
    with forebay.serve(
        token_file=tmp_path / "full", worker_token_file=tmp_path / "worker"
    ) as owner:
        owner.create_collector("c", num_workers=1, frames_per_batch=1).publish({"w": [1.0]})
        actor = forebay.connect(owner.address, token="worker-s3cret")
        collector = actor.collector("c")
        assert collector.weights().tensors["w"].tolist() == [1]
        with pytest.raises(forebay.NotFound):
            actor.collector("other")
        for call in collector.publish, collector.next, collector.batches, lambda: actor.table("t"):
            with pytest.raises(forebay.PermissionDenied, match="needs the full token"):
                call()


def test_pickled_handles_work_in_another_process_and_own_nothing(client, collector, tmp_path):
    collector.publish(params={"x": 7})
    (tmp_path / "handles").write_bytes(pickle.dumps((client, client.table("t"), collector)))
    code = """
        import pickle, sys
        client, table, collector = pickle.load(open(sys.argv[1], "rb"))
        table.add({"x": collector.weights().params["x"]}, wait=False)
        print(client.pid, table.name, len(client.status()["tables"]))
        client.close()
    """
    assert run_script(code, tmp_path / "handles").split() == ["None", "t", "1"]
    assert client.table("t").sample(1)["x"].item() == 7


def test_a_handle_connects_only_on_its_first_use(client, collector):
    table = client.create_table("gone", 1)
    kept = pickle.dumps((table, collector))
    client.delete_table("gone")
    with pytest.raises(forebay.NotFound):
        len(pickle.loads(kept)[0])
    client.close()
    copies = pickle.loads(pickle.dumps(pickle.loads(kept)))
    assert repr(copies) == repr((table, collector))


def test_a_pickle_holds_no_token(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("s3cret")
    with forebay.serve(token_file=tmp_path / "token") as owner:
        by_file = pickle.dumps(owner.create_table("t", 1))
        by_value = pickle.dumps(forebay.connect(owner.address, token="s3cret").table("t"))
        assert b"s3cret" not in by_file + by_value
        assert len(pickle.loads(by_file)) == 0
        copy = pickle.loads(by_value)
        with pytest.raises(forebay.Unauthenticated, match="FOREBAY_TOKEN"):
            len(copy)
        monkeypatch.setenv("FOREBAY_TOKEN", "s3cret")
        assert len(copy) == 0


def test_importing_the_package_imports_none_of_its_extras():
    code = """
        import sys, forebay
        extras = "torch", "torchrl", "stable_baselines3", "minari", "pyarrow", "gymnasium", "tqdm"
        print([name for name in extras if name in sys.modules], hasattr(forebay, "sb4"))
    """
    assert run_script(code).strip() == "[] False"
