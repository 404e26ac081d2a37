"""Python policies, as the worker loop calls them."""

import abc
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from forebay import _core
from forebay._arrays import Array
from forebay._checks import quote
from forebay._columns import flatten, path
from forebay._process.buffers import ALL, Buffers, whole_numbers
from forebay._process.callers import Caller, PlainCaller, TorchCaller
from forebay._process.layouts import Layout, build, layout_of_value, leaves
from forebay._process.tensordict_policies import TensorDictPolicy, exploration, is_tensordict_module
from forebay._sources import is_torch_module
from forebay.errors import InvalidArgument

# For errors.
INITIAL_STATE = "the policy's initial_state()"
NEXT_STATE = 'the policy\'s "next/state"'
OUTPUT = "the policy's output"


class State(abc.ABC):
    """A recurrent policy's state, for all envs."""

    layout: Layout
    arrays: dict[str, Any]

    @abc.abstractmethod
    def restart(self, envs: list[int]) -> None: ...

    @abc.abstractmethod
    def put(self, state: Any) -> None: ...


class _HostState(State):
    def __init__(self, initial_state: Callable[[], Any], envs: int) -> None:
        self._initial_state = initial_state
        initial = initial_state()
        self.layout = layout_of_value(initial, "state")
        self._buffers = Buffers.like(envs, leaves(self.layout, initial, "state"), 0, self.layout)
        self.arrays = self._buffers.arrays

    def restart(self, envs: list[int]) -> None:
        for index in envs:
            self._buffers.put(index, self._initial_state(), INITIAL_STATE)

    def put(self, state: Any) -> None:
        self._buffers.put(ALL, state, NEXT_STATE)


