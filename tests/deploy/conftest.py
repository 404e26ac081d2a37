import os
import secrets
import sys
from pathlib import Path

import pytest

import network
from support import ROOT, run

for variable in list(os.environ):
    if variable.lower().endswith("_proxy") or variable.startswith(("FOREBAY_", "KUBE", "RAY_")):
        del os.environ[variable]
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests/deploy"), str(ROOT / "tests/python")])


@pytest.fixture(scope="session", autouse=True)
def _own_network():
    network.isolate()


@pytest.fixture
def daemon_secrets(tmp_path):
    """The daemon's options for TLS, under the name daemon.test, and for two tokens."""
    names = "tls_cert", "tls_key", "token_file", "worker_token_file"
    files = {name: tmp_path / name for name in names}
    request = "openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=x"
    outputs = ["-out", files["tls_cert"], "-keyout", files["tls_key"]]
    run(*request.split(), "-addext", "subjectAltName=DNS:daemon.test", *outputs)
    for name in names[2:]:
        files[name].write_text(secrets.token_hex())
    return files
