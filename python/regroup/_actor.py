"""The base class of actors, and what their methods can declare."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ._memory import Shape, View, as_shape, element_type

if TYPE_CHECKING:
    from ._instance import Instance

M = TypeVar("M", bound=Callable[..., Any])
Written = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Declaration:
    """What a method has said of itself."""

    read_only: bool = False
    writes: Callable[..., Written] | None = None
    batch_size: int = 0


_UNDECLARED = Declaration()


def declaration_of(method: object) -> Declaration:
    return getattr(method, "_regroup", _UNDECLARED)


def public_methods(actor: type) -> dict[str, Declaration]:
    members = {name: getattr(actor, name, None) for name in dir(actor) if not name.startswith("_")}
    return {name: declaration_of(each) for name, each in members.items() if callable(each)}


def _declare(method: M, **fields: Any) -> M:
    declared = replace(declaration_of(method), **fields)
    if declared.read_only and declared.writes:
        raise TypeError(f"{method.__name__} cannot be both read_only and writes_only")
    method._regroup = declared  # type: ignore[attr-defined]
    return method


def read_only(method: M) -> M:
    """Declares that a method changes nothing that is kept, so that its calls need no backup."""
    return _declare(method, read_only=True)


def writes_only(ranges: Callable[..., Written]) -> Callable[[M], M]:
    """Declares what a method writes besides `state`, so that its calls back up only that.

    `ranges` runs in the caller, with a call's arguments. For each kept tensor or buffer that the
    call writes, it returns its name and a list of indices, as in `{"cache": [(slot, position)]}`.
    An index holds integers and may end in a slice, and `()` is all of the tensor.
    """
    return lambda method: _declare(method, writes=ranges)


def batched(max_size: int) -> Callable[[M], M]:
    """Gathers up to `max_size` calls that wait while the actor is busy into one.

    The method gets a list for each of its arguments, and returns a list with a result for each
    call. If it fails, each call runs again alone.
    """
    if not isinstance(max_size, int) or max_size < 1:
        raise ValueError("batched takes the most calls in a batch, as in @batched(16)")
    return lambda method: _declare(method, batch_size=max_size)


@dataclass(frozen=True)
class Spawn:
    """A class with the options that `World.spawn` is to heed."""

    actor: type["Actor"]
    name: str | None = None
    ranks: Sequence[int] | None = None
    timeout: float | None = None
    restore: str | os.PathLike[str] | None = None


class Actor:
    """A class whose instances live in a world's workers, and in their spares.

    A call of a method takes effect once, on all ranks, or not at all. That covers `state`, the
    buffers and the random generators. Other attributes are caches, which a fault may lose, and so
    `__init__` runs again in each new worker. It need not call this class's.
    """

    rank: int
    """This instance's place among the actor's ranks, from 0."""
    ranks: int
    """How many ranks the actor has."""
    device: Any
    """Where its buffers are: "cpu", or a GPU such as "cuda:0"."""
    state: dict[Any, Any]
    """Picklable values that are kept."""

    _instance: "Instance"
    # The module that has the `Instance` for such actors, and whether they need a process group.
    _instance_module: ClassVar[str] = "regroup._instance"
    _together: ClassVar[bool] = False

    @classmethod
    def options(
        cls,
        *,
        name: str | None = None,
        ranks: Sequence[int] | None = None,
        timeout: float | None = None,
        restore: str | os.PathLike[str] | None = None,
    ) -> Spawn:
        """Returns what `World.spawn` takes in place of the class, to choose a name or ranks.

        An actor that is given a name lives until `dismiss`. With `restore`, it goes on from what
        `save_actor` has written there, and must be spawned with the arguments that it had.
        """
        return Spawn(cls, name, ranks, timeout, restore)

    def buffer(self, name: str, dtype: object, shape: Shape) -> View:
        """Returns this rank's kept memory of that name, which holds zeroes when it is first made.

        Clients find it as "NAME OF THE ACTOR/name".
        """
        kind, sizes = element_type(dtype), as_shape(shape)
        return self._instance.buffer(name, kind, sizes, math.prod(sizes))
