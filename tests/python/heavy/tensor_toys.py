"""A batched env whose every value can be foretold, and the worker loop's calls of its adapters."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from forebay import _core
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.tensors.policy import TensorPolicyAdapter
from forebay._process.vector_kinds import adapter_for_batch


def functions_of(library):
    return __import__("torch") if library == "torch" else __import__("jax").numpy


def lengths_of(envs):
    return 2 + np.arange(envs) % 3


class Counters(VectorEnv):
    """Env i counts to 2 + i % 3, and then terminates if i is even and is otherwise truncated.

    It is as careless as a simulator: each call destroys the arrays that the last one returned, and
    a step destroys the actions. `change` may replace what a step returns.
    """

    single_observation_space = spaces.Dict(
        policy=spaces.Box(0, 10**6, (2,), np.float32), critic=spaces.Discrete(100)
    )
    single_action_space = spaces.Discrete(10)

    def __init__(self, library, envs=5, mode="same_step", final_info=False, change=None):
        self.xp = xp = functions_of(library)
        self.library, self.num_envs, self.mode = library, envs, mode
        self.metadata = {"autoreset_mode": mode}
        self.final_info, self.change = final_info, change
        self.ids, self.lengths = xp.arange(envs), xp.asarray(lengths_of(envs))
        self.counts, self.done = 0 * self.ids, self.ids < 0
        self.given, self.seeds, self.action_dtype = [], [], None

    def reset(self, *, seed=None, options=None):
        self.destroy()
        self.seeds.append(seed)
        mask = self.xp.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        self.counts, self.done = self.counts * ~mask, self.done & ~mask
        # The rows of the other envs are not to be trusted.
        shown = self.xp.where(mask, self.counts, 77)
        return self.observe(shown), {"level": self.give(shown - 1)}

    def step(self, actions):
        self.action_dtype = actions.dtype
        reward = self.counts + 0.5 * actions
        self.given.append(actions)
        self.destroy()
        last = (self.counts + 1) * ~(self.done & (self.mode == "next_step"))
        self.done = done = last == self.lengths
        self.counts = last * ~done if self.mode == "same_step" else last
        info = {
            "level": self.give(last + 0),
            "bonus": self.give(last * 0.25),
            "_bonus": self.give(last == 2),
            "episode": {"r": self.give(10.0 * last)},
        }
        if self.final_info:
            info = {"level": self.give(self.xp.where(done, -1, last)), "final_info": info}
            info |= {key: info["final_info"][key] for key in ("bonus", "_bonus")}
            info["_bonus"] = info["_bonus"] & ~done
        if self.mode == "same_step":
            info["final_obs"] = self.observe(self.xp.where(done, last, 99))
        is_even = self.ids % 2 == 0
        outcome = map(self.give, (reward, done & is_even, done & ~is_even))
        result = self.observe(self.counts), *outcome, info
        return self.change(*result) if self.change else result

    def observe(self, counts):
        policy = self.xp.stack([counts, self.ids], 1) * 1.0
        return {"policy": self.give(policy), "critic": self.give(counts + 0)}

    def give(self, array):
        self.given.append(array)
        return array

    def destroy(self):
        for array in self.given:
            if self.library == "torch":
                array.fill_(True if array.dtype is self.xp.bool else 55)
            else:
                array.delete()
        self.given = []


def spoiler(observations):
    """Acts one more than the count, and then spoils its input."""
    action = observations["critic"] + 1
    outputs = {"action": action, "seen": observations["policy"] + 0}
    for part in observations.values():
        part.zero_() if hasattr(part, "zero_") else part.delete()
    return outputs


def expected_counts(envs, steps):
    """With the envs first, the count that each step begins from, where a reset takes no step."""
    return np.arange(steps) % lengths_of(envs)[:, None]


def assert_counted(frames, counts):
    """The frames of `Counters` under `spoiler`, with the envs first."""
    ids = np.broadcast_to(np.arange(len(counts))[:, None], counts.shape)
    ends = counts + 1 == lengths_of(len(counts))[:, None]
    expected = {
        "observation/policy": np.stack([counts, ids], -1),
        "observation/critic": counts,
        "next/observation/policy": np.stack([counts + 1, ids], -1),
        "next/observation/critic": counts + 1,
        "seen": np.stack([counts, ids], -1),
        "action": counts + 1,
        "next/reward": (counts + 0.5 * (counts + 1))[..., None],
        "next/terminated": (ends & (ids % 2 == 0))[..., None],
        "next/truncated": (ends & (ids % 2 == 1))[..., None],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(frames[name], values, name)


class Loop:
    """Calls the adapters as C++ does. With `apart`, a host batch stands in for the GPU's."""

    def __init__(self, env, policy=spoiler, info_keys=(), final=AUTO, apart=False, device=""):
        options = EnvOptions.parse(info_keys, None, final)
        self.env = adapter = adapter_for_batch(env, lambda index: 7, False, options)
        self.policy = policy and TensorPolicyAdapter(policy, device, adapter)
        self.envs = envs = env.num_envs
        observed = list(map(adapter.observations.batch.column, adapter.observations.names))
        observed += [(f"next/{name}", *rest) for name, *rest in observed]
        others = [*map(adapter.actions.batch.column, adapter.actions.names)]
        others += [(f"next/{name}", "bool", [1]) for name in ("terminated", "truncated")]
        others += [] if adapter.learns_reward else [("next/reward", "float32", [1])]
        groups = [others, observed] if apart else [others + observed]
        batches = [_core.Batch.zeros([envs], columns) for columns in groups]
        adapter.attach(batches[0], batches[1] if apart else None)
        self.frames = {name: batch.numpy(name) for batch in batches for name in batch.names}
        self.ended, self.resetting, self.scores = None, np.zeros(envs, bool), []

    def begin(self):
        """Resets and acts."""
        if self.ended is None:
            starting = list(range(self.envs))
            self.env.reset(starting, True)
        elif self.env.resets_on_next_step:
            starting, self.resetting = np.flatnonzero(self.resetting).tolist(), self.ended
        elif starting := np.flatnonzero(self.ended).tolist():
            self.env.reset(starting, False)
        if self.policy:
            self.policy.act(starting)

    def end(self):
        """Steps, and returns a copy of the frames."""
        self.scores.append(self.env.step())
        flags = self.frames["next/terminated"] | self.frames["next/truncated"]
        self.ended = flags[:, 0] & ~self.resetting
        columns = dict(self.frames)
        for more in self.env.infos, self.env.rewards, self.policy and self.policy.extras:
            columns |= more.arrays if more else {}
        return {name: array.copy() for name, array in columns.items()}

    def step(self):
        self.begin()
        return self.end()

    def run(self, steps):
        frames = [self.step() for _ in range(steps)]
        return {name: np.stack([frame[name] for frame in frames], 1) for name in frames[0]}
