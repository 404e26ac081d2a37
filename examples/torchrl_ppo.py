"""TorchRL's own GAE and PPO loss, fed by Forebay's workers under the built-in MLP policy."""

import argparse
import statistics

import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.modules import ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE
from tqdm import tqdm

import forebay


def network(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


def train(client: forebay.Client, seed: int, frames: int) -> None:
    logits = network(2)
    actor = ProbabilisticActor(
        TensorDictModule(logits, in_keys=["observation"], out_keys=["logits"]),
        in_keys=["logits"],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    critic = ValueOperator(network(1), in_keys=["observation"])
    estimate_advantages = GAE(gamma=0.98, lmbda=0.95, value_network=critic)
    losses = ClipPPOLoss(
        actor, critic, entropy_bonus=False, loss_critic_type="l2", normalize_advantage=True
    )
    optimizer = torch.optim.Adam(losses.parameters())

    collector = client.create_collector(
        "train", num_workers=2, frames_per_batch=1024, preemptive_threshold=0.8, total_frames=frames
    )
    collector.publish(logits.state_dict())
    # It returns "action_log_prob", which is where TorchRL looks for it.
    policy = forebay.Mlp(head="categorical")
    collector.spawn_workers(2, "CartPole-v1", policy, num_envs=8, seed=seed)

    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for number, batch in enumerate(collector, start=1):
            optimizer.param_groups[0]["lr"] = 1e-3 * max(0, 1 - collector.frames / frames)
            # Frames where a row is cut short are marked truncated, so advantages stop there.
            data = batch.tensordict()
            with torch.no_grad():
                estimate_advantages(data)
            real = data[data["collector", "mask"]]
            for _ in range(10):
                for rows in torch.randperm(len(real)).tensor_split(4):
                    loss = losses(real[rows])
                    optimizer.zero_grad()
                    (loss["loss_objective"] + loss["loss_critic"]).backward()
                    optimizer.step()
            collector.publish(logits.state_dict())
            bar.update(collector.frames - bar.n)
            if number % 5 == 0 and (returns := [e["return"] for e in collector.episodes()]):
                bar.write(f"{collector.frames} frames: return {statistics.mean(returns):.1f}")

    score = statistics.mean(episode["return"] for episode in collector.evaluate(100))
    print(f"{collector.frames} frames: mean return of 100 episodes {score:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=60_000)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    torch.set_num_threads(1)
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames)
