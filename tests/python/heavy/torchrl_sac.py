"""A plain TorchRL SAC script for Pendulum. Only `make_buffer` knows of Forebay."""

import argparse

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import (
    LazyTensorStorage,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
)
from torchrl.envs import ExplorationType, GymEnv, SerialEnv, set_exploration_type
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

import forebay
import forebay.torchrl


def make_buffer(flags):
    if flags.buffer == "torchrl":
        storage = LazyTensorStorage(flags.frames)
        if flags.prioritized:
            return TensorDictPrioritizedReplayBuffer(
                alpha=0.6, beta=0.4, storage=storage, batch_size=128
            )
        return TensorDictReplayBuffer(storage=storage, batch_size=128)
    sampler = "prioritized" if flags.prioritized else "uniform"
    table = forebay.serve().create_table("replay", flags.frames, sampler=sampler, seed=flags.seed)
    return forebay.torchrl.ReplayBuffer(table, batch_size=128)


def make_env(count, seed):
    env = SerialEnv(count, lambda: GymEnv("Pendulum-v1"))
    env.set_seed(seed)
    return env


def network(inputs, outputs):
    return MLP(inputs, outputs, num_cells=[64, 64], activation_class=nn.ReLU)


def main(flags):
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    actor = ProbabilisticActor(
        TensorDictModule(
            nn.Sequential(network(3, 2), NormalParamExtractor()), ["observation"], ["loc", "scale"]
        ),
        in_keys=["loc", "scale"],
        distribution_class=TanhNormal,
        distribution_kwargs={"low": -2.0, "high": 2.0},
    )
    critic = ValueOperator(network(4, 1), in_keys=["observation", "action"])
    loss = SACLoss(actor, critic, target_entropy=-1.0, alpha_init=0.2, loss_function="l2")
    loss.make_value_estimator(gamma=0.97)
    targets = SoftUpdate(loss, tau=0.03)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-3, fused=True)
    collector = Collector(
        make_env(4, flags.seed),
        actor,
        frames_per_batch=100,
        total_frames=flags.frames,
        init_random_frames=800,
        auto_register_policy_transforms=False,
    )
    buffer = make_buffer(flags)

    for data in collector:
        buffer.extend(data.reshape(-1))
        for _ in range(flags.updates if len(buffer) >= 800 else 0):
            sample = buffer.sample()
            losses = loss(sample)
            optimizer.zero_grad()
            (losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]).backward()
            optimizer.step()
            targets.step()
            buffer.update_tensordict_priority(sample)

    with set_exploration_type(ExplorationType.DETERMINISTIC), torch.no_grad():
        rewards = make_env(flags.episodes, 1_000).rollout(200, actor)["next", "reward"]
    print(f"mean return of {flags.episodes} episodes {rewards.sum() / flags.episodes:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--buffer", choices=["forebay", "torchrl"], default="forebay")
    parser.add_argument("--prioritized", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=8_000)
    parser.add_argument("--updates", type=int, default=50, help="after each 100 frames")
    parser.add_argument("--episodes", type=int, default=20)
    main(parser.parse_args())
