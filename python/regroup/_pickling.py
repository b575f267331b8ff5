"""How arguments, results and state are turned into bytes, and back."""

import functools
import io
import marshal
import pickle
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

# The classes that this process has whole. A pickle of one from a script brings a copy of the
# script's globals, and cloudpickle would give the class new methods that see only that copy.
_known_classes: weakref.WeakSet[type] = weakref.WeakSet()

# A script's class is another one in each process. While an actor that is restored runs, this has
# the classes that it was spawned with, which stand in for those of the same module and name.
Classes = dict[tuple[str, str], type | None]
stand_ins: Classes = {}

_ATOMS = {type(None), bool, int, float, str, bytes}


class Pickler(cloudpickle.Pickler):
    """Is the base of all the package's picklers."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle would drop the file's name from tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type):
            _known_classes.add(value)
        return super().reducer_override(value)


def _make_class(make: Callable[..., type], met: Classes, *arguments: object) -> type:
    kind = make(*arguments)
    name = kind.__module__, kind.__name__
    met[name] = kind if met.get(name, kind) is kind else None
    return stand_ins.get(name) or kind


class Unpickler(pickle.Unpickler):
    """Leaves the classes that this process knows as they are, unless it `renews` them.

    It adds each class that comes by value to `met`, where a name that two have stands for none.
    """

    def __init__(self, data: bytes, renews: bool = False, met: Classes | None = None) -> None:
        super().__init__(io.BytesIO(data))
        self._renews = renews
        self._met = {} if met is None else met

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name in ("_make_skeleton_class", "_make_skeleton_enum"):
            return functools.partial(_make_class, found, self._met)
        if name != "_class_setstate":
            return found
        renews = self._renews

        def set_up(kind: type, state: object) -> None:
            if renews or kind not in _known_classes:
                found(kind, state)
                _known_classes.add(kind)

        return set_up


def _tensor(data: bytearray, dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    return (
        torch.frombuffer(data, dtype=dtype).view(shape) if data else torch.empty(shape, dtype=dtype)
    )


def variable_of(plain: Any, is_parameter: bool, requires_grad: bool) -> Any:
    import torch

    return torch.nn.Parameter(plain, requires_grad) if is_parameter else plain.requires_grad_()


class _ValuePickler(Pickler):
    """Sends a tensor as its elements on the CPU, so that the caller needs no GPU."""

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(value, torch.Tensor):
            return super().reducer_override(value)
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(f"a {type(value).__name__} cannot be sent: send a plain tensor")
        plain = value.detach().cpu()
        if type(value) is torch.nn.Parameter or (value.requires_grad and value.is_leaf):
            return variable_of, (plain, type(value) is torch.nn.Parameter, value.requires_grad)
        if plain.layout != torch.strided or plain.is_quantized:
            return plain.__reduce_ex__(5)
        data = bytearray(plain.nbytes)
        _tensor(data, plain.dtype, plain.shape).copy_(plain)
        return _tensor, (data, plain.dtype, tuple(plain.shape))


def dumps(value: object) -> bytes:
    if type(value) in _ATOMS:  # After a long call, setting a pickler up takes 0.1 ms.
        return pickle.dumps(value)
    file = io.BytesIO()
    _ValuePickler(file).dump(value)
    return file.getvalue()


def loads(data: bytes) -> Any:
    return Unpickler(data).load()
