"""A model's way of acting and exploring, in a worker."""

import copy
import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import torch
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from forebay._arrays import Array
from forebay._collector import Collector
from forebay.errors import FailedPrecondition

# Of another policy, all networks are published.
_ACTING_NETWORK = {
    SACPolicy._predict: "actor.",
    TD3Policy._predict: "actor.",
    DQNPolicy._predict: "q_net.",
}
_SCHEDULED = "num_timesteps", "_current_progress_remaining", "exploration_rate"


class Publisher:
    """The trainer's side."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._noise = cloudpickle.dumps(model.action_noise)
        prefix = _ACTING_NETWORK.get(type(model.policy)._predict, "")
        self._network = model.policy.get_submodule(prefix.rstrip("."))
        self._prefix = prefix

    def policy(self) -> Callable[..., Any]:
        """For `spawn_workers`: a copy of the model, less what it leaves out when it saves."""
        model = self._model
        left_out = {*model._excluded_save_params(), "replay_buffer_kwargs"} - {"policy"}
        light = copy.copy(model)
        light.__dict__ = {
            name: value for name, value in vars(model).items() if name not in left_out
        }
        file = io.BytesIO()
        torch.save((light, model.get_vec_normalize_env()), file, pickle_module=cloudpickle)
        return functools.partial(Actor, file.getvalue())

    def publish(self, collector: Collector) -> None:
        model = self._model
        if cloudpickle.dumps(model.action_noise) != self._noise:
            raise FailedPrecondition(
                "the model's action_noise has changed, but the workers keep the one that they "
                "began with; change it between two calls of learn"
            )
        weights = self._network.state_dict(prefix=self._prefix)
        for name, moments in moments_of(model.get_vec_normalize_env()).items():
            weights[name] = np.stack([moments.mean, moments.var])
        params = {name: getattr(model, name) for name in _SCHEDULED if hasattr(model, name)}
        collector.publish(weights, params)


class Actor:
    """The worker's side. Its state is whether an env's episode is just beginning."""

    def __init__(self, saved: bytes, seed: int) -> None:
        self._model, self._normalizer = torch.load(
            io.BytesIO(saved), map_location="cpu", pickle_module=pickle, weights_only=False
        )
        self._model.action_space.seed(seed)
        self._tensors = self._model.policy.state_dict()
        self._noise: Any = None
        # Steps and episodes since the model would have begun a rollout.
        self._steps = self._episodes = 0

    def load_state_dict(self, weights: dict[str, Array]) -> None:
        moments = moments_of(self._normalizer)
        for name, value in weights.items():
            if name in moments:
                moments[name].mean, moments[name].var = value.copy()
            else:
                self._tensors[name].copy_(torch.from_numpy(value))

    def initial_state(self) -> Any:
        return np.True_

    def __call__(self, observations: Any, state: Array, params: dict[str, float]) -> Any:
        model, envs = self._model, len(state)
        vars(model).update(params)
        if self._normalizer is not None:
            observations = self._normalizer.normalize_obs(observations)
        if model.action_noise is not None:
            base = getattr(model.action_noise, "base_noise", model.action_noise)
            self._noise = self._noise or VectorizedActionNoise(base, envs)
            self._noise.reset(np.flatnonzero(state))
        if model.use_sde and self._needs_new_sde_noise(bool(state[0])):
            model.policy.reset_noise(envs)
        model._last_obs = observations
        # The collector sees to the warm-up.
        with torch.no_grad():
            actions, _ = model._sample_action(0, self._noise, envs)
        return {"action": actions, "next/state": np.zeros(envs, np.bool_)}

    def _needs_new_sde_noise(self, begins_episode: bool) -> bool:
        frequency, unit = self._model.train_freq
        self._episodes += begins_episode and self._steps > 0
        if (self._steps if unit is TrainFrequencyUnit.STEP else self._episodes) >= frequency:
            self._steps = self._episodes = 0
        step, every = self._steps, self._model.sde_sample_freq
        self._steps += 1
        return bool(step == 0 or (every > 0 and step % every == 0))


def moments_of(normalizer: Any) -> dict[str, Any]:
    """A VecNormalize's statistics, by the columns that they are of."""
    if normalizer is None or not normalizer.norm_obs:
        return {}
    if isinstance(normalizer.obs_rms, dict):
        return {f"observation/{key}": moments for key, moments in normalizer.obs_rms.items()}
    return {"observation": normalizer.obs_rms}
