"""How one worker pickles kept objects for another."""

import copyreg
import importlib
import sys
import weakref
from types import CellType, CodeType, FunctionType
from typing import Any

import torch
from torch.nn.utils.parametrize import is_parametrized
from torch.utils.hooks import RemovableHandle

from .. import _pickling


def _function(code: CodeType, module: str) -> FunctionType:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(importlib.import_module(module)), closure=cells)


def _fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    cells, function.__defaults__, function.__kwdefaults__, function.__dict__ = state
    for own, given in zip(function.__closure__ or (), cells, strict=True):
        own.cell_contents = given


def _is_inner_function(value: object) -> bool:
    """Whether it lies inside a function of a module, which any worker can import."""
    if not isinstance(value, FunctionType) or "<locals>" not in value.__qualname__:
        return False
    module = sys.modules.get(value.__globals__.get("__name__", ""))
    return module is not None and vars(module) is value.__globals__ and bool(module.__spec__)


def _reference(target: object) -> weakref.ref[Any]:
    return weakref.ref(set() if target is None else target)


class Pickler(_pickling.Pickler):
    """Adds what PyTorch's objects hold, and pickle refuses or changes."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is weakref.ref:
            return _reference, (value(),)
        if _is_inner_function(value):  # A hook must see its module's globals, and not a copy.
            cells = [each.cell_contents for each in value.__closure__ or ()]
            state = cells, value.__defaults__, value.__kwdefaults__, vars(value)
            where = value.__code__, value.__globals__["__name__"]
            return _function, where, state, None, None, _fill_function
        if isinstance(value, RemovableHandle) or (
            isinstance(value, torch.nn.Module) and is_parametrized(value)
        ):
            new = copyreg.__newobj__  # type: ignore[attr-defined]
            return new, (type(value),), vars(value), None, None, _set_attributes
        return super().reducer_override(value)


def _set_attributes(value: object, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)
