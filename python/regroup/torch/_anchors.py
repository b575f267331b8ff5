"""How each kind of kept object is given an earlier state, and stays the same object."""

import random
from collections import deque
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from . import _parallel
from ._kept_pickles import Elements
from ._storage import Storage
from ._watch import Unwatchable, Watch

CONTAINERS = (dict, list, set, deque)
_GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator)

# Each pair is a tensor in a buffer, and the one that is to be copied there.
Copies = list[tuple[torch.Tensor, torch.Tensor]]


class Part(Protocol):
    """The state of one anchor."""

    def save(self, copies: Copies) -> Any:
        """Returns the state, which holds once the `copies` that it has added are made."""

    def restore(self, saved: Any, /) -> None: ...

    def watch(self, watch: Watch, saved: Any, /) -> None:
        """Has `watch` notice when `save` would return something else, or raises `Unwatchable`."""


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


class Attributes:
    """An object's class and attributes, but for the `code` that each worker sets up for itself."""

    def __init__(self, owner: object, code: set[str]) -> None:
        self._owner = owner
        self._code = code

    def save(self, copies: Copies) -> tuple[type, dict[str, Any]]:
        owner, code = self._owner, self._code
        return type(owner), {name: each for name, each in vars(owner).items() if name not in code}

    def restore(self, saved: tuple[type, dict[str, Any]]) -> None:
        owner, (kind, attributes) = self._owner, saved
        if type(owner) is not kind:
            object.__setattr__(owner, "__class__", kind)
        for name in vars(owner).keys() - attributes.keys() - self._code:
            del vars(owner)[name]
        vars(owner).update(attributes)

    def watch(self, watch: Watch, saved: tuple[type, dict[str, Any]]) -> None:
        watch.attributes(self._owner)
        watch.values(saved[1].values())


class Contents:
    """What is in a container, an array or a generator."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def save(self, copies: Copies) -> Any:
        return contents_of(self._owner)

    def restore(self, saved: Any) -> None:
        put_back(self._owner, saved)

    def watch(self, watch: Watch, saved: Any) -> None:
        watch.items(self._owner)
        watch.values(saved)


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


def _form_of_grad(tensor: torch.Tensor) -> object:
    grad = tensor.grad if tensor.is_leaf else None
    return None if grad is None else (grad.shape, grad.dtype, grad.layout)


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

    def save(self, copies: Copies) -> tuple[Any, ...]:
        """Returns the fields of a `TensorState`."""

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

    def restore(self, fields: tuple[Any, ...]) -> None:
        saved = TensorState(*fields)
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

    def watch(self, watch: Watch, fields: tuple[Any, ...]) -> None:
        saved = TensorState(*fields)
        if not self._is_plain or self._is_private or saved.elsewhere is not None:
            raise Unwatchable
        watch.attributes(self._tensor)
        watch.values(saved.attributes.values())
        watch.layout(self._tensor)
        watch.probe(_form_of_grad, self._tensor)
        if saved.has_grad:
            watch.gradients.append((saved.grad_copy, self._tensor))

    def _can_copy_grad(self, saved: TensorState) -> bool:
        """DDP or a graph may hold a gradient's address. One in a buffer is another tensor's too."""
        own = _parallel.local(self._tensor.grad)
        return (
            _is_like(own, saved.grad_copy)
            and getattr(self._tensor.grad, "placements", None) == saved.placements
            and not self._storage.slot_of(own.untyped_storage())
        )
