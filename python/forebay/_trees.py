"""JAX's pytrees as published tensors.

Each leaf is a tensor, and one more tensor describes the nodes, in JSON. The description is only
data: it cannot import or define a class of node. It can name one that the reader already has, whose
constructor then runs, unless the reader gives a template without that class.
"""

import contextlib
import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from forebay import _core
from forebay._arrays import Array, convert, to_numpy
from forebay._checks import quote
from forebay._columns import pack
from forebay.errors import InvalidArgument

DESCRIPTION = "__tree__"
# A column's name may have 200 bytes.
_LONGEST_NAME = 180
_DEEPEST = 200
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "list": list, "dict": dict}
_PLAIN_NODES = {f"builtins.{kind.__name__}": kind for kind in (tuple, list, dict, type(None))}


def pack_weights(weights: Any) -> _core.Batch:
    if _is_tree(weights):
        return pack(_flatten(weights), 0)
    if not isinstance(weights, Mapping) and hasattr(weights, "state_dict"):
        raise InvalidArgument("weights must be a dict of tensors; publish its state_dict()")
    tensors = pack(weights, 0)
    if DESCRIPTION in tensors.names:
        raise InvalidArgument(f"the name {quote(DESCRIPTION)} is Forebay's own")
    return tensors


def split(tensors: _core.Batch) -> tuple[dict[str, Array], bytes | None]:
    """The published tensors, and the description if they are a tree's leaves."""
    arrays = {name: tensors.numpy(name) for name in tensors.names}
    description = arrays.pop(DESCRIPTION, None)
    return arrays, None if description is None else description.tobytes()


def rebuild(
    arrays: Mapping[str, Array], description: bytes | None, template: Callable[[], Any] | None
) -> Any:
    """What was published. `template` is called only for a tree with more than plain containers."""
    if description is None:
        return dict(arrays)
    import jax

    @functools.cache
    def template_structure() -> Any:
        tree = None if template is None else template()
        return None if tree is None else jax.tree.structure(tree)

    def build(node: dict[str, Any], place: tuple[int, ...]) -> Any:
        if "leaf" in node:
            with _reading():
                return _leaf(arrays[node["leaf"]], node)
        children = [build(child, (*place, i)) for i, child in enumerate(node["children"])]
        is_plain = node["class"] in _PLAIN_NODES and "static" in node
        structure = None if is_plain else template_structure()
        with _reading():
            kind, static = _node_data(node, structure, place)
            return _make_node(kind, static, children)

    with _reading():
        root = json.loads(description)
        _check_form(root)
    return build(root, ())


def registered_nodes() -> dict[type, Any]:
    """By class, JAX's `to_iter` and `from_iter` for it. No public function lists them."""
    return getattr(sys.modules.get("jax._src.tree_util"), "_registry", {})


def register_nodes(value: Any, nodes: list[tuple[type, Any, Any]]) -> Any:
    """For unpickling: a class that is pickled by value arrives without its registration."""
    for kind, flatten, unflatten in nodes:
        import jax

        if kind not in registered_nodes():
            jax.tree_util.register_pytree_node(kind, flatten, unflatten)
    return value


def _is_tree(weights: Any) -> bool:
    """Nested mappings of other libraries' arrays are not: they stay a flat dict."""
    jax = sys.modules.get("jax")
    if jax is None:
        return False
    if not isinstance(weights, Mapping):
        return isinstance(weights, jax.Array) or not jax.tree_util.all_leaves([weights])
    return any(map(_holds_jax, weights.values()))


def _holds_jax(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_jax, value.values() if isinstance(value, Mapping) else value))
    is_node = value is not None and type(value) in registered_nodes()
    return is_node or isinstance(value, sys.modules["jax"].Array)


def _flatten(tree: Any) -> dict[str, Array]:
    jax = sys.modules["jax"]
    try:
        paths_and_leaves, structure = jax.tree_util.tree_flatten_with_path(tree)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"weights must be a pytree: {error}") from None
    remaining = iter(paths_and_leaves)
    leaves: dict[str, Any] = {}

    def describe(structure: Any) -> dict[str, Any]:
        if structure.node_data() is None:
            return _add_leaf(leaves, *next(remaining))
        kind, static = structure.node_data()
        node = {"class": _name_of(kind), "children": list(map(describe, structure.children()))}
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            node["fields"] = list(kind._fields)
        try:
            return node | {"static": _encode(static)}
        except TypeError:
            return node

    description = json.dumps(describe(structure), separators=(",", ":")).encode()
    # All of the copies from a device are begun before any is waited for.
    arrays = {name: to_numpy(leaf, name) for name, leaf in jax.device_get(leaves).items()}
    return arrays | {DESCRIPTION: np.frombuffer(description, np.uint8)}


def _add_leaf(leaves: dict[str, Any], path: tuple[Any, ...], leaf: Any) -> dict[str, Any]:
    jax = sys.modules["jax"]
    name = jax.tree_util.keystr(path, simple=True, separator="/") or "weights"
    while name in leaves or name == DESCRIPTION or len(name.encode()) > _LONGEST_NAME:
        name = f"{len(leaves)}:{name[-_LONGEST_NAME // 5 :]}"
    node = {"leaf": name}
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        node["key"], leaf = str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)
    leaves[name] = leaf
    return node


