"""A published pytree reaches policies and actors as the same tree."""

import collections
import json
from typing import Any, NamedTuple

import flax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import forebay
from forebay import _trees
from support import run_script


class Layer(NamedTuple):
    weight: Any
    bias: Any = None


@flax.struct.dataclass
class Agent:
    layers: Any
    sizes: Any = flax.struct.field(pytree_node=False, default=(1, "two", 3.0, None))


@pytest.fixture(scope="module")
def collector():
    with forebay.serve() as client:
        yield client.create_collector("c", num_workers=1, frames_per_batch=1)


ONES = jnp.ones((2, 3))
TREES = {
    "a leaf": ONES,
    "dicts": {"layer": {"w": ONES, "b": jnp.arange(3, dtype=jnp.bfloat16)}, "none": None, "e": {}},
    "sequences": [(ONES, jnp.int8(2)), [], (jnp.array([True]),)],
    "integer keys": {2: ONES, 1: 2 * ONES},
    "clashing names": {"a/b": ONES, "a": {"b": 2 * ONES}, "__tree__": ONES, "x" * 300: ONES},
    "classes": Agent([Layer(ONES), flax.core.freeze({"dense": {"kernel": ONES}})]),
    "in a dict": {"agent": Agent(collections.OrderedDict(z=ONES, a=2 * ONES))},
    "a key": {"key": jax.random.key(3), "raw": jax.random.PRNGKey(3)},
}


@pytest.mark.parametrize("name", TREES)
def test_a_tree_comes_back_as_it_was(collector, name):
    collector.publish(TREES[name])
    collector.publish(params={"x": 1})
    tree = collector.weights().tree()
    assert jax.tree.structure(tree) == jax.tree.structure(TREES[name])
    for found, given in zip(*map(jax.tree.leaves, (tree, TREES[name])), strict=True):
        assert isinstance(found, jax.Array)
        assert (found.dtype, found.shape) == (given.dtype, given.shape)
        assert (found == given).all()


def test_an_actor_also_has_the_leaves_by_name(collector):
    collector.publish(Agent([Layer(ONES, 2.5)]))
    assert sorted(collector.weights().tensors) == ["layers/0/bias", "layers/0/weight"]


def test_nested_dicts_of_numpy_arrays_stay_a_flat_dict(collector):
    collector.publish({"layer": {"w": np.ones(2), "b": [1, 2]}})
    flat = collector.weights().tree()
    assert {name: (type(a), a.tolist()) for name, a in flat.items()} == {
        "layer/w": (np.ndarray, [1, 1]),
        "layer/b": (np.ndarray, [1, 2]),
    }


def test_static_fields_that_are_not_data_come_from_a_template(collector):
    collector.publish({"agent": Agent(2 * ONES, sizes=jnp.tanh)})
    weights = collector.weights()
    for like in None, {"agent": Layer(ONES)}:
        with pytest.raises(forebay.InvalidArgument, match=r"Agent, whose static .* state_dict"):
            weights.tree(like)
    agent = weights.tree({"agent": Agent(ONES, sizes=jnp.tanh)})["agent"]
    assert (agent.sizes, agent.layers.tolist()) == (jnp.tanh, [[2] * 3] * 2)


@pytest.mark.parametrize("name", ["this.Layer", "collections.Counter"])
@pytest.mark.parametrize("more", [{}, {"fields": []}])
def test_a_description_neither_imports_nor_makes_other_classes(name, more):
    description = json.dumps({"class": name, "children": [], "static": None} | more).encode()
    with pytest.raises(forebay.InvalidArgument, match="a class that this process does not have"):
        _trees.rebuild({}, description, None)


def test_what_cannot_be_a_jax_array_is_named(collector):
    with pytest.raises(forebay.InvalidArgument, match='"1/name"'):
        collector.publish([ONES, {"name": "actor"}])
    collector.publish([ONES, np.int64(2**40)])
    with pytest.raises(forebay.InvalidArgument, match='"1" is int32, which cannot hold'):
        collector.weights().tree()


def test_a_worker_gets_a_tree_of_a_scripts_own_classes():
    code = """
        import os
        from typing import Any, NamedTuple
        import flax, forebay, jax, jax.numpy as jnp, numpy as np

        class Layer(NamedTuple):
            weight: Any

        @flax.struct.dataclass
        class Agent:
            layers: Any
            scale: int = flax.struct.field(pytree_node=False)

        class Policy:
            def __init__(self):
                assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
                self.agent = Agent([Layer(jnp.zeros(()))], 1)
                self.value = jax.jit(lambda agent: agent.scale * agent.layers[0].weight)

            def load_state_dict(self, agent):
                assert isinstance(agent, Agent) and isinstance(agent.layers[0], Layer)
                assert isinstance(agent.layers[0].weight, jax.Array)
                self.agent = agent

            def __call__(self, observations):
                return {"action": np.zeros(1, int), "value": self.value(self.agent)[None]}

        os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
        with forebay.serve() as client:
            collector = client.create_collector("c", num_workers=1, frames_per_batch=1)
            collector.spawn_workers(1, "native:CartPole-v1", Policy, max_restarts=0)
            print(collector.next()["value"].item())
            collector.publish(Agent([Layer(jnp.float32(2))], 3))
            print(collector.next()["value"].item())
    """
    assert run_script(code).split() == ["0.0", "6.0"]
