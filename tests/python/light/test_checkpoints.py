import fcntl
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import forebay
from daemons import crash
from forebay._client import PROGRAM
from support import PATIENCE, all_rows, is_gone, run_script, start, start_script, wait_until
from toys import Constant, Counter, Troubled, always_one


def test_the_end_of_a_script_loses_nothing(tmp_path):
    script = """
        import sys, forebay
        table = forebay.serve(state_dir=sys.argv[1]).create_table("t", 10)
        table.add({"run": len(table)})
    """
    for _ in range(2):
        run_script(script, tmp_path)
    with forebay.serve(state_dir=tmp_path) as client:
        assert all_rows(client.table("t"))["run"].tolist() == [0, 1]


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_a_private_daemon_saves_however_its_trainer_ends(tmp_path, end):
    script = """
        import sys, time, forebay
        client = forebay.serve(state_dir=sys.argv[1])
        client.create_table("t", 10).add({"x": 1})
        print(client.pid, flush=True)
        time.sleep(1000)
    """
    with start_script(script, tmp_path) as trainer:
        daemon = int(trainer.stdout.readline())
        trainer.send_signal(end)
    wait_until(lambda: is_gone(daemon))
    with forebay.serve(state_dir=tmp_path) as client:
        assert len(client.table("t")) == 1


def test_a_new_daemon_waits_for_one_that_is_saving(tmp_path):
    """This test holds the locks that such a daemon would."""
    folder = os.open(tmp_path, os.O_RDONLY)
    command = [PROGRAM, "serve", "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with (tmp_path / "lock").open("w") as lock:
        for held in folder, lock:
            fcntl.flock(held, fcntl.LOCK_EX)
        with start([*command, f"--state-dir={tmp_path}"], **output) as daemon:
            assert "waiting for the last daemon" in daemon.stdout.readline()
            lock.close()
            os.close(folder)
            assert daemon.stdout.readline().startswith("listening on")
            daemon.terminate()


def test_workers_for_a_collector_that_has_finished_are_warned_of(client):
    collector = client.create_collector("c", "async", frames_per_batch=2, total_frames=2)
    with collector.spawn_workers(1, env=Counter):
        collector.next(PATIENCE)
    with pytest.warns(forebay.WorkerWarning, match="already has its total_frames"):
        collector.spawn_workers(1, env=Counter).close()


def test_a_resumed_run_repeats_neither_its_warm_up_nor_its_seeds(tmp_path):
    batches = []
    for _ in range(2):
        with forebay.serve(state_dir=tmp_path) as client:
            collector = client.create_collector(
                "c", num_workers=1, frames_per_batch=4, init_random_frames=4
            )
            with collector.spawn_workers(1, env=Troubled, policy=always_one, seed=0):
                batches.append(collector.next(PATIENCE))
    first, second = batches
    assert (first["collector/policy_version"] == -1).all()
    assert (second["collector/policy_version"] == 0).all()
    assert first["observation"][0, 0, 1] != second["observation"][0, 0, 1]


def test_damage_is_a_warning_and_then_an_error(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        table = client.create_table("t", 10)
        table.add({"x": 1})
        older = Path(client.checkpoint()["path"])
        table.add({"x": 2})
    os.truncate(tmp_path / "checkpoint-00000002", 100)
    with pytest.warns(forebay.CheckpointWarning, match="checkpoint-00000002 is damaged.*OLDER"):
        client = forebay.serve(state_dir=tmp_path)
    assert len(client.table("t")) == 1
    crash(client)
    older.unlink()
    with pytest.raises(forebay.DataLoss, match="no whole checkpoint"):
        forebay.serve(state_dir=tmp_path)


@contextmanager
def daemon_in(folder, end=signal.SIGTERM):
    flags = [f"--listen=unix:{folder}/s", "--metrics=127.0.0.1:0", f"--state-dir={folder}/state"]
    with start([PROGRAM, "serve", *flags], stdout=subprocess.PIPE, text=True) as daemon:
        assert daemon.stdout.readline().startswith("listening on")
        yield
        daemon.send_signal(end)
    assert daemon.returncode == (0 if end == signal.SIGTERM else -end)


def test_a_connected_trainer_is_warned_of_a_crash(tmp_path_factory):
    folder = tmp_path_factory.mktemp("d")
    with daemon_in(folder, signal.SIGKILL):
        client = forebay.connect(f"unix:{folder}/s")
        table = client.create_table("t", 100)
        client.checkpoint()
        table.add({"x": 1})
    with daemon_in(folder), pytest.warns(forebay.CheckpointWarning, match="back to a checkpoint"):
        assert len(table) == 0


def test_a_trainer_and_its_workers_outlive_their_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("d")
    with daemon_in(folder):
        client = forebay.connect(f"unix:{folder}/s")
        table = client.create_table("t", 100)
        collector = client.create_collector("c", num_workers=1, frames_per_batch=4, tables=[table])
        collector.publish({"action": np.int64([2])}, {"offset": 1})
        workers = collector.spawn_workers(1, env=lambda: Counter(length=100), policy=Constant)
        collector.next(PATIENCE)
        pids = list(workers.pids)
        samples = table.samples(2, slice_len=2)
        next(samples)
    with daemon_in(folder), client:
        batch = collector.next(PATIENCE)
        assert batch["collector/step"].tolist() == [[4, 5, 6, 7]]
        assert (batch["action"] == 3).all()
        assert list(workers.pids) == pids
        assert any([3, 4] in sample["collector/step"].tolist() for sample in samples)


def test_check_judges_a_config_and_touches_nothing(tmp_path):
    config = tmp_path / "forebay.toml"
    command = [PROGRAM, "serve", "--check", "--config", config]
    config.write_bytes(b'\xef\xbb\xbfstate_dir = "state"\r\n[tables.t]\r\ncapacity = 5\r\n')
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert list(tmp_path.iterdir()) == [config]
    config.write_text("[tables.t]\ncapacty = 5\n")
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode != 0
    assert "line 2" in refused.stderr
    assert '"capacity"' in refused.stderr


@pytest.mark.filterwarnings("ignore::forebay.CheckpointWarning")
def test_a_table_that_is_not_written_after_a_crash_is_saved_whole(tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        client.create_table("t", 10).extend({"x": [1, 2]})
        client.checkpoint()
        crash(client)
    with forebay.serve(state_dir=tmp_path) as client:
        client.create_table("other", 10).extend({"x": [3]})
    with forebay.serve(state_dir=tmp_path) as client:
        assert not client.status()["checkpoints"]["restore_warnings"]
        assert all_rows(client.table("t"))["x"].tolist() == [1, 2]
        assert len(client.table("other")) == 1


def test_steps_that_wait_in_a_collector_are_restored_when_tables_have_taken_the_memory(tmp_path):
    options = {"state_dir": tmp_path, "memory_limit": "100 MiB"}
    with forebay.serve(**options) as client:
        collector = client.create_collector("c", num_workers=1, frames_per_batch=200_000)
        with collector.spawn_workers(1, env="CartPole-v1", num_envs=8):
            # The round is far from its end, so its steps wait.
            while collector.status()["workers"][0]["frames"] == 0:
                with pytest.raises(TimeoutError):
                    collector.next(timeout=0.01)
            client.create_table("t", 95).add({"x": np.zeros(2**20, np.uint8)})
            client.checkpoint()
    with forebay.serve(**options) as client:
        assert len(client.table("t")) == 1