def _leaf(array: Array, node: dict[str, Any]) -> Any:
    jax = sys.modules["jax"]
    # Raises if a value needs the 64 bits that JAX does not have by default.
    leaf = jax.device_put(convert(array, jax.dtypes.canonicalize_dtype(array.dtype), node["leaf"]))
    return jax.random.wrap_key_data(leaf, impl=node["key"]) if "key" in node else leaf


def _name_of(kind: type) -> str:
    # Pickling by value may shorten a class's qualified name.
    return f"{kind.__module__}.{kind.__name__}"


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Anyone who may publish can send any bytes, and a node's constructor may raise anything."""
    try:
        yield
    except InvalidArgument:
        raise
    except Exception as error:
        raise InvalidArgument(
            f"the published tree cannot be built from its description, {quote(DESCRIPTION)}: "
            f"{type(error).__name__}: {error}"
        ) from error


def _check_form(node: Any, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep")
    needed = {"leaf": str} if "leaf" in node else {"class": str, "children": list}
    if any(type(node[key]) is not kind for key, kind in needed.items()):
        raise ValueError("a node has neither a leaf's name, nor a class and its children")
    for child in () if "leaf" in node else node["children"]:
        _check_form(child, depth + 1)


def _node_data(node: dict[str, Any], template: Any, place: tuple[int, ...]) -> Any:
    """The node's class and static data. `template` is the structure of one, or None."""
    name, fields = node["class"], node.get("fields")
    kind = _class_named(name, fields, _all_classes(fields))
    if "static" not in node:
        return _from_template(template, place, node, "static" if kind else "class")
    allowed = kind if template is None else _class_named(name, fields, _classes_in(template))
    if allowed is None:
        return _from_template(template, place, node, "template" if kind else "class")
    return allowed, _decode(node["static"])


def _make_node(kind: Any, static: Any, children: list[Any]) -> Any:
    """In Python, since JAX's C++ takes it on trust that the static data fits the children."""
    if kind not in registered_nodes():
        if static is not None or len(children) != len(kind._fields):
            raise ValueError(f"a node does not fit the fields of {kind.__name__}")
        return kind(*children)
    methods = registered_nodes()[kind]
    made = methods.from_iter(static, tuple(children))
    parts, own_static = methods.to_iter(made)
    # These would drop or default what does not fit. Other classes may have data with no equality.
    is_lenient = kind.__module__ in ("builtins", "collections") or dataclasses.is_dataclass(kind)
    if len(list(parts)) != len(children) or (is_lenient and _size(own_static) != _size(static)):
        raise ValueError(f"the static data of a {kind.__name__} does not fit its children")
    return made


def _size(static: Any) -> Any:
    return len(static) if isinstance(static, tuple | list) else type(static)


def _all_classes(fields: list[str] | None) -> Iterable[type]:
    """This process's NamedTuples if there are `fields`, and otherwise JAX's nodes."""
    return registered_nodes() if fields is None else _subclasses(tuple)


def _classes_in(structure: Any) -> Iterator[type]:
    if (data := structure.node_data()) is not None:
        yield data[0]
    for child in structure.children():
        yield from _classes_in(child)


def _class_named(name: str, fields: list[str] | None, among: Iterable[type]) -> type | None:
    named = (kind for kind in among if kind.__name__ == name.rpartition(".")[2])
    found = [
        kind
        for kind in named
        if _name_of(kind) == name and (fields is None or getattr(kind, "_fields", 0) == (*fields,))
    ]
    # A notebook's cell that is run again makes a newer class of the same name.
    return found[-1] if found else None


def _subclasses(kind: type) -> Iterator[type]:
    subclass: type
    for subclass in type.__subclasses__(kind):
        yield subclass
        yield from _subclasses(subclass)


def _from_template(
    structure: Any, place: tuple[int, ...], node: dict[str, Any], lacking: str
) -> Any:
    """The class and the static data of the template's node at the same place."""
    for index in place:
        children = [] if structure is None else structure.children()
        structure = children[index] if index < len(children) else None
    data = None if structure is None else structure.node_data()
    is_alike = data is not None and data[0].__name__ == node["class"].rpartition(".")[2]
    if is_alike and len(structure.children()) == len(node["children"]):
        return data
    if lacking == "template":
        raise InvalidArgument(
            f"the published tree has a node of {node['class']}, a class that is not in the tree of "
            "the policy's state_dict(), or of an actor's tree(like=...). Give a tree of the same "
            "classes there"
        )
    if lacking == "static":
        problem, advice = "whose static fields are not plain data", "Publish only its arrays"
    else:
        problem = "a class that this process does not have"
        advice = "Import or mention the class in the code that makes the policy"
    raise InvalidArgument(
        f"the published tree has a node of {node['class']}, {problem}. {advice}, or give a tree "
        "of the same structure: from a method state_dict() of a worker's policy, or as "
        "tree(like=...) to an actor's weights"
    )


def _encode(value: Any) -> Any:
    """Raises TypeError for all but plain data. Exact types count, since nodes compare them."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) not in _CONTAINERS.values():
        raise TypeError
    items = value.items() if type(value) is dict else value
    return {type(value).__name__: list(map(_encode, items))}


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    [(container, items)] = value.items()
    return _CONTAINERS[container](map(_decode, items))
