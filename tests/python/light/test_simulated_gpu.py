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


def test_prioritized_slices_go_to_the_gpu_and_priorities_come_from_it():
    code = """
        with forebay.serve() as client:
            table = client.create_table("t", 10, sampler="prioritized", alpha=1, eps=0)
            table.extend({"x": range(4)})
            for priorities in [0.0, 1.0], [[0.0], [1.0]]:
                on_gpu = forebay.Batch({"p": priorities}, device="cuda")["p"]
                print(table.update_priorities([0, 1], on_gpu), end=" ")
            sample = table.sample(2, slice_len=3, device="cuda")
            print(sample["sample/weight"], np.asarray(sample["x"]).tolist(), sample["sample/key"])
    """
    assert run_script(SIMULATED + code).strip() == (
        "2 2 DeviceArray(float32[2], device='cuda:0') [[1, 2, 3], [1, 2, 3]] [1 1]"
    )


def test_dlpack_gives_the_kind_of_capsule_that_was_asked_for():
    code = """
        column = forebay.Batch({"x": [1.0]}, device="cuda")["x"]
        for options in {}, {"stream": 1, "max_version": (1, 0)}, {"stream": -1}:
            print(repr(column.__dlpack__(**options)).split('"')[1])
    """
    assert run_script(SIMULATED + code).split() == ["dltensor", "dltensor_versioned", "dltensor"]
