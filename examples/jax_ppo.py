"""PPO in JAX on gymnax's CartPole, whose worker steps 64 envs in one compiled call."""

import argparse
import statistics
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import optax
from jax import Array
from tqdm import tqdm

import forebay

ENV = "CartPole-v1"
ENVS = 64
STEPS = 32
GAMMA = 0.98
LAMBDA = 0.95
EPOCHS = 8
MINIBATCHES = 4

Network = list[tuple[Array, Array]]
Batch = dict[str, Array]


def network(key: Array, outputs: int) -> Network:
    shapes = [(4, 64), (64, 64), (64, outputs)]
    draw = jax.nn.initializers.lecun_normal()
    return [
        (draw(own, shape), jnp.zeros(shape[1]))
        for own, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
    ]


def apply(layers: Network, inputs: Array) -> Array:
    for weight, bias in layers[:-1]:
        inputs = jnp.tanh(inputs @ weight + bias)
    weight, bias = layers[-1]
    return inputs @ weight + bias


def log_prob_of(actions: Array, logits: Array) -> Array:
    return jnp.take_along_axis(jax.nn.log_softmax(logits), actions[:, None], axis=1)[:, 0]


def act(layers: Network, key: Array, observations: Array, explore: bool) -> tuple[Array, Batch]:
    key, spent = jax.random.split(key)
    logits = apply(layers, observations)
    action = jnp.where(explore, jax.random.categorical(spent, logits), logits.argmax(axis=1))
    return key, {"action": action, "action_log_prob": log_prob_of(action, logits)}


class Actor:
    def __init__(self, seed: int) -> None:
        self.key = jax.random.key(seed)
        self.act = jax.jit(act)

    def load_state_dict(self, layers: Network) -> None:
        """Gets the tree that was published: a list of pairs."""
        self.layers = layers

    def __call__(self, observations: Array, explore: bool) -> Batch:
        columns: Batch
        self.key, columns = self.act(self.layers, self.key, observations, explore)
        return columns


def advantages(batch: Batch, values: Array, next_values: Array) -> Array:
    """Generalized advantage estimates, of shape [envs, steps].

    Only termination ends the return. At a time limit the value of the true final observation
    stands in for the rest, but no error is carried over from the next episode.
    """
    future = GAMMA * ~batch["next/terminated"][..., 0] * next_values
    errors = batch["next/reward"][..., 0] + future - values
    carried = GAMMA * LAMBDA * ~batch["next/done"][..., 0]

    def earlier(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, share = step
        return error + share * later, error + share * later

    return jax.lax.scan(earlier, jnp.zeros(ENVS), (errors.T, carried.T), reverse=True)[1].T


def loss(networks: dict[str, Network], rows: Batch) -> Array:
    log_prob = log_prob_of(rows["action"], apply(networks["actor"], rows["observation"]))
    ratio = jnp.exp(log_prob - rows["action_log_prob"])
    gain = (rows["advantage"] - rows["advantage"].mean()) / (rows["advantage"].std() + 1e-8)
    actor_loss = -jnp.minimum(ratio * gain, ratio.clip(0.8, 1.2) * gain).mean()
    values = apply(networks["critic"], rows["observation"])[:, 0]
    return actor_loss + jnp.square(values - rows["return"]).mean()


def learn(optimizer: Any, state: Any, batch: Batch, key: Array) -> Any:
    """`state` is the networks and the optimizer's state."""
    # The first axis is that of the workers.
    batch = {name: column[0] for name, column in batch.items()}
    critic = state[0]["critic"]
    values = apply(critic, batch["observation"])[..., 0]
    advantage = advantages(batch, values, apply(critic, batch["next/observation"])[..., 0])
    columns = {**batch, "advantage": advantage, "return": advantage + values}
    flat = {name: column.reshape(-1, *column.shape[2:]) for name, column in columns.items()}

    def update(state: Any, picks: Array) -> tuple[Any, None]:
        networks, moments = state
        gradients = jax.grad(loss)(networks, {name: flat[name][picks] for name in flat})
        changes, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(networks, changes), moments), None

    orders = jax.random.permutation(
        key, jnp.tile(jnp.arange(ENVS * STEPS), (EPOCHS, 1)), axis=1, independent=True
    )
    return jax.lax.scan(update, state, orders.reshape(EPOCHS * MINIBATCHES, -1))[0]


def make_env() -> Any:
    """One env and its parameters. The worker makes a batch of it."""
    return gymnax.make(ENV)


def report(title: str, episodes: list[Any]) -> None:
    returns = [episode["return"] for episode in episodes]
    mean, error = statistics.mean(returns), statistics.stdev(returns) / len(returns) ** 0.5
    print(f"{title}: mean return of {len(returns)} episodes {mean:.1f}, standard error {error:.1f}")


def train(client: forebay.Client, seed: int, frames: int) -> None:
    baseline = client.create_collector("random", num_workers=1, frames_per_batch=ENVS)
    with baseline.spawn_workers(1, make_env, num_envs=ENVS, seed=seed):
        report("random play", baseline.evaluate(100))

    for_actor, for_critic, key = jax.random.split(jax.random.key(seed), 3)
    networks = {"actor": network(for_actor, 2), "critic": network(for_critic, 1)}
    updates = frames // (ENVS * STEPS) * EPOCHS * MINIBATCHES
    optimizer = optax.adam(optax.linear_schedule(1e-3, 0, updates), eps=1e-5)
    moments = optimizer.init(networks)
    compiled = jax.jit(learn, static_argnums=0)

    collector = client.create_collector(
        "train", num_workers=1, frames_per_batch=ENVS * STEPS, total_frames=frames
    )
    collector.publish(networks["actor"])
    collector.spawn_workers(1, make_env, Actor, num_envs=ENVS, seed=seed)

    with tqdm(total=frames, unit="frame", disable=None) as bar:
        for number, batch in enumerate(collector, start=1):
            networks, moments = compiled(
                optimizer, (networks, moments), batch.jax(), jax.random.fold_in(key, number)
            )
            collector.publish(networks["actor"])
            bar.update(collector.frames - bar.n)
            if number % 5 == 0 and (returns := [e["return"] for e in collector.episodes()]):
                bar.write(f"{collector.frames} frames: return {statistics.mean(returns):.1f}")

    report(f"{collector.frames} frames", collector.evaluate(100, explore=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=204_800)
    flags = parser.parse_args()
    with forebay.serve() as client:
        train(client, flags.seed, flags.frames)
