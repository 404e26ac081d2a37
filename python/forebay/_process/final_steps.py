"""Keeps an episode's final observation from the reset that follows it.

These replace `step` on the env itself, since a wrapper would take the attributes that `set_attr`
sets. They are not closures, which a deep copy of the env would share, and so step the original.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

from forebay._arrays import to_numpy
from forebay._checks import quote
from forebay._process.buffers import are_equal
from forebay._process.env_kinds import comes_from, layers_of
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.layouts import layout_of_value, leaves
from forebay._process.observation_checks import check_observations
from forebay.errors import InvalidArgument


def final_key_in(info: Any, keys: tuple[str, ...]) -> str | None:
    """The first of `keys` that has a value in one env's `info`."""
    if not isinstance(info, Mapping):
        return None
    return next((key for key in keys if info.get(key) is not None), None)


def check_final_step(observation: Any, info: Any, keys: tuple[str, ...], in_vector: bool) -> None:
    """Refuses an episode's last step if it offers two different final observations.

    The env may have reset itself, or it may report its observation in a raw form.
    """
    key = final_key_in(info, keys)
    if key is None or _are_equal(observation, info[key]):
        return
    take, ignore = 'autoreset="same_step"', 'pass autoreset="disabled"'
    if in_vector:
        # There, `autoreset` is about the vector env.
        take, ignore = f"final_observation={quote(key)}", "remove the key from its info"
    raise InvalidArgument(
        f"at an episode's end, an env's info has a {quote(key)} that differs from the observation "
        f"that it returned. If the env resets itself in that step, pass {take}; if not, {ignore}"
    )


def _are_equal(observation: Any, final: Any) -> bool:
    layout = layout_of_value(observation, "")
    try:
        first, second = (
            [to_numpy(part, "observation") for _, part in leaves(layout, value, "observation")]
            for value in (observation, final)
        )
    except InvalidArgument:
        return False
    return all(map(are_equal, first, second))


def guard_final_steps(env: Any, is_same_step: bool, options: EnvOptions) -> Any:
    """For one of a vector env's envs.

    In the same-step mode, vector envs do not copy the last step, so an env that reuses a buffer
    would write over it.
    """
    if not reveal_final_observations(env):
        if options.final_observation == AUTO:
            env.step = functools.partial(_checking_step, env.step, options.final_keys)
        elif options.final_keys:
            # The key may just as well be one that the vector env adds.
            hide_own_resets(env, options, is_required=False)
    check_observations(env)
    if is_same_step:
        env.step = functools.partial(_copying_step, env.step)
    return env


def _checking_step(step: Callable[[Any], Any], keys: tuple[str, ...], action: Any) -> Any:
    result = step(action)
    if result[2] or result[3]:
        check_final_step(result[0], result[-1], keys, in_vector=True)
    return result


def hide_own_resets(env: Any, options: EnvOptions, is_required: bool) -> None:
    """Makes the layer that resets itself return its final observation to the wrappers around it."""
    *wrappers, base = layers_of(env)
    # None of Gymnasium's own wrappers resets in the same step.
    layers = [w for w in wrappers if not type(w).__module__.startswith("gymnasium.")] + [base]
    substitute = _Substitute(options, is_required, env, base)
    # The watchers serve only to tell when a required key may be missing.
    if is_required:
        for layer in *wrappers, base:
            never_resets = layer is not base and _has_gymnasiums_step(layer)
            layer.step = functools.partial(substitute.watched_step, layer.step, never_resets)
            layer.reset = functools.partial(substitute.watched_reset, layer.reset)
    for layer in layers:
        layer.step = functools.partial(substitute.step, layer.step)
    layers[0].step = functools.partial(substitute.outermost_step, layers[0].step)


def _has_gymnasiums_step(wrapper: Any) -> bool:
    """True also for a subclass of one of Gymnasium's wrappers that keeps its `step`."""
    owner = next((kind for kind in type(wrapper).__mro__ if "step" in vars(kind)), object)
    return owner.__module__.startswith("gymnasium.")


class _Substitute:
    """Shared by an env's layers, of which the innermost that has the key is the one that resets."""

    def __init__(self, options: EnvOptions, is_required: bool, env: Any, base: Any) -> None:
        self._env = env
        self._base = base
        self._options = options
        self._is_required = is_required
        self._is_done = False
        # Whether a layer has ended the episode in the step under way.
        self._has_ended = False
        # Whether that layer was one of Gymnasium's wrappers, and no layer has been reset since.
        self._needs_no_key = False

    def watched_step(self, step: Callable[[Any], Any], never_resets: bool, action: Any) -> Any:
        result = step(action)
        if not self._has_ended and _ends_episode(result):
            self._has_ended = True
            self._needs_no_key = never_resets
        return result

    # Gymnasium's env checker warns unless the keywords are named `kwargs`.
    def watched_reset(self, reset: Callable[..., Any], *arguments: Any, **kwargs: Any) -> Any:
        self._needs_no_key = False
        return reset(*arguments, **kwargs)

    def step(self, step: Callable[[Any], Any], action: Any) -> Any:
        result = step(action)
        if self._is_done or not _ends_episode(result):
            return result
        if (key := final_key_in(result[4], self._options.final_keys)) is None:
            return result
        self._is_done = True
        # A copy, since a wrapper may change both the observation and the info's in place.
        return copy.deepcopy(result[4][key]), *result[1:]

    def outermost_step(self, step: Callable[[Any], Any], action: Any) -> Any:
        self._is_done = self._has_ended = self._needs_no_key = False
        result = step(action)
        if self._is_done or not self._is_required or not _ends_episode(result):
            return result
        # A wrapper may also reset by making a new env.
        if self._needs_no_key and layers_of(self._env)[-1] is self._base:
            return result
        info = result[4]
        raise self._options.no_final_observation(info if isinstance(info, Mapping) else {})


def _ends_episode(result: Any) -> bool:
    """A result of another form is left for the adapter, which explains what is wrong with it."""
    return isinstance(result, tuple | list) and len(result) == 5 and bool(result[2] or result[3])


def _copying_step(step: Callable[[Any], Any], action: Any) -> Any:
    result = step(action)
    if not (result[2] or result[3]):
        return result
    *outcome, info = result
    if isinstance(info, dict):
        info = dict(info)
        for key, value in info.items():
            # Such as a simulator's handle, which no column can hold anyway.
            with contextlib.suppress(Exception):
                info[key] = copy.deepcopy(value)
    return *copy.deepcopy(outcome), info


def reveal_final_observations(env: Any) -> bool:
    """gymnax's single env resets itself in its last step. This hides that, beneath any wrappers.

    Returns whether the env is one of those.
    """
    base = getattr(env, "unwrapped", env)
    if not comes_from(base, "gymnax"):
        return False
    base.step = functools.partial(_revealing_step, base.step)
    return True


def _revealing_step(step: Callable[[Any], Any], action: Any) -> Any:
    _, reward, terminated, truncated, info = step(action)
    if "final_observation" not in info:
        raise InvalidArgument(
            "this version of gymnax gives no final observations; upgrade it, or pass "
            "final_observation=None with a function that makes one env"
        )
    # On a step that ends no episode, it is the observation.
    return info["final_observation"], reward, terminated, truncated, info
