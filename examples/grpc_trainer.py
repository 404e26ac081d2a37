"""A policy gradient on CartPole through plain gRPC, without Forebay's Python package.

    mkdir stubs
    python -m grpc_tools.protoc -I proto --python_out=stubs --grpc_python_out=stubs \\
        proto/forebay/v1/*.proto
    PYTHONPATH=stubs python examples/grpc_trainer.py --forebay build/bin/forebay
"""

import argparse
import contextlib
import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np
from forebay.v1 import batch_pb2, options_pb2, service_pb2, service_pb2_grpc
from numpy.typing import NDArray
from tqdm import tqdm

COLLECTOR = "train"
# Brings the cart's position and speed, and the pole's angle and spin, to about one scale.
SCALE = np.array([1, 2, 10, 2])


def decode(batch: Any) -> dict[str, NDArray[Any]]:
    def dtype(tensor: Any) -> str:
        return str(batch_pb2.DType.Name(tensor.dtype)).removeprefix("DTYPE_").lower()

    return {t.name: np.frombuffer(t.data, dtype(t)).reshape(t.shape) for t in batch.columns}


def publish(daemon: Any, direction: NDArray[Any]) -> None:
    """As the built-in MLP's only layer, with a logit of 0 for pushing left."""
    weight = np.stack([np.zeros(4), direction * SCALE]).astype("<f4")
    tensor = batch_pb2.Tensor(
        name="weight", dtype=batch_pb2.DTYPE_FLOAT32, shape=weight.shape, data=weight.tobytes()
    )
    tensors = batch_pb2.Batch(columns=[tensor])
    daemon.Publish(service_pb2.PublishRequest(collector=COLLECTOR, tensors=tensors))


def gradient(batch: dict[str, NDArray[Any]], direction: NDArray[Any]) -> Any:
    """Away from the actions that came shortly before a fall."""
    blame = batch["next/terminated"][..., 0].astype(float)
    goes_on = ~(batch["next/done"][..., 0] | batch["collector/cut"])
    for step in reversed(range(blame.shape[-1] - 1)):
        blame[..., step] += 0.97 * goes_on[..., step] * blame[..., step + 1]
    features = batch["observation"] * SCALE
    surprise = batch["action"] - 1 / (1 + np.exp(-features @ direction))
    return np.tensordot((blame.mean() - blame) * surprise, features, blame.ndim)


def train(daemon: Any, frames: int) -> None:
    direction = np.zeros(4)
    publish(daemon, direction)
    request = service_pb2.NextBatchRequest(collector=COLLECTOR, timeout=60)
    collected = 0
    with tqdm(total=frames, unit="frame", disable=None) as bar:
        while (response := daemon.NextBatch(request)).HasField("batch"):
            batch = decode(response.batch)
            step = gradient(batch, direction)
            direction += 0.2 * step / (np.linalg.norm(step) + 1e-9)
            publish(daemon, direction)
            collected += batch["collector/mask"].sum()
            bar.update(collected - bar.n)
    evaluated = daemon.Evaluate(service_pb2.EvaluateRequest(collector=COLLECTOR, episodes=100))
    score = statistics.mean(episode.episode_return for episode in evaluated.episodes)
    print(f"{collected} frames: mean return of 100 episodes {score:.1f}")


@contextlib.contextmanager
def running(*command: str) -> Iterator[Any]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--forebay", default="forebay", help="the program, for daemon and workers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=1_000_000)
    flags = parser.parse_args()

    serve = ["serve", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
    with running(flags.forebay, *serve) as output:
        address = output.readline().split()[-1]
        settings = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        daemon = service_pb2_grpc.ForebayStub(grpc.insecure_channel(address, settings))
        options = options_pb2.CollectorOptions(
            num_workers=2, frames_per_batch=16_000, total_frames=flags.frames
        )
        daemon.CreateCollector(
            service_pb2.CreateCollectorRequest(collector=COLLECTOR, options=options)
        )
        work = (
            f"work --server {address} --collector {COLLECTOR} --env CartPole-v1 --num-envs 16 "
            f"--processes 2 --policy mlp --head categorical --seed {flags.seed}"
        )
        with running(flags.forebay, *work.split()):
            train(daemon, flags.frames)


if __name__ == "__main__":
    main()
