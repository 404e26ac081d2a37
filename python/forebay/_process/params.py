"""Finds the `set_params` of an env, wherever in its wrappers or its batch that is."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from forebay._process.env_kinds import comes_from, layers_of
from forebay.errors import InvalidArgument

Setter: TypeAlias = Callable[[dict[str, float]], object]

_METHOD = "set_params"
# What `prepare_in_subprocess` leaves on an env: a setter, and the methods that are none.
_SETTER, _UNRELATED = "forebay_set_params", "forebay_unrelated_methods"


def setters_of(envs: Iterable[Any]) -> list[Setter]:
    setters = (setter_among(layers_of(env)) for env in envs)
    return [setter for setter in setters if setter is not None]


def setter_among(layers: Iterable[Any]) -> Setter | None:
    """The method of the outermost layer that has one for us, as Gymnasium looks names up."""
    setter, unrelated = _search(layers)
    for method in unrelated:
        _log_once(method)
    return setter


def prepare_in_subprocess(env: Any) -> None:
    """A signature can be read only in the env's own process."""
    setter, unrelated = _search(layers_of(env))
    if setter or unrelated:
        setattr(env, _SETTER, setter or _ignore)
        setattr(env, _UNRELATED, unrelated)


def _ignore(params: dict[str, float]) -> None:
    pass


def _search(layers: Iterable[Any]) -> tuple[Setter | None, list[str]]:
    """Also describes the methods of that name which were passed over."""
    unrelated: list[str] = []
    for layer in layers:
        if callable(method := getattr(layer, _METHOD, None)):
            if _takes_one_dict(method):
                return method, unrelated
            unrelated.append(
                f"{getattr(method, '__qualname__', _METHOD)}{inspect.signature(method)}"
            )
    return None, unrelated


def _takes_one_dict(method: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(method)
        [name] = signature.bind({}).arguments
    except TypeError:
        return False
    except ValueError:
        # A compiled method has no signature.
        return True
    # set_params(mass=1.0, length=0.5) would take the dict for a mass.
    first = signature.parameters[name]
    is_number = first.annotation in (float, int, "float", "int")
    return name == "params" or (first.default is first.empty and not is_number)


@functools.cache
def _log_once(method: str) -> None:
    logging.getLogger("forebay").warning(
        "forebay: the env's %s does not take one dict, so it will not get the published numbers",
        method,
    )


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
    if not all(call("has_wrapper_attr", _SETTER)):
        # The processes run a function of the user's own.
        return [lambda params: call(_METHOD, params)]
    for methods in call("get_wrapper_attr", _UNRELATED):
        for method in methods:
            _log_once(method)
    return [lambda params: call(_SETTER, params)]
