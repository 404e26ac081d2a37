"""The daemon and the workers each have a host, and this process is the trainer on a third."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forebay
from matching import CHOICES
from network import Host
from support import PATIENCE, recorded_warnings, run, wait_until

WORKERS = 2


class Trainer:
    """Learns action values from a queue, and keeps every frame."""

    def __init__(self, client):
        self.queue = client.create_table(
            "queue", 2048, sampler="fifo", remover="none", max_times_sampled=1
        )
        self.collector = client.create_collector("train", "async", tables=["queue"])
        self.values = np.zeros((CHOICES, CHOICES), np.float32)
        self.batches = []
        self.versions = [self._publish()]
        self.newest_seen = np.zeros(WORKERS, np.int64)
        self.stopped = threading.Event()

    def train(self):
        while not self.stopped.is_set():
            batch = self.queue.sample(128, timeout=PATIENCE)
            self.batches.append(batch)
            cells = batch["action"], batch["observation"].argmax(1)
            self.values[cells] += 0.5 * (batch["next/reward"][:, 0] - self.values[cells])
            self.versions.append(self._publish())
            seen = batch["collector/worker"], batch["collector/policy_version"]
            np.maximum.at(self.newest_seen, *seen)

    def column(self, name):
        return np.concatenate([batch[name] for batch in self.batches])

    def _publish(self):
        return self.collector.publish({"0.weight": self.values}, params={"epsilon": 0.1})


def is_held_up(trainer):
    is_full = len(trainer.queue) >= 2048
    return is_full and all(w["state"] == "idle" for w in trainer.collector.status()["workers"])


def await_loss(run_there, peer, idle=0):
    """Until that host has dropped its connections to the peer, but for those that carry no call."""
    listing = "ss", "--tcp", "--no-header", "state", "established", "dst", peer
    wait_until(lambda: len(run_there(*listing).splitlines()) <= idle)


# With the longer one, peers come back while the daemon still holds their old connections.
@pytest.mark.parametrize("daemon_keepalive", [2, 300])
def test_training_goes_on_after_partitions_with_no_frame_lost_or_doubled(
    daemon_keepalive, daemon_secrets, tmp_path
):
    config = tmp_path / "forebay.toml"
    keys = {"listen": "0.0.0.0:7410", "keepalive_timeout": daemon_keepalive, **daemon_secrets}
    config.write_text("".join(f'{key} = "{value}"\n' for key, value in keys.items()))
    steps = tmp_path / "steps"
    steps.mkdir()

    with Host() as daemon, Host() as workers, recorded_warnings() as warned:
        serving = daemon.start("forebay", "serve", "--config", config, stdout=subprocess.PIPE)
        assert serving.stdout.readline().startswith("listening")
        server = f"{daemon.address}:7410"
        options = {"tls_ca": daemon_secrets["tls_cert"], "tls_server_name": "daemon.test"}
        options["keepalive_timeout"] = 2
        with pytest.raises(forebay.Unavailable):
            forebay.connect(server, 1, token_file=daemon_secrets["token_file"], insecure=True)
        client = forebay.connect(server, token_file=daemon_secrets["token_file"], **options)
        trainer = Trainer(client)

        options |= {"server": server, "token_file": daemon_secrets["worker_token_file"]}
        options |= {"collector": "train", "env": "matching:Matching", "info_keys": "number"}
        options |= {"policy": "mlp", "processes": WORKERS, "seed": 0, "max_restarts": 0}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        environment = {**os.environ, "STEPS_FOLDER": str(steps)}
        working = workers.start(sys.executable, "-m", "forebay.worker", *flags, env=environment)

        def go_round_the_loop():
            """New weights reach every worker, and its frames under them reach the trainer."""
            version = trainer.versions[-1]
            wait_until(lambda: training.done() or (trainer.newest_seen > version).all())
            assert not training.done(), training.result()

        with ThreadPoolExecutor() as threads:
            training = threads.submit(trainer.train)
            try:
                go_round_the_loop()
                workers.cut()
                # The supervisor's is idle.
                await_loss(workers.run, daemon.address, idle=1)
                if daemon_keepalive == 2:
                    status = trainer.collector.status
                    wait_until(lambda: status() and warned().count("was lost") == WORKERS)
                workers.mend()
                go_round_the_loop()

                daemon.cut()
                await_loss(workers.run, daemon.address, idle=1)
                await_loss(run, daemon.address)
                daemon.mend()
                for _ in range(3):
                    go_round_the_loop()
            finally:
                trainer.stopped.set()
            training.result()

        assert trainer.values.argmax(0).tolist() == list(range(CHOICES))
        assert trainer.column("next/reward")[-512:].mean() > 0.8
        assert trainer.versions == list(range(1, len(trainer.versions) + 1))

        wait_until(lambda: is_held_up(trainer))
        received = [worker["frames"] for worker in trainer.collector.status()["workers"]]
        assert workers.stop(working) == 0
        while waiting := len(trainer.queue):
            trainer.batches.append(trainer.queue.sample(min(waiting, 128), timeout=PATIENCE))
        for worker in range(WORKERS):
            numbers = trainer.column("next/info/number")[
                trainer.column("collector/worker") == worker
            ]
            taken = int((steps / str(worker)).read_text())
            np.testing.assert_array_equal(numbers, np.arange(1, len(numbers) + 1))
            # The first worker to leave frees credit for the other, and a step that is under way
            # at a stop is not sent.
            assert max(received[worker], taken - 1) <= len(numbers) <= taken
        assert client.transport == "grpc"
        client.close()
        print(f"{len(trainer.column('action'))} frames; warnings:\n{warned()}")
