"""How each kind of kept object is given an earlier state, and stays the same object."""

import random
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch

from . import _parallel
from ._storage import Storage

CONTAINERS = (dict, list, set, deque)
_GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator)


def reduces_plainly(kind: type) -> bool:
    """Whether the class leaves it to `pickle` how its instances are made."""
    return all(
        getattr(kind, way) is getattr(object, way) for way in ("__reduce__", "__reduce_ex__")
    )


def has_own_state(value: object) -> bool:
    """Whether the value is pickled as nothing but what its `__getstate__` returns."""
    kind = type(value)
    return isinstance(value, _GENERATORS) or (
        kind.__getstate__ is not object.__getstate__
        and reduces_plainly(kind)
        and not isinstance(value, (*CONTAINERS, tuple))
    )


def contents_of(value: Any) -> Any:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, CONTAINERS):
        return list(value)
    if isinstance(value, torch.Generator):
        return value.get_state().numpy()
    return value.copy() if isinstance(value, np.ndarray) else value.__getstate__()


def put_back(value: Any, contents: Any) -> None:
    if isinstance(value, dict | set):
        value.clear()
        value.update(dict(contents) if isinstance(value, dict) else contents)
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(contents)
    elif isinstance(value, torch.Generator):
        value.set_state(torch.tensor(contents))
    elif isinstance(value, np.ndarray):
        if value.flags.writeable:
            value[...] = contents
    elif hasattr(value, "__setstate__"):
        getattr(value, "__dict__", {}).clear()
        value.__setstate__(contents)
    else:
        vars(value).update(contents or {})


class Elements:
    """Stands for a tensor's memory and layout, which are pickled as a plain tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


class TensorState(NamedTuple):
    requires_grad: bool
    attributes: dict[str, Any]
    # These are its elements if it has been pointed at other memory.
    elsewhere: Any
    own_copy: Any
    has_grad: bool
    grad_copy: Any
    placements: Any


def _is_like(tensor: Any, other: torch.Tensor) -> bool:
    return tensor is not None and (tensor.shape, tensor.dtype, tensor.device) == (
        other.shape,
        other.dtype,
        other.device,
    )


class AnchoredTensor:
    """Owns the memory that `__init__` has left a tensor. Others may hold its address.

    If that memory is in no buffer, each call ends by copying it to one, as it does the gradient.
    """

    def __init__(self, tensor: torch.Tensor, storage: Storage) -> None:
        self._tensor = tensor
        self._storage = storage
        self._home = home = _parallel.local(tensor).data
        self._layout = home.data_ptr(), home.shape, home.stride()
        self._is_private = bool(home.numel()) and not storage.slot_of(home.untyped_storage())
        self._is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        self._own_copy: Any = None
        self._grad_copy: Any = None

    def save(self, copies: list[tuple[torch.Tensor, torch.Tensor]]) -> tuple[Any, ...]:
        """Returns a `TensorState`, which holds once the `copies` that it has added are made."""

        def copy_of(source: torch.Tensor, last: Any) -> torch.Tensor:
            if source.layout != torch.strided or not _is_like(last, source):
                return source.detach().clone()
            copies.append((last, source))
            return last

        tensor, own = self._tensor, _parallel.local(self._tensor)
        at_home = (own.data_ptr(), own.shape, own.stride()) == self._layout
        if self._is_private and at_home:
            self._own_copy = copy_of(own, self._own_copy)
        if (grad := tensor.grad if tensor.is_leaf else None) is not None:
            self._grad_copy = copy_of(_parallel.local(grad), self._grad_copy)
        return (
            tensor.requires_grad,
            vars(tensor) if self._is_plain else {},
            None if at_home else Elements(own),
            self._own_copy,
            grad is not None,
            self._grad_copy,
            getattr(grad, "placements", None),
        )

    def restore(self, saved: TensorState) -> None:
        tensor, own = self._tensor, _parallel.local(self._tensor)
        self._own_copy, self._grad_copy = saved.own_copy, saved.grad_copy
        own.data = self._home if saved.elsewhere is None else saved.elsewhere
        if self._is_private and saved.elsewhere is None:
            own.copy_(saved.own_copy)
        if self._is_plain:
            put_back(vars(tensor), saved.attributes.items())
        if not tensor.is_leaf:
            return
        tensor.requires_grad_(saved.requires_grad)
        if not saved.has_grad:
            tensor.grad = None
        elif self._can_copy_grad(saved):
            _parallel.local(tensor.grad).copy_(saved.grad_copy)
        elif saved.placements is None:
            tensor.grad = saved.grad_copy.clone()
        else:
            layout = tensor.device_mesh, saved.placements, tensor.shape, tensor.stride()
            tensor.grad = _parallel.shard(saved.grad_copy.clone(), *layout)

    def _can_copy_grad(self, saved: TensorState) -> bool:
        """DDP or a graph may hold a gradient's address. One in a buffer is another tensor's too."""
        own = _parallel.local(self._tensor.grad)
        return (
            _is_like(own, saved.grad_copy)
            and getattr(self._tensor.grad, "placements", None) == saved.placements
            and not self._storage.slot_of(own.untyped_storage())
        )
