"""A published pytree reaches policies and actors as the same tree."""

import collections
import json
import sys
from typing import Any, NamedTuple

import flax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import forebay
from forebay import _trees
from forebay._process.buffers import Buffers
from forebay._process.policies import PolicyAdapter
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
    assert "this" not in sys.modules


LEAF = {"leaf": "w"}


def node(kind, children, static, **more):
    name = f"{kind.__module__}.{kind.__name__}"
    return {"class": name, "children": children, "static": static, **more}


@pytest.mark.parametrize(
    "description",
    [
        node(dict, [LEAF], {"list": []}),
        node(dict, [], {"list": ["a"]}),
        node(dict, [LEAF, LEAF], {"list": ["a", "a"]}),
        node(dict, [LEAF], None),
        node(dict, [LEAF], "a"),
        node(dict, [LEAF], {"set": ["a"]}),
        node(type(None), [LEAF], None),
        node(list, [LEAF], 3),
        node(collections.OrderedDict, [LEAF], {"tuple": []}),
        node(collections.defaultdict, [LEAF], {"tuple": [None, {"tuple": []}]}),
        node(Layer, [LEAF], None, fields=["weight", "bias"]),
        node(Layer, [LEAF], None, fields=3),
        node(Agent, [LEAF], {"tuple": []}),
        node(Agent, [LEAF, LEAF], {"tuple": [1]}),
        node(Agent, [], {"tuple": [1]}),
        node(list, 3, None),
        node(list, ["leaf"], None),
        {"leaf": "absent"},
        {"leaf": "w", "key": "no such generator"},
        {},
        None,
        b"\xff{",
        pytest.param(b"[" * 10**5, id="deep"),
    ],
)
def test_a_malformed_description_is_refused(description):
    text = description if isinstance(description, bytes) else json.dumps(description).encode()
    with pytest.raises(forebay.InvalidArgument, match="cannot be built from its description"):
        _trees.rebuild({"w": np.ones(1, np.float32)}, text, None)


def test_with_a_template_no_other_class_is_constructed():
    made = []

    @flax.struct.dataclass
    class Unrelated:
        path: str = flax.struct.field(pytree_node=False)

        def __post_init__(self):
            made.append(self.path)

    description = json.dumps(node(Unrelated, [], {"tuple": ["chosen"]})).encode()
    with pytest.raises(forebay.InvalidArgument, match="Unrelated, a class that is not in the tree"):
        _trees.rebuild({}, description, lambda: {"w": Agent(ONES)})
    assert made == []
    assert _trees.rebuild({}, description, None).path == "chosen"


@pytest.mark.parametrize("name", TREES)
def test_a_tree_may_be_its_own_template(name):
    tree = _trees.rebuild(*_trees.split(_trees.pack_weights(TREES[name])), lambda: TREES[name])
    assert jax.tree.structure(tree) == jax.tree.structure(TREES[name])


@pytest.mark.parametrize(
    ("read", "error", "message"),
    [
        (lambda weights: weights["params"], forebay.InvalidArgument, '"params/kernel".*device_get'),
        (lambda w: flax.linen.Dense(3).apply(w, ONES.T), forebay.InvalidArgument, "device_get"),
        (lambda weights: weights["typo"], KeyError, "typo"),
    ],
)
@pytest.mark.parametrize("reads_at_once", [False, True])
def test_a_policy_that_takes_flat_weights_for_nested_is_told(read, error, message, reads_at_once):
    class Policy:
        def load_state_dict(self, weights):
            self.weights = read(weights) if reads_at_once else weights

        def __call__(self, observations):
            read(self.weights)

    def load_and_act():
        adapter.load(_trees.pack_weights(jax.device_get({"params": {"kernel": ONES}})), {})
        adapter.act([0])

    buffers = (Buffers(1, [(name, "int64", ())], name) for name in ("observation", "action"))
    adapter = PolicyAdapter(Policy(), "cpu", *buffers)
    with pytest.raises(error, match=message):
        load_and_act()


@pytest.mark.parametrize("params", [{"params": {"kernel": ONES}}, {"kernel": ONES}, [ONES]])
def test_weights_given_as_params_are_pointed_to_their_place(collector, params):
    with pytest.raises(forebay.InvalidArgument, match="weights go in publish's first argument"):
        collector.publish(params=params)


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
