"""What a user says of a Python env, beside how to make it."""

import dataclasses
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, get_args

from forebay._arrays import Array, to_numpy
from forebay._checks import quote, text
from forebay.errors import InvalidArgument

Autoreset: TypeAlias = Literal["same_step", "next_step", "disabled"]
# What stands in for a key that a step's info lacks. With None, every step must have the key.
Fill: TypeAlias = "Array | dict[str, Fill] | None"

AUTO = "auto"
# Those of Gymnasium and ALE, of gymnax and the old Gym, and of Stable-Baselines3.
_USUAL_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


@dataclasses.dataclass(frozen=True)
class EnvOptions:
    info_keys: dict[str, Fill]
    autoreset: Autoreset | None
    # A key of `info`, AUTO, or None if the env gives none.
    final_observation: str | None

    @classmethod
    def parse(cls, info_keys: object, autoreset: Any, final_observation: object) -> "EnvOptions":
        if isinstance(info_keys, str) or not isinstance(info_keys, Iterable):
            example = info_keys if isinstance(info_keys, str) else "is_success"
            raise InvalidArgument(
                f"info_keys must be a list, such as [{example!r}], or a dict of fill values"
            )
        if autoreset not in (None, *get_args(Autoreset)):
            raise InvalidArgument(
                f'autoreset is {reprlib.repr(autoreset)}; it must be "same_step", "next_step" or '
                '"disabled"'
            )
        if not isinstance(info_keys, Mapping):
            info_keys = {text(key, "an info key"): None for key in info_keys}
        key = None if final_observation is None else text(final_observation, "final_observation")
        return cls(_fills(info_keys, "next/info"), autoreset, key)

    @property
    def final_keys(self) -> tuple[str, ...]:
        """Where `info` may have the final observation, in order of preference."""
        if self.final_observation == AUTO:
            return _USUAL_FINAL_KEYS
        return () if self.final_observation is None else (self.final_observation,)

    def no_final_observation(self, info: Mapping[Any, Any]) -> InvalidArgument:
        return InvalidArgument(
            f"the env resets in the same step, but at an episode's end its info has no "
            f"{' or '.join(map(quote, self.final_keys))}; it has {list_keys(info)}. Name the key "
            "with final_observation=KEY, or pass final_observation=None if it gives none. A "
            "wrapper of your own that ends episodes must give it too"
        )


def list_keys(info: Mapping[Any, Any]) -> str:
    return ", ".join(map(quote, info)) or "no keys"


def _fills(given: Mapping[Any, Any], parent: str) -> dict[str, Fill]:
    fills: dict[str, Fill] = {}
    for key, value in given.items():
        name = f"{parent}/{text(key, 'an info key')}"
        if isinstance(value, Mapping):
            if not value:
                raise InvalidArgument(f"the fill value of {quote(name)} is an empty dict")
            fills[key] = _fills(value, name)
        else:
            fills[key] = None if value is None else to_numpy(value, name)
    return fills
