"""The chart on a real API server. There is no kubelet, so the tests run the pods' commands."""

import base64
import json
import re
import secrets
import subprocess
import tempfile
from pathlib import Path

import pytest
import tomllib

import forebay
from network import HERE, Host, service, succeeds
from support import PATIENCE, ROOT, run, wait_until

CHART = ROOT / "deploy/helm/forebay"
NAME = "replay-forebay"

# Stands in for the Prometheus Operator's, with the fields that the chart may use.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
"""


@pytest.fixture(scope="module", autouse=True)
def _api_server(_own_network):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, token = Path(name), secrets.token_hex()
        key = folder / "accounts.key"
        run("openssl", "genrsa", "-out", key, 2048)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        flags = {
            "etcd-servers": "http://127.0.0.1:2379",
            "bind-address": HERE,
            "advertise-address": HERE,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "service-cluster-ip-range": "10.74.20.0/24",
            "service-account-issuer": "https://cluster.test",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
        }
        cluster = {"server": f"https://{HERE}:6443", "certificate-authority": "apiserver.crt"}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        (folder / "config").write_text(json.dumps(config))
        patch.setenv("KUBECONFIG", str(folder / "config"))
        patch.setenv("HOME", name)
        with (
            service("etcd", "--data-dir", folder / "etcd", "--log-level=error"),
            service("kube-apiserver", *(f"--{flag}={value}" for flag, value in flags.items())),
        ):
            wait_until(lambda: succeeds("kubectl", "get", "--raw=/readyz"))
            run("kubectl", "apply", "--filename=-", input=SERVICE_MONITORS)
            wait_until(lambda: succeeds("kubectl", "get", "servicemonitors"))
            yield


class Release:
    """In a namespace that admits only pods of the strictest standard."""

    def __init__(self, folder):
        self.folder = folder
        self.namespace = f"test-{secrets.token_hex(4)}"
        run("kubectl", "create", "namespace", self.namespace)
        self.kubectl("label", "ns", self.namespace, "pod-security.kubernetes.io/enforce=restricted")
        self.kubectl("create", "serviceaccount", "default")

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--namespace", self.namespace, *arguments, **options)

    def get(self, kind, name=NAME):
        return json.loads(self.kubectl("get", kind, name, "--output=json"))

    def install(self, **values):
        flags = ["--install", "--namespace", self.namespace, "--values=-"]
        run("helm", "upgrade", "replay", CHART, *flags, input=json.dumps(values))
        self.daemon = self.get("statefulset")["spec"]["template"]
        self.workers = self.get("deployment", f"{NAME}-workers")["spec"]["template"]
        claim = {"name": "state", "persistentVolumeClaim": {"claimName": "state"}}
        self.daemon["spec"]["volumes"].append(claim)
        for template in self.daemon, self.workers:
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}}
            pod["spec"] = template["spec"]
            self.kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(pod))

    def config(self):
        return tomllib.loads(self.get("configmap")["data"]["forebay.toml"])

    def mount(self, template):
        """Writes a pod's volumes into a folder, and returns its container with paths into that."""
        root = self.folder / template["metadata"]["labels"]["app.kubernetes.io/component"]
        [container] = template["spec"]["containers"]
        places = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}

        def moved(text):
            return re.sub("|".join(places.values()), lambda path: f"{root}{path[0]}", text)

        for volume in template["spec"]["volumes"]:
            folder = Path(moved(places[volume["name"]]))
            folder.mkdir(parents=True)
            if "configMap" in volume:
                for name, text in self.get("configmap", volume["configMap"]["name"])[
                    "data"
                ].items():
                    (folder / name).write_text(moved(text))
            if secret := volume.get("secret"):
                data = self.get("secret", secret["secretName"])["data"]
                for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                    (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
        return root, json.loads(moved(json.dumps(container)))


@pytest.fixture
def release(tmp_path):
    return Release(tmp_path)


@pytest.mark.parametrize(("tls", "python"), [(True, False), (False, True)])
def test_the_pods_commands_collect_and_their_probes_tell(release, tls, python, tmp_path):
    release.install(tls={"enabled": tls}, workers={"python": python})
    daemon_root, daemon = release.mount(release.daemon)
    worker_root, worker = release.mount(release.workers)
    held = {file.name for file in worker_root.glob("run/secrets/*/*")}
    assert held == ({"worker.token", "ca.crt"} if tls else {"worker.token"})
    if tls:
        probe = daemon["readinessProbe"]["exec"]["command"]
    else:
        port = daemon["readinessProbe"]["grpc"]["port"]
        probe = ["forebay", "health", f"--server=127.0.0.1:{port}", "--timeout=1"]

    with Host() as first, Host() as second:
        second.know(tmp_path, {NAME: first.address})
        assert not succeeds(*first.inside(probe))
        serving = first.start(*daemon["command"])
        second.start(*worker["command"], *worker["args"])
        wait_until(lambda: succeeds(*first.inside(probe)))

        given = daemon_root / "run/secrets"
        options = {"tls_ca": given / "tls/ca.crt", "tls_server_name": f"{NAME}.{release.namespace}"}
        with forebay.connect(
            f"{first.address}:7410",
            token_file=given / "tokens/full.token",
            **options if tls else {"insecure": True},
        ) as client:
            assert client.table("replay").sample(8, timeout=PATIENCE)["observation"].shape == (8, 4)
        assert first.stop(serving) == 0
    assert list(daemon_root.glob("var/lib/forebay/state/checkpoint*"))


def test_an_upgrade_keeps_the_secrets_and_restarts_the_daemon_only_for_its_config(release):
    def state():
        kept = [release.get("secret", f"{NAME}-{kind}")["data"] for kind in ("tls", "tokens")]
        return kept, release.daemon

    release.install()
    first = state()
    release.install(workers={"replicas": 5})
    assert state() == first
    assert release.get("deployment", f"{NAME}-workers")["spec"]["replicas"] == 5
    release.install(daemon={"options": {"checkpoint_interval": "1 min"}})
    assert state()[0] == first[0]
    assert state()[1] != first[1]


def test_workers_that_kubectl_has_scaled_stay_through_an_upgrade(release):
    release.install(workers={"replicas": None})
    release.kubectl("scale", f"deployment/{NAME}-workers", "--replicas=8")
    release.install(workers={"replicas": None, "podAnnotations": {"a": "1"}})
    assert release.get("deployment", f"{NAME}-workers")["spec"]["replicas"] == 8
    assert release.workers["metadata"]["annotations"]["a"] == "1"


def test_a_new_server_name_takes_a_new_certificate_and_new_pods(release):
    release.install()
    before = release.daemon, release.workers
    values = {"tls": {"serverName": "replay.test"}, "service": {"annotations": {"a": "1"}}}
    with pytest.raises(AssertionError, match=f"delete the Secret {NAME}-tls"):
        release.install(**values)
    release.kubectl("delete", "secret", f"{NAME}-tls")
    release.install(**values)
    certificate = base64.b64decode(release.get("secret", f"{NAME}-tls")["data"]["tls.crt"])
    assert "DNS:replay.test" in run("openssl", "x509", "-text", input=certificate.decode())
    assert release.daemon != before[0]
    assert release.workers != before[1]
    assert release.get("service")["metadata"]["annotations"]["a"] == "1"


def test_a_release_may_have_a_name_that_a_service_may_not(release):
    run("helm", "install", "1.run", CHART, "--namespace", release.namespace)
    assert release.get("service", "forebay-1-run-forebay")["spec"]["ports"][0]["port"] == 7410


def test_with_a_gpu_the_table_is_on_cuda(release):
    release.install(daemon={"gpus": 1, "tables": {"host": {"capacity": 8, "device": "cpu"}}})
    [container] = release.daemon["spec"]["containers"]
    assert container["image"] == f"forebay:{forebay.__version__}-cuda"
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    devices = {name: table["device"] for name, table in release.config()["tables"].items()}
    assert devices == {"replay": "cuda", "host": "cpu"}


def test_the_service_monitor_finds_the_daemons_metrics(release):
    release.install(serviceMonitor={"enabled": True})
    monitor = release.get("servicemonitor")["spec"]
    selector = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    [found] = json.loads(release.kubectl("get", "service", "-l", selector, "-o", "json"))["items"]
    assert found["metadata"]["labels"][monitor["jobLabel"]] == "forebay"
    assert found["spec"]["selector"].items() <= release.daemon["metadata"]["labels"].items()
    [port] = found["spec"]["ports"]
    assert port["name"] == monitor["endpoints"][0]["port"]
    ports = {
        p["name"]: p["containerPort"] for p in release.daemon["spec"]["containers"][0]["ports"]
    }
    assert release.config()["metrics"] == f"0.0.0.0:{ports[port['targetPort']]}"


def test_names_and_numbers_reach_the_config_as_they_are(release):
    name = 'a "b"]\\ {{ c }} é'
    cast = {"dtype_cast": {"column": "observation", "dtype": "float32", "scale": 0.5}}
    table = {"capacity": 1_000_000_000, "eps": 1e-8, "transforms": [cast], "device": "cpu"}
    release.install(daemon={"tables": {"replay": None, name: table}, "collectors": {"train": None}})
    assert release.config()["tables"] == {name: table}
    assert isinstance(release.config()["tables"][name]["capacity"], int)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("worker.replicas=3", "worker"),
        ("daemon.options.listen=x", "cannot have listen"),
        ("daemon.tables.replay=null", "the table replay, which daemon.tables lacks"),
    ],
)
def test_a_wrong_value_is_named(setting, cause):
    command = ["helm", "template", CHART, "--set", setting]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode != 0
    assert cause in refused.stderr
