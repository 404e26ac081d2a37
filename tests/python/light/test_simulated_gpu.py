"""GPU batches, through a build of the module that has the simulated CUDA runtime."""

import os
import subprocess

import grpc
import pytest

import forebay
from support import (
    ON_A_STREAM,
    PATIENCE,
    ROOT,
    SIMULATED,
    run_script,
    start,
    start_script,
    wait_until,
)


def test_batches_and_samples_go_to_the_gpu_and_back():
    code = """
        with forebay.serve() as client:
            collector = client.create_collector("c", "sync", 1, 4, device="cuda")
            collector.spawn_workers(1, "native:CartPole-v1")
            batch = collector.next()
            print(batch.device, batch["observation"], np.asarray(batch["collector/step"]).tolist())
            table = client.create_table("t", 10)
            keys = table.extend(batch)
            sample = next(table.samples(8, device="cuda:1"))
            print(sample["action"].__dlpack_device__(), type(sample["sample/key"]).__name__)
            host = sample.to("cpu", non_blocking=True)
            print((keys[host["collector/step"]] == sample["sample/key"]).all(), host.is_pinned())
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
            keys = table.extend({"x": range(4), "next/done": [False] * 4}, writer="env")
            for priorities in [0.0, 1.0], [[0.0], [1.0]]:
                on_gpu = forebay.Batch({"p": priorities}, device="cuda")["p"]
                print(table.update_priorities(keys[:2], on_gpu), end=" ")
            sample = table.sample(2, slice_len=3, device="cuda")
            starts = sample["sample/key"] - keys[0]
            print(sample["sample/weight"], np.asarray(sample["x"]).tolist(), starts)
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


def test_a_gpu_table_reaches_a_gpu_trainer_by_cuda_ipc():
    code = """
        with forebay.serve() as client:
            cast = [forebay.DTypeCast("x", "float32", scale=0.5), forebay.DeviceCast("cuda:1")]
            table = client.create_table("t", 10, device="auto", transforms=cast)
            table.extend({"nested": {"y": range(4)}, **forebay.Batch({"x": range(4)}, 1, "cuda:1")})
            sample = next(table.samples(8))
            print(table.status()["device"], sample.device, client.transport)
        print((np.asarray(sample["x"]) * 2 == sample["sample/key"] % 2**24).all())
    """
    assert run_script(SIMULATED + code).split() == ["cuda:1", "cuda:1", "cuda_ipc", "True"]


def test_a_borrowers_stream_waits_for_the_values_and_their_memory_waits_for_it():
    code = """
        c.pythonapi.PyCapsule_GetPointer.restype = c.c_void_p
        borrower, side = (c.c_void_p(sim.sim_new_stream()) for _ in range(2))
        batch = forebay.Batch({"x": [7]}).to("cuda", non_blocking=True)
        capsule = batch["x"].__dlpack__(stream=borrower.value)
        tensor = c.pythonapi.PyCapsule_GetPointer(c.py_object(capsule), b"dltensor")
        data = c.c_void_p.from_address(tensor)
        first, second = c.c_int64(), c.c_int64()
        sim.sim_copy(c.byref(first), data, c.c_size_t(8), borrower)
        sim.sim_finish(borrower)
        batch.record_stream(side.value)
        sim.sim_copy(c.byref(second), data, c.c_size_t(8), side)
        del batch, capsule
        print(second.value)
        others = [forebay.Batch({"x": [8]}, device="cuda") for _ in range(3)]
        sim.sim_finish(side)
        print(first.value, second.value)
    """
    assert run_script(SIMULATED + ON_A_STREAM + code).split() == ["0", "7", "7"]


def test_a_fatal_error_fails_the_health_check_and_ends_the_daemon():
    command = [
        ROOT / "build/tests/forebay_sim",
        "serve",
        "--listen=127.0.0.1:0",
        "--metrics=127.0.0.1:0",
    ]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with start(command, env={**os.environ, "CUDA_SIM_FAULT": "kernel 719 1"}, **options) as daemon:
        address = daemon.stdout.readline().split()[-1]
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            health = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=PATIENCE)
            # HealthCheckResponse's one field: 1 is SERVING, and 2 NOT_SERVING.
            assert next(health) == b"\x08\x01"
            table = forebay.connect(address).create_table("t", 9, device="cuda")
            table.add({"x": 1})
            with pytest.raises(forebay.Error, match="CUDA error 719"):
                table.sample(1)
            assert next(health) == b"\x08\x02"
        assert daemon.wait(PATIENCE) == 1
        assert "stopped by a fatal CUDA error: cudaEventSynchronize" in daemon.stderr.read()


def test_pinned_memory_waits_for_an_upload_on_the_default_stream():
    code = """
        array = forebay.Batch({"x": [7]}).pin_memory()["x"]
        uploaded = c.c_int64()
        sim.sim_copy(c.byref(uploaded), c.c_void_p(array.ctypes.data), c.c_size_t(8), None)
        del array
        others = [forebay.Batch({"x": [8]}).pin_memory() for _ in range(3)]
        sim.sim_finish(None)
        print(uploaded.value)
    """
    assert run_script(SIMULATED + ON_A_STREAM + code).strip() == "7"


def test_a_loop_over_out_never_waits_and_its_writes_stay_there():
    code = """
        with forebay.serve() as client:
            table = client.create_table("t", 99, "cuda", "prioritized", alpha=1, eps=0)
            def step(t):
                now = np.float32([t, t + 100])
                columns = {"observation": now, "next/observation": now + 1, "next/reward": [1, 1]}
                return forebay.Batch({**columns, "next/done": [False, False]}, device="cuda")
            steps = [step(t) for t in range(30)]
            on_gpu = forebay.Batch({"mask": [True, False], "p": [3.0, 4.0]}, device="cuda")
            table.add_step(steps[0], mask=on_gpu["mask"], priorities=on_gpu["p"])
            draw = {"n_step": 2, "gamma": 0.5}
            table.add_step(steps[1], mask=on_gpu["mask"])
            out = table.empty_batch(2, device="cuda", **draw)
            samples, before = table.samples(2, out=out, **draw), waits()
            for columns, _ in zip(steps[2:], samples):
                table.add_step(dict(columns), mask=on_gpu["mask"], wait=False)
                table.update_priorities(out["sample/key"], on_gpu["p"], wait=False)
            table.flush()
            print(waits() - before, client.status()["sharing"]["cuda_ipc_writes"], len(table))
            sample = table.sample(300, **draw)
            covered = sample["next/observation"] - sample["observation"]
            assert (covered == np.minimum(2, 30 - sample["observation"])).all()
            print(sample["next/reward"].max(), sample["observation"].max() < 30)
    """
    assert run_script(SIMULATED + ON_A_STREAM + code).split() == ["0", "30", "30", "1.5", "True"]


def test_gpu_columns_of_another_dtype_are_converted_or_refused_as_the_hosts_are():
    code = """
        with forebay.serve() as client:
            table = client.create_table("t", 9, "cuda", "fifo", max_times_sampled=1)
            table.extend({"x": np.uint8([1]), "next/reward": [0.0]})
            for x, reward in (2, 0.5), (256, 0.5), (3, 1e39):
                try:
                    table.extend(forebay.Batch({"x": [x], "next/reward": [reward]}, device="cuda"))
                except forebay.InvalidArgument as error:
                    print(str(error).split('"')[3])
            print(table.sample(len(table))["x"].tolist())
    """
    assert run_script(SIMULATED + code).splitlines() == ["x", "next/reward", "[1, 2]"]


def test_a_dead_trainers_gpu_rings_are_reclaimed():
    trainer = """
        import signal
        table = forebay.connect(sys.argv[1]).table("t")
        rows = forebay.Batch({"x": range(1000)}, device="cuda")
        table.extend(rows)
        samples = table.samples(100, out=table.empty_batch(100, device="cuda"))
        next(samples)
        table.extend(rows, wait=False)
        print("training", flush=True)
        signal.pause()
    """
    daemon = """
        with forebay.serve() as client:
            client.create_table("t", 5000, "cuda")
            print(client.address, flush=True)
            sys.stdin.read()
    """
    with start_script(SIMULATED + daemon, stdin=subprocess.PIPE) as owner:
        client = forebay.connect(owner.stdout.readline().strip())
        with start_script(SIMULATED + trainer, client.address) as process:
            assert process.stdout.readline() == "training\n"
            sharing = client.status()["sharing"]
            assert sharing["cuda_ipc_writes"] > 0
            assert sharing["cuda_ipc_batches"] > 0
            assert sharing["bytes"] >= 4 << 20
            process.kill()
        wait_until(lambda: client.status()["sharing"]["bytes"] == 0)
        client.close()


def test_a_copy_of_out_keeps_its_values_on_any_device():
    code = """
        with forebay.serve() as client:
            table = client.create_table("t", 8, "cuda", "fifo", max_times_sampled=1)
            table.extend({"x": range(8)})
            for device in "cpu", "cuda":
                out = table.sample(2, out=table.empty_batch(2, device=device))
                kept = forebay.Batch(out, device=device)
                table.sample(2, out=out)
                print(*np.asarray(kept["x"]), *np.asarray(out["x"]))
    """
    assert run_script(SIMULATED + code).split() == list("01234567")