class PolicyAdapter:
    """`_Policy` in _core.pyi says what the worker loop expects."""

    def __init__(
        self,
        policy: Any,
        device: str,
        observations: Buffers,
        actions: Buffers,
        info: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        """`info` gives the value of the policy's argument of that name."""
        if not callable(policy):
            raise InvalidArgument(
                f"the policy function returned {reprlib.repr(policy)}, which cannot be called"
            )
        self.observations = observations
        self.actions = actions
        self.extras: Buffers | None = None
        self._policy = policy
        self._info = info
        self._caller = self._make_caller(policy, device)
        self._explores = True
        self._exploration = exploration(True)
        self._tensordict_policy: TensorDictPolicy | None = None
        if is_tensordict_module(unwrapped := self._caller.unwrapped):
            self._tensordict_policy = TensorDictPolicy(
                policy, unwrapped, device, observations, actions
            )
        self._params: dict[str, float] = {}
        # By output, once a policy with no state and a plain action has shown its columns.
        self._usual: dict[str, Array] | None = None
        self._state = self._make_state() if "state" in self._caller.parameters else None
        self._has_arguments = bool(
            self._caller.parameters.keys() & {"params", "explore", "info", "state"}
        )

    def load(self, tensors: _core.Batch | None, params: dict[str, float]) -> None:
        self._params = params
        if tensors is not None:
            self._caller.load(tensors)

    def explore(self, on: bool) -> None:
        self._explores = on
        self._exploration = exploration(on)
        self._caller.explore(on)

    def act(self, starting: list[int]) -> None:
        if self._tensordict_policy is not None:
            self._act_on_tensordict(self._tensordict_policy, starting)
            return
        arguments = self._arguments(starting) if self._has_arguments else {}
        observations = build(self.observations.layout, self._observation)
        try:
            with self._caller.context, self._exploration:
                result = self._policy(observations, **arguments)
        except Exception as error:
            self._caller.explain(error)
            raise
        if not self._record_usual(result):
            self._record(result)

    def _make_caller(self, policy: Any, device: str) -> Caller:
        if is_torch_module(policy):
            return TorchCaller(policy, device)
        if not device.startswith("cpu"):
            raise InvalidArgument(
                f"policy_device is {quote(device)}, but only a torch.nn.Module is moved there"
            )
        return PlainCaller(policy)

    def _make_state(self) -> State:
        return _HostState(self._initial_state, self.actions.envs)

    def _arguments(self, starting: list[int]) -> dict[str, Any]:
        named, state = self._caller.parameters, self._state
        arguments: dict[str, Any] = {}
        if "params" in named:
            arguments["params"] = params = dict(self._params)
            if not self._explores and "epsilon" in params:
                params["epsilon"] = 0.0
        if "explore" in named:
            arguments["explore"] = self._explores
        if "info" in named:
            arguments["info"] = self._inputs(self._info())
        if state is not None:
            state.restart(starting)
            arguments["state"] = build(state.layout, lambda name: self._input(state.arrays[name]))
        return arguments

    def _act_on_tensordict(self, policy: TensorDictPolicy, starting: list[int]) -> None:
        with self._caller.context, self._exploration:
            columns = policy(self._observation, starting)
        for name in self.actions.names:
            self._put_action(name, columns.pop(name))
        self._record_extras(columns)

    def _put_action(self, name: str, value: Any) -> None:
        if self.actions.arrays[name].dtype.kind in "iu":
            value = whole_numbers(value, name)
        self.actions.put_column(name, ALL, value, "the policy's action")

    def _record_usual(self, result: Any) -> bool:
        """The short way, for arrays or host tensors that are exactly what their columns hold."""
        outputs = result if type(result) is dict else {"action": result}
        if self._usual is None or outputs.keys() != self._usual.keys():
            return False
        for name, target in self._usual.items():
            value = outputs[name]
            if type(value) is self._caller.tensor_type:
                try:
                    value = value.numpy()
                except (RuntimeError, TypeError):
                    return False
            if (
                type(value) is not np.ndarray
                or value.dtype is not target.dtype
                or value.shape != target.shape
            ):
                return False
            target[...] = value
        return True

    def _record(self, result: Any) -> None:
        state = self._state
        outputs = self._outputs_of(result)
        for name, leaf in leaves(self.actions.layout, outputs.pop("action"), "the policy's action"):
            self._put_action(name, leaf)
        if state is None:
            if "next/state" in outputs:
                raise InvalidArgument('the policy returned "next/state", but has no argument state')
            self._record_extras(outputs)
            if self.extras is not None and self.actions.layout == "action":
                self._usual = self.actions.arrays | self.extras.arrays
            return
        if "next/state" not in outputs or "state" in outputs:
            raise InvalidArgument(
                'a policy that takes state must return a dict with "next/state", and no "state"'
            )
        next_state = outputs.pop("next/state")
        self._record_extras({**outputs, **state.arrays})
        state.put(next_state)

    def _outputs_of(self, result: Any) -> dict[str, Any]:
        if isinstance(result, Mapping) and "action" in result:
            outputs = {path(key): value for key, value in result.items()}
            if isinstance(outputs.get("next"), Mapping):
                outputs |= {f"next/{key}": value for key, value in outputs.pop("next").items()}
            return outputs
        if isinstance(result, Mapping) and not isinstance(self.actions.layout, dict):
            raise InvalidArgument('the policy returned a dict without "action"')
        if isinstance(result, tuple) and not isinstance(self.actions.layout, tuple):
            raise InvalidArgument(
                'the policy returned a tuple; return the actions alone, or a dict with "action"'
            )
        return {"action": result}

    def _observation(self, name: str) -> Any:
        return self._caller.input(self.observations.arrays[name])

    def _input(self, array: Any) -> Any:
        """A copy, which the policy may keep or change."""
        return self._caller.input(array)

    def _inputs(self, nested: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: self._inputs(value) if isinstance(value, Mapping) else self._input(value)
            for key, value in nested.items()
        }

    def _initial_state(self) -> Any:
        if not hasattr(self._caller.unwrapped, "initial_state"):
            raise InvalidArgument("a policy that takes state needs a method initial_state()")
        with self._caller.context:
            return self._caller.unwrapped.initial_state()

    def _record_extras(self, outputs: dict[str, Any]) -> None:
        columns = flatten(outputs, lambda name: True) if outputs else outputs
        if self.extras is None:
            self.extras = self._extras_like(columns)
        if columns.keys() != self.extras.arrays.keys():
            changed = min(columns.keys() ^ self.extras.arrays.keys())
            raise InvalidArgument(f"the policy returned {quote(changed)} from only some calls")
        for name, value in columns.items():
            self._put_extra(self.extras, name, value)

    def _extras_like(self, columns: dict[str, Any]) -> Buffers:
        return Buffers.like(self.actions.envs, columns.items(), env_axes=1)

    def _put_extra(self, extras: Buffers, name: str, value: Any) -> None:
        extras.put_column(name, ALL, value, OUTPUT)
