"""GPU batches, through a build of the module that has the simulated CUDA runtime."""

from support import ROOT, run_script

SIMULATED = f"""
        import sys
        sys.path.insert(0, {str(ROOT / "build/tests")!r})
        import forebay, numpy as np, pickle
"""


def test_batches_and_samples_go_to_the_gpu_and_back():
    code = """
        with forebay.serve() as client:
            collector = client.create_collector("c", "sync", 1, 4, device="cuda")
            collector.spawn_workers(1, "native:CartPole-v1")
            batch = collector.next()
            print(batch.device, batch["observation"], np.asarray(batch["collector/step"]).tolist())
            table = client.create_table("t", 10)
            table.extend(batch)
            sample = next(table.samples(8, device="cuda:1"))
            print(sample["action"].__dlpack_device__(), type(sample["sample/key"]).__name__)
            host = sample.to("cpu", non_blocking=True)
            print((host["collector/step"] == sample["sample/key"]).all(), host.is_pinned())
            print(pickle.loads(pickle.dumps(sample)).device)
    """
    assert run_script(SIMULATED + code).splitlines() == [
        "cuda:0 DeviceArray(float32[1,4,4], device='cuda:0') [[0, 1, 2, 3]]",
        "(2, 1) ndarray",
        "True True",
        "cuda:1",
    ]


def test_dlpack_gives_the_kind_of_capsule_that_was_asked_for():
    code = """
        column = forebay.Batch({"x": [1.0]}, device="cuda")["x"]
        for options in {}, {"stream": 1, "max_version": (1, 0)}, {"stream": -1}:
            print(repr(column.__dlpack__(**options)).split('"')[1])
    """
    assert run_script(SIMULATED + code).split() == ["dltensor", "dltensor_versioned", "dltensor"]
