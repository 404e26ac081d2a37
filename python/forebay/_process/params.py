"""Finds the `set_params` of an env, wherever in its wrappers or its batch that is."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from forebay._process.env_kinds import comes_from, layers_of
from forebay.errors import InvalidArgument

Setter: TypeAlias = Callable[[dict[str, float]], object]

_METHOD = "set_params"


def setters_of(envs: Iterable[Any]) -> list[Setter]:
    """For each env, the method of its outermost layer that has one, as Gymnasium looks names up."""
    setters = []
    for env in envs:
        methods = (getattr(layer, _METHOD, None) for layer in layers_of(env))
        if (method := next(filter(callable, methods), None)) is not None:
            setters.append(method)
    return setters


def setters_of_batch(env: Any) -> list[Setter]:
    """The batch's own method, or else those of the envs within it."""
    if own := setters_of([env]):
        return own
    base = getattr(env, "unwrapped", env)
    if not (comes_from(base, "gymnasium") or comes_from(base, "stable_baselines3")):
        return []
    attributes = vars(base)
    if isinstance(attributes.get("envs"), list):
        return setters_of(base.envs)
    if "parent_pipes" in attributes:
        return _setter_in_subprocesses(base.call)
    return _setter_in_subprocesses(base.env_method) if "remotes" in attributes else []


def _setter_in_subprocesses(call: Callable[..., Any]) -> list[Setter]:
    """To call a method that an env lacks would end its process."""
    have_method = call("has_wrapper_attr", _METHOD)
    if not any(have_method):
        return []
    if not all(have_method):
        raise InvalidArgument(
            "only some of the envs in the vector env's processes have set_params; give it to all"
        )
    return [lambda params: call(_METHOD, params)]
