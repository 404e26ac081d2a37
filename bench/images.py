"""Measures what a frame of Pong costs a table with frame_stack=4, in memory and on the wire."""

import argparse
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import forebay


def pong() -> gym.Env[Any, Any]:
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)


def resident_bytes(pid: int | None) -> int:
    [kibibytes] = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kibibytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=100_000)
    capacity = parser.parse_args().capacity

    with forebay.serve() as client:
        table = client.create_table("replay", capacity, frame_stack=4)
        # Random play repeats some images. This many frames still go all the way round the ring.
        frames = capacity * 5 // 4
        collector = client.create_collector("train", "async", tables=[table], total_frames=frames)
        collector.spawn_workers(2, pong, num_envs=4, seed=0).wait()
        resident = resident_bytes(client.pid)
        workers, status = collector.status()["workers"], table.status()

        # A wrong answer fails: each stack must move on by one image.
        sample = table.sample(64, slice_len=2)
        before, after = sample["observation"], sample["next/observation"]
        np.testing.assert_array_equal(before[:, :, 1:], after[:, :, :-1])
        np.testing.assert_array_equal(before[:, 1], after[:, 0])

    sent = sum(worker["bytes"] for worker in workers) / sum(worker["frames"] for worker in workers)
    print(f"{status['size']} frames held of {status['inserted']}, {status['evicted_early']} early")
    print(
        f"reserved a frame: {(status['bytes'] + status['index_bytes']) / status['size']:.0f} bytes"
    )
    print(f"resident a frame, with all of the daemon: {resident / status['size']:.0f} bytes")
    print(f"sent a frame: {sent:.0f} bytes")


if __name__ == "__main__":
    main()
