"""What Ray's tasks are sent. tests/deploy has the tests that need Ray itself."""

import pickle
from types import SimpleNamespace

import pytest

import forebay
from forebay._ray import for_other_nodes
from support import PATIENCE, run


def sent_by(client, sends_key=False):
    job = SimpleNamespace(server=client.address, connection=client._worker_connection)
    return for_other_nodes(job, sends_key)


@pytest.mark.parametrize("options", [["token_file"], ["token_file", "worker_token_file"]])
def test_tasks_get_a_token_that_can_only_work(options, tmp_path):
    for option in options:
        (tmp_path / option).write_text(f"s3cret of {option}")
    with forebay.serve(**{option: tmp_path / option for option in options}) as client:
        connection, _ = sent = sent_by(client)
        assert b"s3cret" not in pickle.dumps(sent)
        with pytest.raises(forebay.PermissionDenied, match="needs the full token"):
            forebay.connect(client.address, token=connection.token).status()
        collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
        with collector.spawn_workers(1, "native:CartPole-v1", token=connection.token):
            assert collector.next(PATIENCE)["collector/mask"].all()


def test_tasks_get_certificates_without_the_keys_beside_them(tmp_path):
    cert, key, both = tmp_path / "cert", tmp_path / "key", tmp_path / "both"
    request = "openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=x"
    run(*request.split(), "-addext", "subjectAltName=DNS:daemon.test", "-out", cert, "-keyout", key)
    both.write_bytes(key.read_bytes() + cert.read_bytes())
    options = ["tls_cert", "tls_key", "tls_client_ca", "tls_client_cert", "tls_client_key"]
    with forebay.serve(**dict.fromkeys(options, both)) as client:
        assert sent_by(client)[1] == dict.fromkeys(["tls_ca", "tls_cert"], cert.read_bytes())
        assert sent_by(client, sends_key=True)[1]["tls_key"] == both.read_bytes()


def test_a_private_daemons_workers_expect_a_network_there(client):
    connection, _ = sent_by(client)
    assert (connection.keepalive_timeout, connection.reconnect_timeout) == (30, 120)
