import os
import subprocess
import sys
from pathlib import Path

import pytest

import forebay
from forebay import _client, _core
from support import PATIENCE, run, start_script, wait_until


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "full").write_text("full-s3cret\n")
    (tmp_path / "worker").write_text("worker-s3cret\n")
    return {"token_file": tmp_path / "full", "worker_token_file": tmp_path / "worker"}


@pytest.fixture
def pair(tmp_path):
    """A self-signed certificate, for a name that is not the daemon's address."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=x"
    run(*request.split(), "-addext", "subjectAltName=DNS:daemon.test", "-out", cert, "-keyout", key)
    return {"tls_cert": cert, "tls_key": key}


def one_worker(client, name="train", **options):
    collector = client.create_collector(name, num_workers=1, frames_per_batch=4)
    return collector, collector.spawn_workers(1, "native:CartPole-v1", **options)


def test_each_refusal_has_its_class(tokens, monkeypatch):
    with forebay.serve(**tokens) as client:
        with pytest.raises(forebay.Unauthenticated, match="FOREBAY_TOKEN"):
            forebay.connect(client.address)
        with pytest.raises(forebay.PermissionDenied, match="needs the full token"):
            forebay.connect(client.address, token_file=tokens["worker_token_file"]).status()
        monkeypatch.setenv("FOREBAY_TOKEN", "full-s3cret")
        assert forebay.connect(client.address).status()["pid"] == client.pid
        with pytest.raises(forebay.Unauthenticated, match="not the daemon's"):
            forebay.connect(client.address, token="wrong")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"token": b"s3cret"}, "token must be a str"),
        ({"token": "s3cret\ud800"}, "printable ASCII"),
        ({"token": "s3cret\0"}, "printable ASCII"),
        ({"token": ""}, "token is empty"),
        ({"token": "s3cret", "token_file": "f"}, "not both"),
        ({"tls_cert": "f"}, "go together"),
        ({"tls_ca": 1}, "must be a path"),
        ({"insecure": "no"}, "True or False"),
        ({"reconnect_timeout": -1}, "reconnect_timeout is -1"),
        ({"keepalive_timeout": float("nan")}, "keepalive_timeout is nan"),
    ],
)
def test_a_wrong_option_is_named_and_a_token_is_not_shown(client, options, cause):
    with pytest.raises(forebay.InvalidArgument, match=cause) as raised:
        forebay.connect(client.address, **options)
    assert "s3cret" not in str(raised.value)


def test_workers_inherit_the_clients_options_or_take_their_own_token(tokens, pair):
    own = {"tls_client_cert": pair["tls_cert"], "tls_client_key": pair["tls_key"]}
    with forebay.serve(tls_client_ca=pair["tls_cert"], **tokens, **pair, **own) as owner:
        options = {"tls_ca": pair["tls_cert"], "tls_server_name": "daemon.test", **pair}
        with forebay.connect(owner.address, token="full-s3cret", **options) as client:
            with pytest.raises(forebay.Unauthenticated):
                one_worker(client, token="wrong")
            for name, token in ("a", None), ("b", "worker-s3cret"):
                collector, workers = one_worker(client, name, token=token)
                assert collector.next(PATIENCE).shape == (1, 4)
                for part in "cmdline", "environ":
                    assert b"s3cret" not in Path(f"/proc/{workers.pids[0]}/{part}").read_bytes()
        # A private daemon's workers get the worker's token, so they can do without the other.
        tokens["token_file"].unlink()
        assert one_worker(owner)[0].next(PATIENCE).shape == (1, 4)


def test_a_config_files_token_tls_and_socket_reach_both_kinds_of_client(tokens, pair, tmp_path):
    config = tmp_path / "forebay.toml"
    config.write_text("".join(f"{key} = '{path}'\n" for key, path in (tokens | pair).items()))
    with forebay.serve(config, listen=f"unix:{tmp_path}/socket") as client:
        table = client.create_table("t", 9)
        client.create_collector("train", "async", tables=[table], total_frames=5)
        command = [sys.executable, "-m", "forebay.worker", "--server", client.address]
        command += ["--collector=train", "--env=native:CartPole-v1", "--reconnect-timeout=0"]
        command += [f"--tls-ca={pair['tls_cert']}", "--tls-server-name=daemon.test"]
        for flags, cause in ([], "needs a token"), (["--token", "s3cret"], "never goes on"):
            refused = subprocess.run(command + flags, capture_output=True, text=True)
            assert refused.returncode != 0
            assert cause in refused.stderr
            assert "s3cret" not in refused.stderr
        run(*command, env=os.environ | {"FOREBAY_WORKER_TOKEN": "worker-s3cret"})
        assert len(table) == 5


def test_a_checkpoint_needs_a_state_dir(client):
    with pytest.raises(forebay.FailedPrecondition, match="state_dir"):
        client.checkpoint(timeout=PATIENCE)


def test_closing_raises_once_if_the_last_checkpoint_fails(client, tmp_path, monkeypatch):
    """A script stands in for that daemon, and lends the address of a real one."""
    program = tmp_path / "daemon"
    program.write_text(f"""#!/bin/sh
        trap 'echo failed with 8: the disk is full; exit 1' TERM
        echo 'options state_dir: "d"'
        echo 'listening on {client.address}'
        while :; do sleep 1 & wait; done
    """)
    program.chmod(0o700)
    monkeypatch.setattr(_client, "PROGRAM", program)
    failing = forebay.serve()
    with pytest.raises(forebay.DataLoss, match="the disk is full"):
        failing.close()
    failing.close()


def test_what_a_restore_found_wrong_is_a_warning(monkeypatch):
    status = {"checkpoints": {"restore_warnings": ["one", "two"]}}
    monkeypatch.setattr(_core.Client, "status", lambda self, timeout: status)
    with pytest.warns(forebay.CheckpointWarning) as caught:
        forebay.serve().close()
    assert [(str(w.message), w.filename) for w in caught] == [("one", __file__), ("two", __file__)]


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/socket"])
def test_a_trainer_frozen_amid_large_samples_is_dropped(listen, tmp_path):
    code = """
        import os, signal, sys, forebay
        table = forebay.connect(sys.argv[1], transport="grpc").table("t")
        samples = table.samples(4000, prefetch=8)
        for _ in range(20):
            next(samples)
        os.kill(os.getpid(), signal.SIGSTOP)
    """
    with forebay.serve(listen=listen.format(tmp_path), keepalive_timeout=6) as client:
        client.create_table("t", 1).add({"x": [0.0] * 1000})
        with start_script(code, client.address) as trainer:
            ended = os.waitid(os.P_PID, trainer.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert ended.si_code == os.CLD_STOPPED
            wait_until(lambda: client.status()["connections"]["open"] == 1)
            trainer.kill()
