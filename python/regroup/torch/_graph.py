"""Names for the parts of kept objects, which mean the same in every worker."""

import logging
import sys
from collections import deque
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle

from . import _parallel
from ._anchors import CONTAINERS, has_own_state, reduces_plainly
from ._hooks import table_names

_CODE = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType, logging.Logger)
_PLAIN = (
    torch.nn.Module,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    RemovableHandle,
    SimpleNamespace,
)
_CHILDREN = ("_modules", "_parameters", "_buffers")


def is_opaque(value: object) -> bool:
    """Whether each worker has its own, in which nothing is kept."""
    return isinstance(value, _CODE) or _parallel.is_machinery(value)


def is_plain(value: object) -> bool:
    """Whether all of the value's state is in its attributes."""
    if isinstance(value, _PLAIN):
        return not isinstance(value, torch.jit.ScriptModule)
    kind = type(value)
    return (
        hasattr(value, "__dict__")
        and not isinstance(value, (*CONTAINERS, tuple, int, float, str, bytes))
        and kind.__getstate__ is object.__getstate__
        and reduces_plainly(kind)
        and not is_opaque(value)
    )


def code_attributes(value: object) -> set[str]:
    """Returns the attributes that each worker sets up for itself."""
    if isinstance(value, torch.optim.Optimizer):
        return {*table_names(value), "step"}  # A scheduler wraps that.
    if not isinstance(value, torch.nn.Module):
        return set()
    if isinstance(value, getattr(sys.modules.get("torch._dynamo"), "OptimizedModule", ())):
        return vars(value).keys() - {"_modules"}
    return {*table_names(value), "_compiled_call_impl", *_parallel.own_attributes()}


def has_contents(value: object) -> bool:
    """Whether `put_back` restores the value."""
    return isinstance(value, (*CONTAINERS, torch.Generator, np.ndarray)) or (
        has_own_state(value) and not is_plain(value) and not is_opaque(value)
    )


def can_be_restored(value: object) -> bool:
    """Whether the value can be given an earlier state and stay the same object."""
    return (
        isinstance(value, torch.Tensor | np.random.Generator)
        or is_plain(value)
        or has_contents(value)
    )


def _children(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for i, (key, each) in enumerate(value.items()):
            yield f"{path}[{key!r}]" if isinstance(key, str | int) else f"{path}[#{i}]", each
    elif isinstance(value, list | tuple | deque):
        yield from ((f"{path}[{i}]", each) for i, each in enumerate(value))
    elif isinstance(value, np.random.Generator):
        yield f"{path}.bit_generator", value.bit_generator
    elif _parallel.is_sharded(value):
        yield f"{path}.device_mesh", value.device_mesh
    elif is_plain(value):
        left_out = code_attributes(value)
        for name, each in vars(value).items():
            if name in _CHILDREN and isinstance(value, torch.nn.Module):
                yield from ((f"{path}.{key}", child) for key, child in each.items())
            elif name not in left_out:
                yield f"{path}.{name}", each


def walk(name: str, root: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yields every path from the root, and looks inside what `seen` does not have yet."""
    left = [(name, root)]
    while left:
        path, value = left.pop()
        if value is None or isinstance(value, int | float | str | bytes):
            continue
        yield path, value
        if id(value) not in seen:
            seen.add(id(value))
            left += reversed(list(_children(path, value)))


class Graph:
    """Owns the objects that an actor has kept, by their names."""

    def __init__(self) -> None:
        self.actor: object = None
        self.weights: dict[str, Any] = {}
        self.kept: dict[str, Any] = {}

    def parts(self, with_kept: bool = True) -> dict[str, Any]:
        """Returns all that has an identity of its own, by each of its paths."""
        found = {"": self.actor}
        seen = {id(self.actor)}
        for name, root in (self.weights | self.kept if with_kept else self.weights).items():
            found[repr(name)] = root
            found |= {
                path: value
                for path, value in walk(repr(name), root, seen)
                if can_be_restored(value) or is_opaque(value)
            }
        return found

    def anchors(self) -> list[str]:
        """Returns one path for each part."""
        return list({id(value): path for path, value in reversed(self.parts().items())}.values())
