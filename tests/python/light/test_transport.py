"""The same-host path as processes meet it. The C++ tests have its bytes and its GPU faults."""

import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import forebay
from forebay._client import PROGRAM
from support import PATIENCE, numbers_of, run_script, start, start_script, wait_until

ROWS = {"x": np.arange(1000).repeat(100).reshape(1000, 100)}

# Checks a batch of ROWS, and prints how it came.
SAMPLE_AND_TELL = """
    with forebay.connect(sys.argv[1]) as client:
        table = client.create_table("t", 1000)
        keys = table.extend({"x": range(1000)})
        for batch in table.sample(9), next(table.samples(9)):
            assert (keys[batch["x"]] == batch["sample/key"]).all()
        print(client.transport, client.transport_status()["reason"])
    try:
        forebay.connect(sys.argv[1], transport="shared")
    except forebay.FailedPrecondition as error:
        print(error)
"""


def filled(client):
    table = client.create_table("t", 1000)
    table.extend(ROWS)
    return table


def is_right(batch):
    return (batch["x"] == numbers_of(batch["sample/key"])[:, None]).all()


def test_it_is_chosen_unasked_shown_and_can_be_refused(client):
    assert client.transport == "shared_memory"
    table = filled(client)
    remote = forebay.connect(client.address, transport="grpc")
    assert is_right(table.sample(5))
    assert is_right(remote.table("t").sample(5))
    assert client.transport_status() == {
        "transport": "shared_memory",
        "reason": "",
        "batches": {"grpc": 0, "shared_memory": 1, "cuda_ipc": 0},
        "copied": 0,
    }
    assert (remote.transport, remote.transport_status()["batches"]["grpc"]) == ("grpc", 1)
    with pytest.raises(forebay.InvalidArgument, match='transport is "shm"; it must be one of'):
        forebay.connect(client.address, transport="shm")


def test_writing_to_a_batch_changes_no_other(client):
    table = filled(client)
    with table.samples(10) as samples:
        for _ in range(2000):
            batch = next(samples)
            assert is_right(batch)
            batch["x"][:] = -1


@pytest.mark.parametrize(
    ("limit", "reason"), [(0, "limit is 0"), (1000, "raise shared_memory_limit")]
)
def test_too_little_shared_memory_falls_back_or_if_forced_spends_nothing(limit, reason):
    with forebay.serve(shared_memory_limit=limit) as client:
        queue = client.create_table("q", 9, sampler="fifo", max_times_sampled=1)
        queue.extend({"x": range(9)})
        with pytest.raises(forebay.Error, match=reason):
            forebay.connect(client.address, transport="shared").table("q").sample(3)
        assert queue.sample(3)["x"].tolist() == [0, 1, 2]
        assert client.transport == "grpc"
        assert reason in client.transport_status()["reason"]


