"""Actors that keep PyTorch's modules, optimizers and tensors, and have a process group."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, TypeVar, overload

import torch

from .. import _actor

if TYPE_CHECKING:
    from ._instance import Instance

__all__ = ["Actor"]

T = TypeVar("T")


class Actor(_actor.Actor):
    """An actor in which `torch.distributed` is ready, and whose transactions cover what it keeps.

    `weights` and `keep` are for `__init__`. Each takes a function that makes the object, and calls
    it only in the actor's first worker, unless the object is sharded. Each also takes an object
    that `__init__` has made itself. A module or a tensor is moved to `device`.
    """

    device: torch.device
    """The rank's device."""

    _instance: "Instance"
    _instance_module: ClassVar[str] = "regroup.torch._instance"
    _together: ClassVar[bool] = True

    @overload
    def weights(self, name: str, source: Callable[[], T]) -> T: ...
    @overload
    def weights(self, name: str, source: T) -> T: ...
    def weights(self, name: str, source: object) -> object:
        """Returns an object whose tensors outlive workers, and are read-only after `__init__`."""
        return self._instance.keep(name, source, sealed=True)

    @overload
    def keep(self, name: str, source: Callable[[], T]) -> T: ...
    @overload
    def keep(self, name: str, source: T) -> T: ...
    def keep(self, name: str, source: object) -> object:
        """Returns an object that outlives workers, and is rolled back with a call that fails."""
        return self._instance.keep(name, source, sealed=False)
