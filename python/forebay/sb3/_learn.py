"""A model's training loop, with Forebay's workers in the place of its env."""

import contextlib
import functools
import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from forebay._batch import Batch
from forebay._checks import whole
from forebay._workers import EnvSource
from forebay.errors import FailedPrecondition, InvalidArgument
from forebay.sb3._acting import Publisher
from forebay.sb3._adopting import buffer_of
from forebay.sb3._envs import checked_env
from forebay.sb3._intake import INFO_KEYS, Intake

Model = TypeVar("Model")

# Of each env, in a worker's batch. Fewer would cost more calls, and more would be older.
_LEAST_STEPS = 16


def learn(
    model: Model,
    env: EnvSource | Sequence[EnvSource],
    total_timesteps: int,
    workers: int = 1,
    *,
    callback: Any = None,
    log_interval: int | None = 4,
    tb_log_name: str | None = None,
    reset_num_timesteps: bool = True,
    progress_bar: bool = False,
    num_envs: int | None = None,
    info_keys: Sequence[str] | Mapping[str, Any] = (),
    **worker_options: Any,
) -> Model:
    """As `model.learn`, but workers step the envs while the model trains. Returns the model.

    It makes as many updates for each frame as `model.learn` would, however many workers there are.

    Args:
        model: An off-policy model. A buffer of SB3's own is replaced by a table of its frames.
        env: A Gymnasium id, or a function that makes an env like the model's, less VecNormalize.
        workers: Processes. They end with the call.
        num_envs: In each of them; by default one, or those of a vector env.
        info_keys: The values of `info` that callbacks need, as for `spawn_workers`.
        worker_options: Its other arguments, such as `backend` or `max_restarts`.
    """
    self: Any = model
    _check(self)
    workers = whole(workers, "workers", 1)
    least_frames = _LEAST_STEPS * (1 if num_envs is None else whole(num_envs, "num_envs", 1))
    env = checked_env(env, self)
    store = buffer_of(self)._open()
    tb_log_name = tb_log_name or type(model).__name__
    total_timesteps, callback = self._setup_learn(
        total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
    )
    frames, rollout = math.inf, 1
    if self.train_freq.unit is TrainFrequencyUnit.STEP:
        rollout = self.train_freq.frequency * self.n_envs
        frames = math.ceil((total_timesteps - self.num_timesteps) / rollout) * rollout
    warm_up = 0 if self.use_sde and self.use_sde_at_warmup else self.learning_starts
    if not isinstance(info_keys, Mapping):
        info_keys = dict.fromkeys([info_keys] if isinstance(info_keys, str) else info_keys)
    # From NumPy's global generator, which the model has seeded: each call meets other episodes.
    worker_options.setdefault("seed", int(np.random.randint(2**31)))

    with contextlib.ExitStack() as stack:
        stack.enter_context(_out_of_reach(self.env.unwrapped))
        callback.on_training_start(locals(), globals())
        client = store.table._client
        collector = client.create_collector(
            f"sb3-{secrets.token_hex(8)}",
            "async",
            # Together they collect the next rollout while the model trains on this one.
            frames_per_batch=max(least_frames, math.ceil(rollout / workers)),
            init_random_frames=max(warm_up - self.num_timesteps, 0),
        )
        stack.callback(client.delete_collector, collector.name)
        publisher = Publisher(self)

        def fetch() -> Batch:
            # A worker goes on when its batch is taken, so this is when it needs weights.
            publisher.publish(collector)
            return collector.next()

        intake = Intake(self, store, frames, fetch)
        if hasattr(self, "exploration_schedule"):
            # DQN sets it only after a step, by when the workers have taken many.
            self.exploration_rate = self.exploration_schedule(
                1 - self.num_timesteps / max(total_timesteps, 1)
            )
        publisher.publish(collector)
        stack.enter_context(
            collector.spawn_workers(
                workers,
                env,
                publisher.policy(),
                num_envs,
                info_keys={**info_keys, **INFO_KEYS},
                **worker_options,
            )
        )
        while self.num_timesteps < total_timesteps:
            start = self.num_timesteps
            if not _roll_out(self, intake, callback, log_interval):
                break
            updates = (
                self.gradient_steps if self.gradient_steps >= 0 else self.num_timesteps - start
            )
            if updates and self.num_timesteps > self.learning_starts:
                self.train(gradient_steps=updates, batch_size=self.batch_size)
        intake.end_episodes()
    callback.on_training_end()
    return model


def _roll_out(model: Any, intake: Intake, callback: Any, log_interval: int | None) -> bool:
    """Accounts for the frames between two calls of `train`. False if a callback says to stop."""
    model.policy.set_training_mode(False)
    callback.on_rollout_start()
    left, unit = model.train_freq
    while left > 0:
        step = intake.step()
        model.num_timesteps += model.n_envs
        callback.update_locals(step._asdict())
        if not callback.on_step():
            return False
        model._update_info_buffer(step.infos, step.dones)
        model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
        model._on_step()
        ended = np.count_nonzero(step.dones)
        for _ in range(ended):
            model._episode_num += 1
            if log_interval is not None and model._episode_num % log_interval == 0:
                model.dump_logs()
        left -= 1 if unit is TrainFrequencyUnit.STEP else ended
    callback.on_rollout_end()
    return True


def _check(model: Any) -> None:
    kind = type(model)
    if not isinstance(model, OffPolicyAlgorithm):
        raise InvalidArgument(f"learn is for off-policy models such as SAC, not {kind.__name__}")
    for name in "collect_rollouts", "_store_transition":
        if getattr(kind, name) is not getattr(OffPolicyAlgorithm, name):
            raise InvalidArgument(
                f"{kind.__name__} has its own {name}, which workers would not run"
            )
    if model.env is None:
        raise InvalidArgument("the model has no env; give one to its load or set_env")


@contextlib.contextmanager
def _out_of_reach(env: Any) -> Iterator[None]:
    """The model's env stands idle, so a callback that sets or reads it would be misled."""

    def refuse(name: str, *arguments: object, **options: object) -> NoReturn:
        raise FailedPrecondition(f"{name} on the model's env would not reach the workers' envs")

    names = "set_attr", "get_attr", "env_method"
    for name in names:
        setattr(env, name, functools.partial(refuse, name))
    try:
        yield
    finally:
        for name in names:
            delattr(env, name)
