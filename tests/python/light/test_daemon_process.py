"""The daemon and its workers as processes: signals, and a log that nobody reads."""

import fcntl
import os
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest

import forebay
from daemons import metric
from forebay._client import PROGRAM
from support import PATIENCE, is_gone, run, start, wait_until
from toys import Counter

WARNINGS = [signal.SIGUSR1, signal.SIGUSR2]


def test_signals_that_ask_for_no_stop_end_neither_the_daemon_nor_its_workers(client):
    collector = client.create_collector("c", num_workers=2, frames_per_batch=2)
    command = [PROGRAM, "work", f"--server={client.address}", "--collector=c", "--env=CartPole-v1"]
    with collector.spawn_workers(1, "native:CartPole-v1"), start(command) as supervisor:
        collector.next(PATIENCE)
        pids = [worker["pid"] for worker in collector.status()["workers"]]
        for pid in [*pids, supervisor.pid]:
            for number in WARNINGS:
                os.kill(pid, number)
        others = [signal.SIGALRM, signal.SIGIO, signal.SIGPIPE, signal.SIGTTOU, signal.SIGRTMIN]
        for number in WARNINGS + others:
            os.kill(client.pid, number)
        for _ in range(3):
            assert collector.next(PATIENCE)["collector/mask"].all()
        assert [worker["pid"] for worker in collector.status()["workers"]] == pids
        supervisor.terminate()
    assert supervisor.returncode == 0


@pytest.mark.parametrize("end", ["SIGHUP", "SIGQUIT", "SIGXCPU", "SIGPWR"])
def test_signals_that_ask_for_a_stop_get_a_last_checkpoint(end, tmp_path):
    with forebay.serve(state_dir=tmp_path) as client:
        client.create_table("t", 10).add({"x": 1})
        os.kill(client.pid, signal.Signals[end])
        wait_until(lambda: is_gone(client.pid))
    with forebay.serve(state_dir=tmp_path) as client:
        assert len(client.table("t")) == 1


@pytest.mark.parametrize("long_before", [False, True])
def test_closing_a_daemon_that_was_killed_unsaved_raises_once(long_before, tmp_path):
    client = forebay.serve(state_dir=tmp_path)
    os.kill(client.pid, signal.SIGKILL)
    wait_until(lambda: not long_before or is_gone(client.pid))
    with pytest.raises(forebay.DataLoss, match=r"did not save.*SIGKILL"):
        client.close()
    client.close()


def test_a_worker_that_starts_while_the_daemon_is_paused_waits_for_it(client, tmp_path):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=2)
    daemon = client.pid

    def pause():
        """For longer than the worker's connect timeout."""
        os.kill(daemon, signal.SIGSTOP)
        threading.Timer(4, os.kill, [daemon, signal.SIGCONT]).start()

    def load(trainer=os.getpid()):  # noqa: B008
        if os.getpid() != trainer and not (tmp_path / "paused").exists():
            (tmp_path / "paused").touch()
            pause()
        return Counter

    class PausesWhenLoaded:
        def __call__(self):
            return Counter()

        def __reduce__(self):
            return load, ()

    with collector.spawn_workers(1, PausesWhenLoaded(), timeout=1, max_restarts=0):
        assert collector.next(PATIENCE)["collector/mask"].all()
    assert (tmp_path / "paused").exists()


@contextmanager
def unread_daemon(*flags):
    """Its standard error is a small pipe. Yields the process and its address."""
    command = [PROGRAM, "serve", "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", *flags]
    with start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as daemon:
        fcntl.fcntl(daemon.stderr, fcntl.F_SETPIPE_SZ, 4096)
        yield daemon, daemon.stdout.readline().removeprefix("listening on ").strip()


@pytest.fixture
def flooded(tmp_path):
    """Each checkpoint logs its long path. Yields the process, a client and the number of lines."""
    with unread_daemon(f"--state-dir={tmp_path.joinpath(*['d' * 250] * 14)}") as (daemon, address):
        client = forebay.connect(address)
        lines = 0
        while client.status(PATIENCE)["dropped_log_lines"] < 3:
            client.checkpoint(PATIENCE)
            lines += 1
        yield daemon, client, lines


def test_a_daemon_whose_log_nobody_reads_counts_what_it_drops_and_still_stops(flooded):
    daemon, client, _ = flooded
    assert metric(client, "log_dropped_lines_total") == 3
    daemon.terminate()
    assert daemon.wait(PATIENCE) == 0


def test_a_late_reader_is_told_where_lines_are_missing(flooded):
    daemon, _, lines = flooded
    for _ in range(lines - 3):
        assert "saved" in daemon.stderr.readline()
    assert "3 lines are missing" in daemon.stderr.readline()
    daemon.terminate()


def test_grpcs_own_messages_do_not_block_the_daemon(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=x"
    run(*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key)
    with unread_daemon(f"--tls-cert={cert}", f"--tls-key={key}") as (daemon, address):
        host, port = address.split(":")
        # gRPC logs a line for each client that has forgotten TLS.
        for _ in range(100):
            with socket.create_connection((host, int(port)), PATIENCE) as plain:
                plain.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
                while plain.recv(4096):
                    pass
        assert forebay.connect(address, PATIENCE, tls_ca=cert).status()["pid"] == daemon.pid
        daemon.terminate()
        assert daemon.wait(PATIENCE) == 0
