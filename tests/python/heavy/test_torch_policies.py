"""Policies and weights as torch, TorchRL and tensordict make them.

Most tests drive the worker's adapter in this process, since a worker takes seconds to import torch.
"""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict, TensorDictParams
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.distributions import Bernoulli, Categorical
from torchrl.data import Bounded
from torchrl.data import Categorical as CategoricalSpec
from torchrl.modules import (
    EGreedyModule,
    LSTMModule,
    NoisyLinear,
    OneHotCategorical,
    OrnsteinUhlenbeckProcessModule,
    ProbabilisticActor,
    QValueActor,
    set_recurrent_mode,
)

import forebay
from forebay._columns import pack
from forebay._process.policies import PolicyAdapter
from forebay._process.spaces import buffers_for
from forebay._process.tensordict_policies import _observation_keys
from forebay._process.torch_modes import make_for_acting
from support import PATIENCE, collect
from toys import Echo

ENVS = 64
BOX = spaces.Box(-9, 9, (2,))
TWO = spaces.Discrete(2)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Acting:
    """A policy as a worker runs it, on observations that are all 1."""

    def __init__(self, make, actions=BOX, observations=BOX):
        self.adapter = PolicyAdapter(
            make_for_acting(make),
            "cpu",
            buffers_for(observations, "observation", ENVS),
            buffers_for(actions, "action", ENVS),
        )
        for array in self.adapter.observations.arrays.values():
            array[...] = 1

    def load(self, weights):
        self.adapter.load(pack(weights, 0).copy("cpu"), {})
        return self

    def step(self, starting=range(ENVS)):
        self.adapter.act(list(starting))
        columns = self.adapter.actions.arrays | self.adapter.extras.arrays
        return {name: torch.tensor(array) for name, array in columns.items()}


def actor(distribution=Categorical, **options):
    logits = TensorDictModule(nn.Linear(2, 2), ["observation"], ["logits"])
    return ProbabilisticActor(logits, ["logits"], distribution_class=distribution, **options)


def test_a_worker_samples_a_probabilistic_actor_under_published_weights(client):
    policy = actor(return_log_prob=True)
    collector = client.create_collector("c", num_workers=1, frames_per_batch=60)

    def env():
        made = Echo(TWO)
        made.observation_space = BOX
        made.step = lambda action: (np.ones(2, np.float32), 0, False, False, {})
        return made

    collector.publish(TensorDict.from_module(policy))
    with collector.spawn_workers(1, env, lambda: actor(return_log_prob=True), seed=0):
        data = collector.next(PATIENCE).tensordict()
    assert set(data["action"][0, 1:].tolist()) == {0, 1}
    expected = policy.get_dist(data.select("observation"))
    torch.testing.assert_close(data["logits"].log_softmax(-1), expected.logits)
    torch.testing.assert_close(data["action_log_prob"], expected.log_prob(data["action"]))


def test_an_actor_samples_with_one_output_within_a_plain_module_and_when_compiled():
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor = actor()

        def forward(self, observations):
            return self.actor(TensorDict(observation=observations))["action"]

    def one_output():
        return actor().select_out_keys("action")

    for make in one_output, Plain, lambda: torch.compile(actor(), backend="eager"):
        assert set(Acting(make, TWO).step()["action"].tolist()) == {0, 1}
    assert Acting(one_output, TWO).step().keys() == {"action"}


def test_a_q_value_actor_explores():
    def make():
        spec = CategoricalSpec(2)
        greedy = QValueActor(nn.Linear(2, 2), in_keys=["observation"], spec=spec)
        return TensorDictSequential(greedy, EGreedyModule(spec, eps_init=1.0))

    step = Acting(make, TWO).step()
    assert step.keys() == {"action", "action_value", "chosen_action_value"}
    assert set(step["action"].tolist()) == {0, 1}


def test_torchrls_recurrent_state_is_carried_reset_and_stored():
    lstm = LSTMModule(2, 2, in_key="observation", out_key="action")
    acting = Acting(lambda: lstm)
    steps = [acting.step(), acting.step([]), acting.step([0])]
    assert torch.equal(steps[2]["action"][0], steps[0]["action"][0])
    assert not torch.equal(steps[2]["action"][1], steps[0]["action"][1])
    assert not steps[0]["recurrent_state_h"].any()
    assert not steps[2]["recurrent_state_h"][0].any()
    assert torch.equal(steps[1]["recurrent_state_c"], steps[0]["next/recurrent_state_c"])
    data = torch.stack([TensorDict(step, [ENVS]).unflatten_keys("/") for step in steps], 1)
    again = data.exclude("action", "next").set("observation", torch.ones(ENVS, 3, 2))
    with set_recurrent_mode(True):
        torch.testing.assert_close(lstm(again)["action"], data["action"])