def test_a_client_with_no_descriptor_for_a_ring_loses_no_frame(client):
    code = """
        import os, resource, sys, forebay
        client = forebay.connect(sys.argv[1])
        queue = client.create_table("q", 99, sampler="fifo", max_times_sampled=1)
        queue.extend({"x": range(99)})
        samples = queue.samples(3, prefetch=0)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        frames = [x for _ in range(33) for x in next(samples)["x"]]
        print(frames == list(range(99)), client.transport, flush=True)
        os._exit(0)
    """
    assert run_script(code, client.address).split() == ["True", "grpc"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_map_and_gets_the_same_by_grpc():
    # That user may be unable to read the packages, so nothing may be imported late.
    code = "\n    import os, sys, forebay\n    os.setuid(65534)\n    sys.meta_path.clear()"
    with forebay.serve(allowed_users=["nobody"]) as client:
        shown, forced = run_script(code + SAMPLE_AND_TELL, client.address).splitlines()
    assert shown.startswith("grpc the daemon runs as another user")
    assert forced.startswith('the transport cannot be "shared": the daemon runs as another user')


def test_a_daemon_in_a_container_is_reached_by_grpc():
    contain = ["unshare", "--pid", "--mount-proc", "--kill-child"]
    if subprocess.run([*contain, "true"], capture_output=True).returncode != 0:
        pytest.skip("this process may not make a PID namespace")
    command = [*contain, PROGRAM, "serve", "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"]
    with start(command, stdout=subprocess.PIPE, text=True) as daemon:
        address = daemon.stdout.readline().split()[-1]
        output = run_script("\n    import sys, forebay" + SAMPLE_AND_TELL, address)
        daemon.kill()
    shown, forced = output.splitlines()
    assert shown.startswith("grpc the daemon ")
    assert forced.startswith('the transport cannot be "shared"')


def test_a_frozen_trainer_blocks_nobody_and_a_dead_one_leaves_nothing(client):
    table = filled(client)
    code = """
        import signal, sys, forebay
        table = forebay.connect(sys.argv[1]).table("t")
        samples = table.samples(100)
        held = [(next(samples), table.sample(100)) for _ in range(300)]
        print("holding", flush=True)
        signal.pause()
    """
    files = f"/proc/{client.pid}/fd"
    before = len(os.listdir(files))
    with start_script(code, client.address) as trainer:
        assert trainer.stdout.readline() == "holding\n"
        trainer.send_signal(signal.SIGSTOP)
        assert client.status()["sharing"]["leases"] == 2
        with table.samples(100, timeout=PATIENCE) as samples:
            assert all(is_right(next(samples)) for _ in range(300))
        trainer.kill()
    wait_until(lambda: client.status()["sharing"]["leases"] == 0)
    assert client.status()["sharing"]["bytes"] == 0
    wait_until(lambda: len(os.listdir(files)) <= before)


def test_a_batch_kept_from_a_closed_stream_keeps_little_else(client):
    table = filled(client)
    with table.samples(10, prefetch=500) as samples:
        kept = next(samples)
        wait_until(lambda: client.transport_status()["batches"]["shared_memory"] > 400)
    address = kept["x"].ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        first, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if first <= address < end:
            break
    assert "memfd:forebay" in line
    wait_until(lambda: client.status()["sharing"]["leases"] == 0)
    # Pages that were freed read as zeros, and hardly any row does.
    ring = np.frombuffer(ctypes.string_at(first, end - first), np.int64)
    assert np.count_nonzero(ring) < 5 * kept["x"].size
    assert is_right(kept)


def test_closing_a_client_gives_its_rings_back_but_not_its_batches(client):
    filled(client)
    with forebay.connect(client.address) as trainer:
        batch = trainer.table("t").sample(5)
        assert client.status()["sharing"]["bytes"] > 0
    wait_until(lambda: client.status()["sharing"]["bytes"] == 0)
    assert is_right(batch)


def test_a_client_shares_again_with_a_daemon_that_has_restarted(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        trainer = forebay.connect(client.address)
        filled(client)
        old = trainer.table("t").sample(5)
    with forebay.serve(listen=client.address, state_dir=tmp_path):

        def shares():
            with contextlib.suppress(forebay.Unavailable):
                assert is_right(trainer.table("t").sample(5))
                return trainer.transport == "shared_memory"

        wait_until(shares)
    assert is_right(old)


def test_a_batch_held_across_a_fork_stays_whole_on_both_sides(client):
    filled(client)
    code = """
        import os, sys, forebay
        table = forebay.connect(sys.argv[1]).table("t")
        kept_by_child, kept_by_parent = table.sample(50), table.sample(50)
        expected = kept_by_child["x"].copy(), kept_by_parent["x"].copy()
        (released, say_released), (sampled, say_sampled) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            del kept_by_parent
            os.write(say_released, b".")
            os.read(sampled, 1)
            os._exit(0 if (kept_by_child["x"] == expected[0]).all() else 1)
        del kept_by_child
        os.read(released, 1)
        later = [table.sample(50) for _ in range(5)]
        os.write(say_sampled, b".")
        print(os.waitpid(child, 0)[1], (kept_by_parent["x"] == expected[1]).all())
    """
    assert run_script(code, client.address).split() == ["0", "True"]


def test_forks_do_not_wear_the_path_out(client):
    filled(client)
    code = """
        import os, sys, forebay
        client = forebay.connect(sys.argv[1], transport="shared")
        table = client.table("t")
        samples = table.samples(500, prefetch=2)
        kept = []
        for _ in range(25):
            kept += [table.sample(1), next(samples)]
            # Enough of the stream for one whole block, however its batches were grouped.
            dropped = table.sample(500), next(samples), next(samples), next(samples)
            if (child := os.fork()) == 0:
                os._exit(0)
            os.waitpid(child, 0)
            del dropped
            for _ in range(8):
                next(samples), table.sample(500)
        print(all((batch["x"] == batch["sample/key"][:, None] % 2**24).all() for batch in kept))
        print(client.transport_status()["copied"])
    """
    right, copied = run_script(code, client.address).split()
    assert right == "True"
    assert int(copied) < 50
