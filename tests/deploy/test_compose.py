"""There is no container engine, so the services' commands run on hosts of the tests' own."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import tomllib

import forebay
from network import Host, succeeds
from support import PATIENCE, ROOT, run, wait_until

DOCKER = ROOT / "docker"
TOKENS = {"FOREBAY_TOKEN": "full-s3cret", "FOREBAY_WORKER_TOKEN": "worker-s3cret"}


def services(*names):
    files = [f"--file={DOCKER / name}" for name in names]
    config = run("docker-compose", *files, "config", "--format=json", env=os.environ | TOKENS)
    return json.loads(config)["services"]


def test_it_does_not_start_without_tokens_and_workers_get_only_theirs():
    assert not succeeds("docker-compose", f"--file={DOCKER / 'compose.yaml'}", "config")
    found = services("compose.yaml")
    assert found["daemon"]["environment"] == TOKENS
    assert found["workers"]["environment"] == {"FOREBAY_WORKER_TOKEN": "worker-s3cret"}


@pytest.mark.parametrize(
    ("files", "device"),
    [(["compose.yaml"], "cpu"), (["compose.yaml", "compose.cuda.yaml"], "cuda")],
)
def test_each_variant_is_valid_and_has_its_table_on_its_device(files, device):
    found = services(*files)
    assert found.keys() == {"daemon", "workers", "prometheus", "grafana"}
    variant = found["daemon"]["build"].get("args", {}).get("VARIANT", "cpu")
    config = tomllib.loads((DOCKER / f"{variant}.toml").read_text())
    assert config["tables"]["replay"]["device"] == device
    for service in found.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).is_file()


def test_prometheus_takes_the_files_that_it_is_given(tmp_path):
    for volume in services("compose.yaml")["prometheus"]["volumes"]:
        if volume["type"] == "bind":
            shutil.copy(volume["source"], tmp_path / Path(volume["target"]).name)
    assert "1 rule files found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")


def test_the_commands_collect(tmp_path):
    found = services("compose.yaml")
    config = tmp_path / "forebay.toml"
    config.write_text((DOCKER / "cpu.toml").read_text().replace("/var/lib/forebay", "state"))
    serve = [config if ".toml" in word else word for word in found["daemon"]["command"]]
    with Host() as daemon, Host() as workers:
        daemon.start(*serve, env=os.environ | found["daemon"]["environment"])
        wait_until(lambda: succeeds(*daemon.inside(found["daemon"]["healthcheck"]["test"][1:])))
        workers.know(tmp_path, {"daemon": daemon.address})
        workers.start(
            *found["workers"]["command"], env=os.environ | found["workers"]["environment"]
        )
        with pytest.raises(forebay.Unauthenticated):
            forebay.connect(f"{daemon.address}:7410")
        with forebay.connect(
            f"{daemon.address}:7410", token="full-s3cret", insecure=True
        ) as client:
            assert client.table("replay").sample(8, timeout=PATIENCE)["observation"].shape == (8, 4)
        [target] = re.findall(r'targets: \["(.*)"\]', (DOCKER / "prometheus.yml").read_text())
        assert "forebay_table_frames" in workers.run("curl", "--fail", f"http://{target}/metrics")
