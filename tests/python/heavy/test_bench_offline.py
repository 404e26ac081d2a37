"""The benchmark keeps Reverb's server off the network."""

import os
import sys

import pytest

from compare import peers
from compare.model import Side
from compare.runner import command_of
from support import ROOT, run


@pytest.mark.skipif(os.geteuid() != 0, reason="other users may not be allowed a namespace")
def test_reverbs_side_has_a_loopback_of_its_own_and_no_other_interface(monkeypatch):
    monkeypatch.setattr(peers, "python_of", lambda peer: sys.executable)
    command = command_of(Side("Reverb", "reverb_replay.uniform", peer="reverb"), 1)
    code = """if True:
        import os, socket
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        print(os.readlink("/proc/self/ns/net"))
    """
    before_host = command[: command.index("compare.host") - 1]
    inside = run(*before_host, "-c", code, env=os.environ | {"PYTHONPATH": str(ROOT / "bench")})
    assert inside.strip() != os.readlink("/proc/self/ns/net")
