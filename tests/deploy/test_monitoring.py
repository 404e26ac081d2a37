"""The alert rules and the dashboard, on a real Prometheus."""

import json
import os
import re
import threading
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

import forebay
from matching import CHOICES, Matching
from network import service, succeeds
from support import PATIENCE, ROOT, run, wait_until

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/forebay.json").read_text())
PROMETHEUS = "127.0.0.1:9090"


def alerts():
    return [
        rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    ]


def ask(path, **parameters):
    url = f"http://{PROMETHEUS}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    with urllib.request.urlopen(url) as answer:
        return json.load(answer)["data"]


def has_data(query):
    return any(series["value"][1] != "NaN" for series in ask("query", query=query)["result"])


def train(client, stopped):
    replay = client.create_table("replay", 10_000)
    collector = client.create_collector(
        "train", num_workers=2, frames_per_batch=200, preemptive_threshold=0.8, tables=["replay"]
    )
    values = np.zeros((CHOICES, CHOICES), np.float32)
    with collector.spawn_workers(2, Matching, "mlp", seed=0):
        while not stopped.is_set():
            collector.publish({"0.weight": values}, params={"epsilon": 0.1})
            collector.next(PATIENCE)
            batch = replay.sample(128, timeout=PATIENCE)
            values[batch["action"], batch["observation"].argmax(1)] = batch["next/reward"][:, 0]
    assert values.argmax(0).tolist() == list(range(CHOICES))


@pytest.fixture(scope="module")
def _scraped_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    os.environ["STEPS_FOLDER"] = str(folder)
    stopped = threading.Event()
    with forebay.serve(state_dir=folder / "state") as client, ThreadPoolExecutor() as threads:
        target = {"targets": [urllib.parse.urlsplit(client.metrics_url).netloc]}
        config = {
            "global": {"scrape_interval": "200ms"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "forebay", "static_configs": [target]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        # For the panels that are empty until there has been one of each.
        client.checkpoint()
        with pytest.raises(forebay.NotFound):
            client.table("missing")
        with service(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={PROMETHEUS}",
            cwd=folder,
        ):
            training = threads.submit(train, client, stopped)
            try:
                wait_until(lambda: succeeds("curl", "--fail", f"{PROMETHEUS}/-/ready"))
                learned = "forebay_collector_recent_episode_return > 40"
                scraped = f"count_over_time(({learned})[1m:200ms]) > 5"
                wait_until(lambda: training.done() or has_data(scraped))
                yield
            finally:
                stopped.set()
            training.result()


def test_every_alert_passes_its_test_and_is_in_the_manual():
    tests = ALERTS.with_name("alerts_test.yml")
    run("promtool", "test", "rules", tests)
    firing = {
        case["alertname"]
        for test in yaml.safe_load(tests.read_text())["tests"]
        for case in test["alert_rule_test"]
        if case.get("exp_alerts")
    }
    listed = re.findall(r"^\| `(Forebay\w+)`", (ROOT / "docs/operations.md").read_text(), re.M)
    assert {rule["alert"] for rule in alerts()} == firing == set(listed)


@pytest.mark.usefixtures("_scraped_run")
def test_every_query_of_the_dashboard_returns_data():
    variables = {"__rate_interval": "1m"}

    def filled(query):
        return re.sub(r"\$(\w+)", lambda name: variables[name[1]], query)

    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            [variables[variable["name"]]] = ask(
                f"label/{label}/values", **{"match[]": filled(series)}
            )
    panels = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) > len(panels) > 10
    assert [query for query in queries if not has_data(filled(query))] == []
    assert not has_data("forebay_no_such_metric")


@pytest.mark.usefixtures("_scraped_run")
def test_every_series_that_an_alert_reads_exists():
    """A healthy run has none of the errors that are told apart by `code`."""
    for rule in alerts():
        selectors = re.findall(r"\b(?:forebay_\w+|up)(?:\{(?!\s*code).*?\})?", rule["expr"])
        assert selectors
        assert [selector for selector in selectors if not has_data(selector)] == []
