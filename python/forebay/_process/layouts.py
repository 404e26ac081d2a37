"""How nested observations, actions and states map to columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from forebay._checks import quote
from forebay.errors import InvalidArgument

# A value's own structure, with a column's name in place of each array.
Layout: TypeAlias = "str | dict[Any, Layout] | tuple[Layout, ...]"


def layout_of_value(value: Any, name: str) -> Layout:
    if isinstance(value, Mapping):
        return {key: layout_of_value(part, f"{name}/{key}") for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(layout_of_value(part, f"{name}/{i}") for i, part in enumerate(value))
    return name


def layout_of_names(names: Sequence[str]) -> Layout:
    """Such as "observation" alone, or "observation/PART" for each key of a dict."""
    if len(names) == 1 and "/" not in names[0]:
        return names[0]
    return {name.partition("/")[2]: name for name in names}


def build(layout: Layout, leaf: Callable[[str], Any]) -> Any:
    if isinstance(layout, str):
        return leaf(layout)
    if isinstance(layout, tuple):
        return tuple(build(part, leaf) for part in layout)
    return {key: build(part, leaf) for key, part in layout.items()}


def paths(layout: Layout) -> dict[str, tuple[Any, ...]]:
    """By column, the keys and indices that lead to its part of a value."""
    if isinstance(layout, str):
        return {layout: ()}
    parts = enumerate(layout) if isinstance(layout, tuple) else layout.items()
    return {name: (key, *rest) for key, part in parts for name, rest in paths(part).items()}


def leaves(layout: Layout, value: Any, what: str) -> Iterator[tuple[str, Any]]:
    """Each column's name and value. `what` names the value, if it is nested otherwise."""
    if isinstance(layout, str):
        yield layout, value
    elif isinstance(layout, tuple):
        if not isinstance(value, tuple | list) or len(value) != len(layout):
            raise InvalidArgument(f"{what} must be a tuple of {len(layout)}, not {_sketch(value)}")
        for i, part in enumerate(layout):
            yield from leaves(part, value[i], f"{what}[{i}]")
    else:
        if not isinstance(value, Mapping) or set(value.keys()) != layout.keys():
            raise InvalidArgument(f"{what} must be {_sketch(layout)}, not {_sketch(value)}")
        for key, part in layout.items():
            yield from leaves(part, value[key], f"{what}[{quote(key)}]")


def _sketch(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict of {', '.join(sorted(map(quote, value.keys()))) or 'nothing'}"
    size = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return f"a value of type {type(value).__name__}{size}"