def test_ornstein_uhlenbeck_noise_goes_on_from_step_to_step():
    def make():
        zero = TensorDictModule(torch.zeros_like, ["observation"], ["action"])
        return TensorDictSequential(zero, OrnsteinUhlenbeckProcessModule(Bounded(-9, 9, (2,))))

    acting = Acting(make)
    steps = [acting.step()] + [acting.step([]) for _ in range(20)]
    assert steps[0].keys() == {"action"}
    last_two = torch.stack([step["action"].flatten() for step in steps[-2:]])
    assert torch.corrcoef(last_two)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("in_key", "out_key"),
    [("goal", "arm"), (("observation", "goal"), ("action", "arm")), ("observation", "arm")],
)
def test_parts_of_a_dict_are_named_as_in_torchrl_or_as_in_a_batch(in_key, out_key):
    module = TensorDictModule(lambda x: 2 * x, [in_key], [out_key])
    observations = spaces.Dict(achieved=TWO, goal=BOX, observation=BOX, other=TWO)
    step = Acting(lambda: module, spaces.Dict(arm=BOX), observations).step()
    assert step.keys() == {"action/arm"}
    assert (step["action/arm"] == 2).all()


def test_a_module_with_one_input_and_one_output_may_name_them_freely():
    module = TensorDictModule(lambda x: 2 * x, ["obs"], ["torque"])
    assert (Acting(lambda: module).step()["action"] == 2).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: actor(OneHotCategorical), "In place of a one-hot action"),
        (lambda: TensorDictModule(torch.add, ["observation", "goal"], ["action"]), "not given"),
        (lambda: TensorDictModule(torch.frexp, ["observation"], ["a", "b"]), 'env needs "action"'),
    ],
)
def test_a_tensordict_module_that_does_not_suit_the_env_is_told_why(make, message):
    with pytest.raises(forebay.InvalidArgument, match=message):
        Acting(make, TWO).step()


class MyNoisyLayer(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x) if self.training else x


class OwnDropout(nn.Module):
    def __init__(self):
        super().__init__()
        self.train()

    def forward(self, x):
        return nn.functional.dropout(x, 0.5, self.training)


class MeasuresItself(nn.Dropout):
    def __init__(self):
        super().__init__()
        self.size = self.measure()

    def measure(self):
        size = self.eval()(torch.zeros(2)).numel()
        self.train()
        return size


@pytest.mark.parametrize("options", [{}, {"use_exploration_type": False}])
def test_torchrls_noisy_linear_adds_its_noise(options):
    layer = NoisyLinear(2, 2, **options)
    action = Acting(lambda: nn.Sequential(nn.Dropout(), layer)).step()["action"][0]
    weight = layer.weight_mu + layer.weight_sigma * layer.weight_epsilon
    bias = layer.bias_mu + layer.bias_sigma * layer.bias_epsilon
    torch.testing.assert_close(action, weight.sum(1) + bias)


@pytest.mark.parametrize(
    ("make", "is_noisy"),
    [
        (lambda: nn.Sequential(nn.BatchNorm1d(2, eps=1e-12), nn.Dropout(), OwnDropout()), False),
        (lambda: nn.Sequential(MyNoisyLayer()), True),
        (lambda: nn.Sequential(MyNoisyLayer()).eval(), False),
        (lambda: nn.Sequential(OwnDropout()).train(), True),
        (lambda: nn.Sequential(OwnDropout().train()), True),
        (lambda: nn.DataParallel(nn.Dropout()).train(), True),
        (lambda: nn.Dropout().train().eval(), False),
        (MeasuresItself, False),
        (lambda: MeasuresItself().train(), True),
        (lambda: nn.BatchNorm1d(2, eps=1e-12).train(), False),
    ],
)
def test_only_noisy_layers_and_those_told_to_train_leave_eval_mode(make, is_noisy):
    train = nn.Module.train
    assert (Acting(make).step()["action"] != 1).any() == is_noisy
    assert nn.Module.train is train


def test_train_is_seen_and_torch_seeded_when_the_policy_function_imports_torch(client):
    def policy():
        import torch

        assert torch.initial_seed() < 2**32
        return torch.nn.Dropout().train()

    def env():
        made = Echo(spaces.Box(0, 2, (64,)))
        made.reset = lambda seed: (np.ones(64, np.float32), {})
        return made

    assert set(collect(client, 1, env=env, policy=policy, seed=0)["action"].flat) == {0, 2}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh())
        self.head = nn.Linear(3, 2)
        self.register_buffer("offset", torch.zeros(2), persistent=False)

    def forward(self, observations):
        return self.head(self.body(observations)) + self.offset


