"""forebay top and forebay health, and what a service manager is told."""

import fcntl
import os
import pty
import re
import select
import signal
import socket
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest

import forebay
from support import PATIENCE, ROOT, run, start

PROGRAM = ROOT / "build/bin/forebay"


def failure_of(*arguments):
    done = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True)
    assert done.returncode != 0
    return done.stderr


@contextmanager
def top_on_a_terminal(address, rows=24):
    """Yields the process, the terminal, and a function that reads up to some text."""
    outer, inner = pty.openpty()
    fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", rows, 80, 0, 0))

    def read_until(text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([outer], [], [], PATIENCE)[0], seen
            seen += os.read(outer, 1)
        return seen.decode()

    command = ["setsid", "--ctty", PROGRAM, "top", "--interval=0.02", f"--server={address}"]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], inner)
    try:
        with start(command, env={**os.environ, "TERM": "xterm"}, **streams) as top:
            yield top, outer, read_until
    finally:
        os.close(outer)
        os.close(inner)


def test_top_prints_plain_pages_of_a_running_collector(client):
    replay = client.create_table("replay", 1000)
    collector = client.create_collector("train", "async", tables=["replay"])
    with collector.spawn_workers(1, "native:CartPole-v1", "mlp") as workers:
        replay.sample(1, timeout=PATIENCE)
        text = run(PROGRAM, "top", "--count=2", "--interval=0.05", f"--server={client.address}")
        assert len(re.findall(rf"(?m)^ +0 \w+ .* 0 +{workers.pids[0]} ", text)) == 2
    assert text.count('"replay" on cpu') == 2
    assert "\x1b" not in text


@pytest.mark.parametrize("ending", [b"q", b"\x03"])
def test_top_fits_a_terminal_and_leaves_it_as_it_was(client, ending):
    for number in range(20):
        client.create_table(f"table {number}", 1)
    with top_on_a_terminal(client.address, rows=10) as (top, terminal, read_until):
        read_until("\x1b[H")
        assert read_until("\x1b[H").count("\n") == 9
        assert not termios.tcgetattr(terminal)[3] & termios.ECHO
        os.write(terminal, ending)
        read_until("\x1b[?1049l")
        assert top.wait(PATIENCE) == 0
        assert termios.tcgetattr(terminal)[3] & termios.ECHO


def test_top_follows_a_daemon_through_a_restart(tmp_path):
    address = f"unix:{tmp_path}/s"
    first = forebay.serve(listen=address)
    with first, top_on_a_terminal(address) as (_, terminal, read_until):
        read_until("connections")
        first.close()
        read_until("trying again")
        with forebay.serve(listen=address) as second:
            second.create_table("afterwards", 1)
            read_until("afterwards")
            os.write(terminal, b"q")
            read_until("\x1b[?1049l")


def test_health_needs_no_token_and_top_does(tmp_path):
    (tmp_path / "token").write_text("s3cret")
    server = f"--server=unix:{tmp_path}/s"
    with forebay.serve(listen=f"unix:{tmp_path}/s", token_file=tmp_path / "token"):
        assert run(PROGRAM, "health", server) == "serving\n"
        assert run(PROGRAM, "health", server, env={"FOREBAY_TOKEN": "not a tökén"}) == "serving\n"
        assert "token" in failure_of("top", server)
    assert f"{tmp_path}/s" in failure_of("health", server, "--timeout=0.05")


@pytest.mark.parametrize("flag", ["--interval=nan", "--interval=0", "--count=0"])
def test_a_wrong_flag_of_top_is_named(flag, tmp_path):
    assert flag.split("=")[0] in failure_of("top", f"--server=unix:{tmp_path}/s", flag)


@pytest.mark.parametrize("abstract", [False, True])
def test_a_service_manager_hears_when_the_daemon_listens_and_when_it_stops(abstract, tmp_path):
    name = f"{tmp_path}/n"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + name)
        manager.settimeout(PATIENCE)
        command = [PROGRAM, "serve", "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"]
        with start(command, env={**os.environ, "NOTIFY_SOCKET": "@" * abstract + name}) as daemon:
            ready, status = manager.recv(4096).decode().splitlines()
            assert ready == "READY=1"
            forebay.connect(status.removeprefix("STATUS=listening on ")).close()
            daemon.send_signal(signal.SIGTERM)
            assert manager.recv(4096).startswith(b"STOPPING=1\n")


def test_a_private_daemon_does_not_speak_for_its_trainers_service(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{tmp_path}/n")
        monkeypatch.setenv("NOTIFY_SOCKET", manager.getsockname())
        forebay.serve().close()
        assert not select.select([manager], [], [], 0)[0]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"backend": "slurm"}, forebay.InvalidArgument, 'must be "local" or "ray"'),
        ({"ray_options": {}}, forebay.InvalidArgument, 'needs backend="ray"'),
        ({"backend": "ray"}, forebay.FailedPrecondition, r"call ray.init\(\) first"),
    ],
)
def test_a_backend_that_cannot_be_used_is_refused(client, options, error, cause):
    collector = client.create_collector("train", num_workers=1, frames_per_batch=1)
    with pytest.raises(error, match=cause):
        collector.spawn_workers(1, "native:CartPole-v1", **options)
