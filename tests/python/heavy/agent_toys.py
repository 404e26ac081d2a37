"""Small PettingZoo envs, and a plain loop that says what their frames should be."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import forebay

GROUPS = {"red": ["red_0", "red_1", "red_2"], "blue": ["blue_1", "blue_0"], "scout": ["scout"]}


def box(*shape, dtype=np.float32):
    return spaces.Box(-1000, 1000, shape, dtype)


class Skirmish(ParallelEnv):
    """Agents die, are truncated and join at random. Red's masks are observed, and blue's in info.

    It fails on an illegal action, and unless exactly the living agents act.
    """

    def __init__(self, joins=True, returns=False):
        self.metadata = {"name": "skirmish"}
        self.possible_agents = ["red_0", "blue_1", "red_1", "scout", "blue_0", "red_2"]
        self.joins, self.returns = joins, returns
        self.random = np.random.default_rng(0)
        self.state_space = box(2, dtype=np.int32)
        red = spaces.Dict(seen=box(3), action_mask=spaces.MultiBinary(4)), spaces.Discrete(4)
        kinds = {
            "red": red,
            "blue": (box(2, 2), spaces.Discrete(3)),
            "scout": (spaces.Discrete(50), box(2)),
        }
        self.spaces = {agent: kinds[agent.split("_")[0]] for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def state(self):
        return np.array([self.time, len(self.agents)], np.int32)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.time, self.masks = 0, {}
        self.waiting = ["red_2", "scout"] if self.joins else []
        self.agents = [agent for agent in self.possible_agents if agent not in self.waiting]
        return self.look(self.agents, {})

    def step(self, actions):
        assert set(actions) == set(self.agents)
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action)
            assert agent not in self.masks or self.masks[agent][action], "an illegal action"
        self.time += 1
        joining = [agent for agent in self.waiting if self.time < 8 and self.random.random() < 0.3]
        present = self.agents + joining
        terminations = {a: a in actions and self.random.random() < 0.2 for a in present}
        truncations = {
            a: a in actions and (self.time == 8 or self.random.random() < 0.05) for a in present
        }
        rewards = {a: self.random.integers(-8, 8) / 4 + len(actions) for a in present}
        self.agents[:] = [a for a in present if not (terminations[a] or truncations[a])]
        self.waiting = [agent for agent in self.waiting if agent not in joining]
        if self.returns:
            self.waiting += [agent for agent in present if agent not in self.agents]
        observations, infos = self.look(present, actions)
        return observations, rewards, terminations, truncations, infos

    def look(self, agents, actions):
        observations, infos = {}, {}
        for agent in agents:
            infos[agent] = {"fuel": 1 + self.random.random()}
            if agent == "scout":
                observations[agent] = self.time + 1
                continue
            mask = self.masks[agent] = self.random.integers(0, 2, self.action_space(agent).n, "i1")
            mask[self.random.integers(len(mask))] = 1
            seen = np.float32([self.time, actions.get(agent, -1), self.random.random(), 1])
            if agent.startswith("red"):
                observations[agent] = {"seen": seen[:3], "action_mask": mask}
            else:
                observations[agent], infos[agent]["action_mask"] = seen.reshape(2, 2), mask
        return observations, infos


class SkirmishForTorchRl(Skirmish):
    """TorchRL's wrapper needs every agent at a reset, and gives actions for the dead too."""

    def __init__(self):
        super().__init__(joins=False)

    def step(self, actions):
        return super().step({agent: actions[agent] for agent in self.agents})


class Team(ParallelEnv):
    """Episodes of five steps. `change(env, *step)` may alter what a step returns, in place."""

    def __init__(self, agents=("a_0", "a_1"), change=None, observed=None, actions=None, info=None):
        self.possible_agents, self.change, self.info = list(agents), change, info or {}
        self.observed, self.actions = observed or {}, actions or {}

    def observation_space(self, agent):
        return self.observed.get(agent, box(2))

    def action_space(self, agent):
        return self.actions.get(agent, spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return self.look()

    def step(self, actions):
        assert all(self.action_space(agent).contains(actions[agent]) for agent in self.agents)
        self.time += 1
        observations, infos = self.look()
        outcome = [dict.fromkeys(self.agents, value) for value in (1.0, False, self.time == 5)]
        if self.time == 5:
            self.agents = []
        step = observations, *outcome, infos
        if self.change:
            self.change(self, *step)
        return step

    def look(self):
        shapes = {agent: self.observation_space(agent).shape for agent in self.agents}
        observations = {a: np.full(shape, self.time, np.float32) for a, shape in shapes.items()}
        return observations, {agent: dict(self.info.get(agent, {})) for agent in self.agents}


def frames_of(batch, *env):
    """Those of the first worker, or of one of its envs if it has num_envs."""
    return {name: column[(0, *env)] for name, column in batch.items()}


def actions_at(frames, step, groups):
    return {
        agent: frames[f"action/{group}"][step, position]
        for group, agents in groups.items()
        for position, agent in enumerate(agents)
    }


def replay(env, groups, frames, seed, index, info_keys=()):
    """The columns that a plain loop gives, with the actions of `frames`."""

    def stacked(agents, values, dtype, shape):
        return np.array([values.get(agent, np.zeros(shape)) for agent in agents], dtype)

    def observe(observations):
        columns = {"observation/state": env.state()}
        for group, agents in groups.items():
            name, space = f"observation/{group}", env.observation_space(agents[0])
            columns[f"observation/alive/{group}"] = np.array([[a in env.agents] for a in agents])
            if not isinstance(space, spaces.Dict):
                columns[name] = stacked(agents, observations, space.dtype, space.shape)
                continue
            for key, part in space.items():
                values = {a: observations[a][key] for a in agents if a in observations}
                columns[f"{name}/{key}"] = stacked(agents, values, part.dtype, part.shape)
        return columns

    rows = []
    seen = observe(env.reset(seed=forebay.env_seed(seed, 0, index, 0))[0])
    for step in range(len(frames["next/done"])):
        actions = actions_at(frames, step, groups)
        acting = {agent: actions[agent] for agent in env.agents}
        observations, rewards, terminations, truncations, infos = env.step(acting)
        row, seen = seen, observe(observations)
        row |= {f"next/{name}": value for name, value in seen.items()}
        for group, agents in groups.items():
            row[f"agents/{group}/alive"] = np.array([[agent in acting] for agent in agents])
            for key, values, dtype in [
                ("reward", rewards, np.float32),
                ("terminated", terminations, bool),
                ("truncated", truncations, bool),
                ("alive", dict.fromkeys(env.agents, True), bool),
            ]:
                row[f"next/agents/{group}/{key}"] = stacked(agents, values, dtype, ())[:, None]
            for key in info_keys:
                values = {agent: info[key] for agent, info in infos.items()}
                row[f"next/info/{group}/{key}"] = stacked(agents, values, np.float64, ())
        done, truncated = not env.agents, any(truncations.values())
        row["next/reward"] = np.float32([sum(float(np.float32(r)) for r in rewards.values())])
        row["next/done"] = np.array([done])
        row["next/truncated"] = np.array([done and truncated])
        row["next/terminated"] = np.array([done and not truncated])
        rows.append(row)
        if done:
            seen = observe(env.reset()[0])
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