def compiled(module):
    return torch.compile(module, backend="eager")


def with_compiled_part(network):
    network.body = compiled(network.body)
    return network


@pytest.fixture
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


def test_weights_load_whatever_wraps_the_trainers_network(process_group):
    wrappers = [
        lambda network: network,
        compiled,
        with_compiled_part,
        nn.DataParallel,
        nn.parallel.DistributedDataParallel,
        lambda network: compiled(nn.parallel.DistributedDataParallel(network)),
        lambda network: TensorDictModule(network, ["observation"], ["action"]),
    ]
    forms = [
        lambda module: module.state_dict(),
        TensorDict.from_module,
        lambda module: TensorDictParams(TensorDict.from_module(module)),
        lambda module: TensorDict.from_module(module).flatten_keys("."),
    ]
    workers = [Acting(lambda w=wrap: w(Network())) for wrap in (*wrappers[:4], wrappers[-1])]
    for wrap in wrappers:
        for form in forms:
            network = Network().eval()
            network.body[1].running_mean.normal_()
            expected = network(torch.ones(ENVS, 2))
            weights = form(wrap(network))
            for worker in workers:
                torch.testing.assert_close(worker.load(weights).step()["action"], expected)


def test_a_buffer_that_no_state_dict_has_is_loaded_from_a_tensordict():
    network = Network().eval()
    network.offset += 3
    action = Acting(Network).load(TensorDict.from_module(network)).step()["action"]
    torch.testing.assert_close(action, network(torch.ones(ENVS, 2)))


def test_a_submodule_that_is_named_module_is_not_mistaken_for_a_wrapper():
    class Twice(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.module = nn.Linear(2, 2)

        def forward(self, x):
            return self.module(super().forward(x))

    network = Twice()
    acting = Acting(Twice).load(compiled(network).state_dict())
    torch.testing.assert_close(acting.step()["action"], network(torch.ones(ENVS, 2)))
    with pytest.raises(RuntimeError, match="Missing key"):
        acting.load(network.module.state_dict())


def test_weights_of_another_network_or_with_nan_are_refused():
    with pytest.raises(RuntimeError, match=r"Unexpected key.*_orig_mod\.weight"):
        Acting(Network).load(compiled(nn.Linear(2, 2)).state_dict())
    weights = copy.deepcopy(Network().state_dict())
    weights["head.bias"][1] = torch.nan
    with pytest.raises(forebay.InvalidArgument, match=r'"head\.bias" holds NaN'):
        Acting(Network).load(weights)


def test_a_wrapped_policy_still_gets_its_state():
    class Counting(nn.Module):
        def initial_state(self):
            return torch.zeros(2)

        def forward(self, observations, state):
            return {"action": state, "next/state": state + 1}

    acting = Acting(lambda: nn.DataParallel(Counting()))
    assert [acting.step()["action"][0, 0], acting.step([])["action"][0, 0]] == [0, 1]


def test_the_mlp_finds_log_std_behind_a_wrapper(client):
    network = nn.Sequential(nn.Linear(3, 1))
    network.log_std = nn.Parameter(torch.full([1], -20.0))
    collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
    with collector.spawn_workers(1, "native:Pendulum-v1", "mlp"):
        for weights in compiled(network).state_dict(), TensorDict.from_module(compiled(network)):
            collector.publish(weights)
            batch = collector.next(PATIENCE).torch()
            torch.testing.assert_close(batch["action"], network(batch["observation"]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_bernoulli_samples_are_taken_as_multibinary_actions(dtype):
    def make(probability=None):
        coins = Bernoulli(torch.full([ENVS, 2], 0.5, dtype=dtype))
        return lambda observations: {"keys": coins.sample() if probability is None else coins.probs}

    space = spaces.Dict(keys=spaces.MultiBinary(2))
    keys = Acting(make, space).step()["action/keys"]
    assert keys.dtype is torch.int8
    assert set(keys.flatten().tolist()) == {0, 1}
    with pytest.raises(forebay.InvalidArgument, match=r"takes whole numbers, not 0\.5"):
        Acting(lambda: make(0.5), space).step()


def test_without_exploration_an_actor_takes_its_mode_and_no_layer_adds_noise():
    def dropout():
        return nn.Sequential(nn.Linear(2, 2), nn.Dropout()).train()

    for acting in Acting(actor, TWO), Acting(dropout):
        for explores in False, True:
            acting.adapter.explore(explores)
            assert (len(acting.step()["action"].unique(dim=0)) > 1) == explores


def test_a_nested_part_of_the_observation_is_given_once():
    keys = _observation_keys(["sensors"], ["action"], ["observation/sensors/a", "observation/b"])
    assert keys == {"sensors/a": "observation/sensors/a"}
