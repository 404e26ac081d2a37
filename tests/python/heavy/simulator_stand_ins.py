"""Small envs that reset as the source of Isaac Lab and of ManiSkill does. Neither is installed."""

import types

import gymnasium as gym
import numpy as np
import torch

ENVS, LIMIT = 3, 4


def box(size):
    return gym.spaces.Box(-np.inf, np.inf, (size,))


class Counters(gym.Env):
    """Observes (episode, step). Env i terminates at step i + 2 of every second episode.

    It writes every observation, reward and flag into the same tensors.
    """

    num_envs, device = ENVS, "cpu"
    single_action_space = box(1)
    action_space = gym.vector.utils.batch_space(single_action_space, ENVS)

    def __init__(self):
        self.counts = torch.zeros(ENVS, 2)
        self.reward = torch.zeros(ENVS)
        self.terminated, self.late = torch.zeros(2, ENVS, dtype=torch.bool)

    def advance(self, action):
        self.counts[:, 1] += 1
        episode, step = self.counts.T
        self.reward[:] = action[:, 0]
        self.terminated[:] = (episode % 2 == 0) & (step == torch.arange(ENVS) + 2)
        self.late[:] = step == LIMIT

    def restart(self, indices):
        self.counts[indices, 0] += 1
        self.counts[indices, 1] = 0


def expected_counts(first_episode, steps):
    """Each env's (episode, step) before every step, and the step's terminated and truncated."""
    rows = []
    for env in range(ENVS):
        episode, step = first_episode, 0
        for _ in range(steps):
            terminated, truncated = episode % 2 == 0 and step + 1 == env + 2, step + 1 == LIMIT
            rows.append((episode, step, terminated, truncated))
            episode, step = (episode + 1, 0) if terminated or truncated else (episode, step + 1)
    table = np.reshape(rows, (ENVS, steps, 4))
    return table[..., :2], table[..., 2:3], table[..., 3:]


class DirectRLEnv(Counters):
    __module__ = "isaaclab.envs.direct_rl_env"
    single_observation_space = gym.spaces.Dict(policy=box(1), critic=box(2))

    def __init__(self, version=3, compute_final_obs=True):
        super().__init__()
        self.version, self.extras = version, {}
        self.cfg = types.SimpleNamespace(observation_noise_model=None)
        if compute_final_obs or version == 3:
            self.cfg.compute_final_obs = compute_final_obs

    def reset(self, seed=None, options=None):
        self._reset_idx(torch.arange(ENVS))
        return self._get_observations(), self.extras

    def step(self, action):
        self.advance(action)
        if len(ended := (self.terminated | self.late).nonzero()[:, 0]):
            if self.version == 3 and self.cfg.compute_final_obs:
                self.extras["final_obs"] = self._get_observations()
            self._reset_idx(ended)
        return self._get_observations(), self.reward, self.terminated, self.late, self.extras

    def _get_observations(self):
        return {"policy": self.counts[:, 1:], "critic": self.counts}

    def _reset_idx(self, env_ids):
        self.extras["log"] = {"Episode_Reward/alive": torch.tensor(1.0)}
        self.restart(env_ids)


class ManagerBasedRLEnv(DirectRLEnv):
    __module__ = "isaaclab.envs.manager_based_rl_env"

    def __init__(self, version=3, history_length=0):
        super().__init__(version)
        self.observation_manager = types.SimpleNamespace(
            compute=self._get_observations,
            _group_obs_term_cfgs={"policy": [types.SimpleNamespace(history_length=history_length)]},
        )


class RslRlVecEnvWrapper:
    __module__ = "isaaclab_rl.rsl_rl.vecenv_wrapper"

    def __init__(self, env):
        self.env, self.unwrapped = env, env.unwrapped


class BaseEnv(Counters):
    __module__ = "mani_skill.envs.sapien_env"
    single_observation_space = gym.spaces.Dict(agent=gym.spaces.Dict(qpos=box(2)))

    def reset(self, seed=None, options=None):
        self.restart((options or {}).get("env_idx", torch.arange(ENVS)))
        return {"agent": {"qpos": self.counts}}, {"elapsed_steps": self.counts[:, 1]}

    def step(self, action):
        self.advance(action)
        never = torch.zeros_like(self.late)
        info = {"elapsed_steps": self.counts[:, 1]}
        return {"agent": {"qpos": self.counts}}, self.reward, self.terminated, never, info


class TimeLimitWrapper(gym.Wrapper):
    __module__ = "mani_skill.utils.registration"

    def step(self, action):
        observation, reward, terminated, _, info = self.env.step(action)
        return observation, reward, terminated, self.unwrapped.late, info


class ManiSkillVectorEnv(gym.vector.VectorEnv):
    __module__ = "mani_skill.vector.wrappers.gymnasium"

    def __init__(self, env, auto_reset=True, ignore_terminations=False):
        self._env, self.auto_reset, self.ignore_terminations = env, auto_reset, ignore_terminations
        self.single_observation_space = env.unwrapped.single_observation_space
        self.single_action_space = env.unwrapped.single_action_space

    @property
    def unwrapped(self):
        return self._env.unwrapped

    def reset(self, *, seed=None, options=None):
        return self._env.reset(seed=seed, options=options)

    def step(self, actions):
        observation, reward, terminated, truncated, info = self._env.step(actions)
        if self.ignore_terminations:
            terminated[:] = False
        if self.auto_reset and (ended := terminated | truncated).any():
            final = {"agent": {"qpos": observation["agent"]["qpos"].clone()}}
            observation, info = self.reset(options={"env_idx": ended.nonzero()[:, 0]})
            info["final_observation"] = final
        return observation, reward, terminated, truncated, info


class MarksSteps(gym.Wrapper):
    """Its steps and resets differ for all envs, as when ManiSkill's reset observes them anew."""

    def reset(self, *, seed=None, options=None):
        observation, _ = self.env.reset(seed=seed, options=options)
        return observation, {"stepped": torch.zeros(ENVS), "of_resets": 7}

    def step(self, action):
        observation, *outcome, info = self.env.step(action)
        info = {"stepped": torch.ones(ENVS), "of_steps": info["elapsed_steps"]}
        return {"agent": {"qpos": observation["agent"]["qpos"] + 100}}, *outcome, info


class CPUGymWrapper(gym.Wrapper):
    __module__ = "mani_skill.utils.wrappers.gymnasium"


def isaac_lab():
    return gym.wrappers.OrderEnforcing(DirectRLEnv())


def maniskill():
    return TimeLimitWrapper(BaseEnv())
