"""The manual's samples that take the default ports or a host's name."""

import re
import sys

import forebay
from network import Host, succeeds
from support import PATIENCE, ROOT, python_blocks, run, wait_until


def shell_blocks(page):
    return re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / page).read_text())


def start_shell(host, folder, script):
    return host.start("env", f"--chdir={folder}", "bash", "-ec", script)


def test_the_readme_without_python():
    [script] = [block for block in shell_blocks("README.md") if "forebay_example_trainer" in block]
    with Host() as host:
        output = host.run(
            "env", f"--chdir={ROOT}", "bash", "-ec", script.replace("./dev build", "")
        )
    assert "step 1000: 1024 observed values" in output


def test_the_wire_api(tmp_path):
    [script] = shell_blocks("docs/wire.md")
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    run("bash", "-ec", re.sub(r"pip install .*", "", script), cwd=tmp_path)
    with Host() as host:
        host.start("forebay", "serve", "--config", ROOT / "examples/forebay.toml")
        host.start("forebay", "work", "--collector=train", "--env=CartPole-v1")
        wait_until(lambda: succeeds(*host.inside(["forebay", "health"])))
        code = python_blocks(ROOT / "docs/wire.md")
        output = host.run("env", f"PYTHONPATH={tmp_path}/stubs", sys.executable, "-c", code)
    assert re.match(r"\[\[( *\S+){4} *\]\n", output)


def test_tls_and_tokens(tmp_path):
    serve, work = shell_blocks("docs/security.md")
    trainer = python_blocks(ROOT / "docs/security.md")
    trainer += "\nclient.create_collector('train', num_workers=1, frames_per_batch=4)"
    with Host() as daemon, Host() as other:
        other.know(tmp_path, {"replay.example.com": daemon.address})
        start_shell(daemon, tmp_path, serve)
        wait_until(lambda: daemon.run("ss", "--listening", "--tcp", "--no-header", "sport", "7410"))
        other.run("env", f"--chdir={tmp_path}", sys.executable, "-c", trainer)
        start_shell(other, tmp_path, work)
        options = {"tls_ca": tmp_path / "daemon.crt", "token_file": tmp_path / "full.token"}
        with forebay.connect(
            f"{daemon.address}:7410", tls_server_name="replay.example.com", **options
        ) as client:
            assert client.collector("train").next(PATIENCE)["observation"].shape == (1, 4, 4)
