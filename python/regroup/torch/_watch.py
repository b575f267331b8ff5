"""Tells quickly that objects are as they were when they were pickled."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable
from enum import Enum
from operator import attrgetter, eq
from typing import Any

import torch

from .._core import identities
from ._kept_pickles import KeptPickles

_CONTAINERS = (dict, list, set, deque, defaultdict, OrderedDict)
_CONSTANTS = {type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device}
_form = attrgetter("shape", "dtype", "requires_grad")
_form_of_scalar = attrgetter("ndim", "dtype", "requires_grad", "is_cpu")
_default_factory = attrgetter("default_factory")

Probe = Callable[[Any], object]


class Unwatchable(Exception):
    """The state holds something that can change unseen, and so each call pickles it."""


class Watch:
    """Owns a list of all that some saved state was made from, and how that looked then.

    Containers are compared by the addresses of their items, and all else by what a probe returns.
    """

    def __init__(self, anchors: Container[int], pickles: KeptPickles) -> None:
        self._anchors = anchors
        self._pickles = pickles
        self._containers: list[Any] = []
        self._objects: dict[int, Any] = {}
        self._probed: defaultdict[Probe, list[Any]] = defaultdict(list)
        self._identities = b"", b""
        self._looks: dict[Probe, list[object]] = {}
        # These keep the items alive, so that no other object gets the address of one.
        self._copies: list[Any] = []
        self.shared: dict[int, Any] = {}
        """The changeable objects that the state holds by value, by their ids."""
        self.scalars: list[torch.Tensor] = []
        """Those of them that are tensors whose number is in no buffer."""
        self.gradients: list[tuple[torch.Tensor, torch.Tensor]] = []
        """For each gradient that must be copied to a buffer, that copy and the gradient's owner."""

    def attributes(self, owner: object) -> None:
        """Watches the class and which attributes there are, but does not look into those."""
        self._objects[id(owner)] = owner

    def items(self, container: Any) -> None:
        """Watches which items there are, but does not look into those."""
        if type(container) not in _CONTAINERS:
            raise Unwatchable
        self._containers.append(container)

    def probe(self, look: Probe, subject: object) -> None:
        self._probed[look].append(subject)

    def layout(self, tensor: torch.Tensor) -> None:
        for look in (torch.Tensor.data_ptr, torch.Tensor.stride, _form):
            self.probe(look, tensor)

    def values(self, values: Iterable[Any]) -> None:
        """Watches all that a pickle of the values holds. An anchor has a watch of its own."""
        left = list(values)
        while left:
            value = left.pop()
            if id(value) not in self._anchors and id(value) not in self.shared:
                left += self._enter(value)

    def begin(self) -> None:
        self._probed[type] = [*self._objects.values()]
        self._copies = [each.copy() for each in (*self._containers, *self._attributes())]
        self._identities = self._identify()
        self._looks = {look: list(map(look, subjects)) for look, subjects in self._probed.items()}

    def holds(self) -> bool:
        # Each look is dropped at once, since many new tuples would start the garbage collector.
        return self._identify() == self._identities and all(
            all(map(eq, map(look, self._probed[look]), first))
            for look, first in self._looks.items()
        )

    def include(self, other: "Watch") -> None:
        """Takes on what the other watches, and its gradients."""
        self._containers += other._containers
        self._objects |= other._objects
        for look, subjects in other._probed.items():
            self._probed[look] += subjects
        self.gradients += other.gradients

    def _enter(self, value: Any) -> Iterable[Any]:
        """Returns what the value holds."""
        kind = type(value)
        if kind in _CONSTANTS or isinstance(value, type | Enum):
            return ()
        if kind in (tuple, frozenset, torch.Size):
            return tuple(value)
        self.shared[id(value)] = value
        if kind is torch.Tensor:
            self._enter_tensor(value)
            return ()
        self.items(value)
        held = [*value, *value.values()] if isinstance(value, dict) else [*value]
        if kind is defaultdict:
            self.probe(_default_factory, value)
            held.append(value.default_factory)
        elif kind is OrderedDict:
            self.attributes(value)
            held += vars(value).values()
        return held

    def _enter_tensor(self, tensor: torch.Tensor) -> None:
        if tensor.requires_grad:
            raise Unwatchable
        if self._pickles.is_scalar(tensor):
            self.scalars.append(tensor)
            self.probe(_form_of_scalar, tensor)
        elif self._pickles.is_in_buffer(tensor):
            self.layout(tensor)
        else:
            raise Unwatchable

    def _attributes(self) -> list[dict[str, Any]]:
        return list(map(vars, self._objects.values()))

    def _identify(self) -> tuple[bytes, bytes]:
        return identities(self._containers), identities(self._attributes())
