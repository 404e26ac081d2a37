"""What the adapters of all simulators share."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from gymnasium.vector import AutoresetMode

from forebay._checks import quote
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.infos import MASK
from forebay._process.params import setter_among
from forebay.errors import InvalidArgument

FINAL = "final_obs"

Info: TypeAlias = dict[str, Any]
Step: TypeAlias = tuple[Any, Any, Any, Any, Info]


class Simulator(abc.ABC):
    """A batched env whose `step` resets the envs that end, in the simulator's own arrays.

    After a step in which any env ended, `info["final_obs"]` has a row for every env, as it was
    before the resets. `info["final_info"]` is the step's info from before them, where that differs.
    """

    autoreset_mode = AutoresetMode.SAME_STEP
    num_envs: int
    single_observation_space: Any
    single_action_space: Any

    def __init__(self, layers: list[Any], seed: int) -> None:
        """`layers` are the user's objects, from the outside in."""
        self._layers = layers
        self._first_seed: int | None = seed
        # An attribute only where the user's env has one, so that its absence shows.
        if (setter := setter_among(layers)) is not None:
            self._set_env_params: Callable[[Any], Any] = setter
            self.set_params = self._forward_params

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        """Resets every env. Without a seed, random numbers go on from the last reset's."""
        seed, self._first_seed = self._first_seed if seed is None else seed, None
        return self._reset(seed)

    @abc.abstractmethod
    def step(self, actions: Any) -> Step: ...

    def close(self) -> None:
        if hasattr(self._layers[0], "close"):
            self._layers[0].close()

    @abc.abstractmethod
    def _reset(self, seed: int | None) -> tuple[Any, Info]: ...

    def _forward_params(self, params: Mapping[str, float]) -> None:
        self._set_env_params(params)


def layers_within(env: Any) -> list[Any]:
    """Reads `vars`, since wrappers may forward an attribute that they lack."""
    own = getattr(env, "__dict__", {})
    inner = own.get("env", own.get("_env"))
    return [env] if inner is None else [env, *layers_within(inner)]


def package_of(thing: Any) -> str:
    """Where a class or a function was defined."""
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def refuse_final_key(options: EnvOptions, simulator: str) -> None:
    if options.final_observation not in (AUTO, FINAL, None):
        raise InvalidArgument(
            f"final_observation is {quote(options.final_observation)}, but the worker takes "
            f"{simulator}'s final observations itself; leave it out"
        )


def foreign_wrapper(wrapper: Any, reason: str) -> InvalidArgument:
    return InvalidArgument(
        f"the env is wrapped in {type(wrapper).__name__}, which {reason}; return the env without "
        "that wrapper"
    )


def wanted_info(info: Mapping[str, Any], options: EnvOptions) -> Info:
    """The keys that the worker reads, or all if one is missing, so that its error lists them."""
    if any(fill is None and key not in info for key, fill in options.info_keys.items()):
        return dict(info)
    return {key: info[key] for key in (*options.info_keys, MASK) if key in info}
