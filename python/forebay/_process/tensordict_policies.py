"""TorchRL's policies, which read and write a TensorDict."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from forebay._checks import quote
from forebay._columns import path
from forebay._process.buffers import Buffers
from forebay.errors import InvalidArgument

# TorchRL's VmasEnv renames this group.
_VMAS_NAMES = {"agent": "agents"}


def is_tensordict_module(policy: object) -> bool:
    nn = sys.modules.get("tensordict.nn")
    return nn is not None and isinstance(policy, nn.TensorDictModuleBase)


def exploration(on: bool) -> contextlib.AbstractContextManager[Any]:
    """That of TorchRL's collectors. When it is off, actors take the mode and add no noise."""
    nn = sys.modules.get("tensordict.nn")
    if nn is None:
        return contextlib.nullcontext()
    context: contextlib.AbstractContextManager[Any] = nn.set_interaction_type(
        nn.InteractionType.RANDOM if on else nn.InteractionType.DETERMINISTIC
    )
    return context


class TensorDictPolicy:
    """Calls a TensorDictModule as TorchRL's collector does, and keeps its state between steps."""

    def __init__(
        self, module: Any, unwrapped: Any, device: Any, observations: Buffers, actions: Buffers
    ) -> None:
        import torch
        from tensordict import TensorDict

        self._module = module
        self._torch, self._tensordict = torch, TensorDict
        self._device = device
        self._actions = actions
        wanted = [path(key) for key in unwrapped.in_keys]
        made = [path(key) for key in unwrapped.out_keys if key != "_"]
        self._columns = _observation_keys(wanted, made, observations.names)
        self._stores_is_init = "is_init" in wanted
        self._action_columns = _action_keys(made, actions.names)
        if not _under(self._action_columns.keys(), made):
            raise InvalidArgument(
                f"the policy's out_keys are {_listed(made)}, but the env needs "
                f"{_listed(actions.names)}"
            )
        self._group_actions = actions.names if _are_by_group(observations, actions) else []
        self._recurrent = [name for name in wanted if f"next/{name}" in made]
        # What the next call is given again: recurrent state, and such private keys as the noise of
        # an Ornstein-Uhlenbeck process.
        self._carried: dict[str, Any] = {}

    def __call__(self, column: Callable[[str], Any], starting: list[int]) -> dict[str, Any]:
        """Returns tensors by column. `column` gives a copy of an observation's."""
        envs = self._actions.envs
        is_init = self._torch.zeros(envs, 1, dtype=self._torch.bool, device=self._device)
        if starting:
            rows = self._torch.tensor(starting, device=self._device)
            for tensor in self._carried.values():
                tensor[rows] = 0
            is_init[rows] = True
        given = {key: column(name) for key, name in self._columns.items()} | {"is_init": is_init}
        state = {name: tensor.clone() for name, tensor in self._carried.items()}
        outputs = self._run(given | self._carried)

        # The env's observation is stored, whatever the module writes over it.
        inputs = [*given, "observation"]
        outputs = {key: value for key, value in outputs.items() if not _under([key], inputs)}
        self._carried = {key: outputs.pop(key) for key in list(outputs) if key.startswith("_")}
        for key, value in list(outputs.items()):
            name = key.removeprefix("next/")
            if name != key and _under([name], self._recurrent):
                self._carried[name] = value.clone()
                outputs[name] = state[name] if name in state else self._torch.zeros_like(value)
        if self._stores_is_init:
            outputs["is_init"] = is_init
        for key, name in self._action_columns.items():
            if key not in outputs:
                raise InvalidArgument(f"the policy wrote {_listed(outputs)}, but no {quote(key)}")
            outputs[name] = outputs.pop(key)
            self._refuse_one_hot(name, outputs[name])
        # TorchRL names the log-probability of ("action", GROUP) by adding to the last word.
        for name in self._group_actions:
            if f"{name}_log_prob" in outputs.keys() - self._actions.names:
                outputs[f"{_by_group(name)}_log_prob"] = outputs.pop(f"{name}_log_prob")
        return outputs

    def _run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        nested = {tuple(key.split("/")): value for key, value in inputs.items()}
        try:
            result = self._module(self._tensordict(nested, [self._actions.envs]))
        except KeyError as error:
            raise InvalidArgument(
                f"the policy reads a key that it was not given; it got {_listed(inputs)}"
            ) from error
        return {path(key): value for key, value in result.items(True, True)}

    def _refuse_one_hot(self, name: str, action: Any) -> None:
        stored = self._actions.arrays[name]
        if stored.dtype.kind == "i" and stored.ndim == 1 and action.shape[1:2] > (1,):
            raise InvalidArgument(
                f"the policy's {quote(name)} has {action.shape[1]} numbers for each env, but a "
                "Discrete action is one index. In place of a one-hot action, use the distribution "
                'Categorical, or action_space="categorical"'
            )


def _observation_keys(wanted: list[str], made: list[str], columns: list[str]) -> dict[str, str]:
    """The column for each key of the input.

    A batch has a Dict's parts as ("observation", PART) and TorchRL's envs as PART, so both work.
    """
    if columns == ["observation"]:
        unknown = [key for key in wanted if key != "is_init" and f"next/{key}" not in made]
        return {unknown[0] if len(unknown) == 1 else "observation": "observation"}
    keys = {name: name for name in columns if _under([name], wanted)}
    for name in columns:
        part = name.removeprefix("observation/")
        if _under([part], wanted):
            # A goal env's Dict has a part that is itself named "observation".
            keys = {key: other for key, other in keys.items() if not _under([key], [part])}
            keys[part] = name
    for name in columns:
        for key in _by_group(name), _by_group(name, _VMAS_NAMES):
            is_given = name in keys.values() or _under([key], list(keys))
            if _under([key], wanted) and not is_given:
                keys[key] = name
    return keys


def _action_keys(made: list[str], columns: list[str]) -> dict[str, str]:
    """The column for each key of the action. A Dict's parts are ("action", PART) or PART."""
    if columns == ["action"]:
        return {made[0] if len(made) == 1 else "action": "action"}
    plain = {name: name for name in columns}
    forms = (
        {name.removeprefix("action/"): name for name in columns},
        plain,
        {_by_group(name): name for name in columns},
        {_by_group(name, _VMAS_NAMES): name for name in columns},
    )
    return next((keys for keys in forms if _under(keys, made)), plain)


def _are_by_group(observations: Buffers, actions: Buffers) -> bool:
    """Whether each part of the action is also one of the observation, as groups of agents are."""
    observed, acted = observations.layout, actions.layout
    return isinstance(observed, dict) and isinstance(acted, dict) and acted.keys() <= set(observed)


def _by_group(column: str, renamed: Mapping[str, str] | None = None) -> str:
    """TorchRL's multi-agent envs have the column "action/GROUP/PART" as "GROUP/action/PART"."""
    if "/" not in column:
        return column
    kind, group, *parts = column.split("/")
    return "/".join([(renamed or {}).get(group, group), kind, *parts])


def _under(names: Iterable[str], keys: list[str]) -> bool:
    """Whether each name is one of the keys, or nested in one."""
    return all(any(f"{name}/".startswith(f"{key}/") for key in keys) for name in names)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))
