"""How a worker comes by the objects that an actor keeps, with their tensors in its buffers."""

import functools
import io
import pickle
import sys
import warnings
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch

from .._core import Site
from .._pickling import Unpickler
from .._record import Role, make_buffer
from . import _parallel
from ._graph import Graph, can_be_restored, is_opaque, is_plain, walk
from ._hooks import set_table, table_names
from ._pickling import Pickler
from ._process import ProcessState
from ._storage import Slot, Storage, aligned, check_tensor, rebind

_FACTORIES = (type, FunctionType, BuiltinFunctionType, MethodType, functools.partial)


def _optimizer(kind: Any, attributes: dict[str, Any]) -> Any:
    optimizer = object.__new__(kind)
    torch.optim.Optimizer.__setstate__(optimizer, attributes)
    return optimizer


class _Plan:
    """Gives each storage of a new object its slot in one buffer."""

    def __init__(self, name: str, storage: Storage, made: Any, parts: Iterable[Any]) -> None:
        self._name = name
        self._storage = storage
        own = [made]
        for module in (each for each in parts if isinstance(each, torch.nn.Module)):
            own += [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        self._moving = {
            _parallel.local(t).untyped_storage().data_ptr()
            for t in own
            if isinstance(t, torch.Tensor) and t.layout == torch.strided
        }
        self.slots: dict[int, tuple[Slot, Any]] = {}
        self.size = 0

    def slot_for(self, storage: torch.UntypedStorage) -> Slot | None:
        """Returns None for a storage that stays in this process's memory."""
        address = storage.data_ptr()
        if not storage.nbytes() or (
            storage.device != self._storage.device and address not in self._moving
        ):
            return None
        if known := self._storage.slot_of(storage):
            return known
        if address not in self.slots:
            self.slots[address] = Slot(self._name, self.size, storage.nbytes()), storage
            self.size += aligned(storage.nbytes())
        return self.slots[address][0]

    def carry_out(self, tensors: list[Any], role: Role, copies: bool) -> None:
        if not self.size:
            return
        self._storage.make(self._name, self.size, role)
        new = {address: self._storage.at(slot) for address, (slot, _) in self.slots.items()}
        for address, (_, old) in self.slots.items() if copies else ():
            new[address].copy_(old)
        for tensor in tensors:
            if (storage := new.get(tensor.untyped_storage().data_ptr())) is not None:
                rebind(tensor, storage)


class _Pickler(Pickler):
    """Pickles an object with its storages as slots, and what was kept before it as paths."""

    def __init__(self, file: io.BytesIO, plan: _Plan, earlier: dict[int, str]) -> None:
        super().__init__(file)
        self._plan = plan
        self._earlier = earlier
        self.tensors: list[Any] = []

    def persistent_id(self, value: Any) -> object:
        if id(value) in self._earlier:
            return self._earlier[id(value)]
        if (
            isinstance(value, torch.Tensor)
            and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        ):
            self.tensors.append(value)
        if isinstance(value, torch.TypedStorage | torch.UntypedStorage):
            typed = isinstance(value, torch.TypedStorage)
            slot = self._plan.slot_for(value._untyped_storage if typed else value)
            return slot and (*slot, value.dtype if typed else None)
        return None

    def reducer_override(self, value: Any) -> Any:
        # Its own way leaves a subclass's attributes out.
        if isinstance(value, torch.optim.Optimizer):
            return _optimizer, (
                type(value),
                {k: v for k, v in vars(value).items() if k != "step"},
            )
        return super().reducer_override(value)


class _Unpickler(Unpickler):
    def __init__(self, data: bytes, storage: Storage, earlier: dict[str, Any]) -> None:
        super().__init__(data)
        self._at = functools.cache(storage.at)
        self._earlier = earlier

    def persistent_load(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._earlier[key]
        storage, dtype = self._at(Slot(*key[:3])), key[3]
        return (
            torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)
            if dtype
            else storage
        )


class Blueprints:
    """Owns a pickle of each kept object as it was made, by which later workers skip its factory.

    An object that is bound to its process, or that has no factory, has no pickle. Each worker
    makes it, and its tensors are then pointed at the buffer, in their order.
    """

    def __init__(self, site: Site, storage: Storage, graph: Graph, process: ProcessState) -> None:
        self._process = process
        self._site = site
        self._storage = storage
        self._graph = graph
        self._creates = site.place().creates
        self._pickles: dict[str, bytes | None] = {}
        self._after_factory: dict[str, list[Any]] = {}
        self._anchors: list[str] = []
        if not self._creates and (found := site.find(".blueprints")):
            stored = pickle.loads(site.read(found.address, found.count))
            self._pickles, self._after_factory, self._anchors = stored

    def keep(self, name: str, source: Any, sealed: bool) -> Any:
        if name in self._graph.weights or name in self._graph.kept:
            raise ValueError(f"the actor has kept {name!r} already")
        if not self._creates and name not in self._pickles:
            raise RuntimeError(f"{name!r} was not kept by __init__ in the actor's first worker")
        earlier = self._graph.parts()
        if blueprint := self._pickles.get(name):
            # The optimizer's `step` is no longer wrapped, which a scheduler takes for a mistake.
            warnings.filterwarnings(
                "ignore", r"Seems like `optimizer.step\(\)` has been overridden"
            )
            made = self._build(blueprint, earlier)
            _register_models(each for _, each in walk("", made, set(map(id, earlier.values()))))
            # What `__init__` draws next must not depend on whether the factory has run.
            self._process.restore(self._after_factory[name])
        else:
            is_factory = isinstance(source, _FACTORIES)
            made = source() if is_factory else source
            self._pickles[name] = self._adopt(name, made, earlier, is_factory, sealed)
            self._after_factory[name] = self._process.save()
        (self._graph.weights if sealed else self._graph.kept)[name] = made
        return made

    def finish(self, anchors: list[str]) -> list[str]:
        """Stores it all in the first worker, and returns that worker's anchors in each."""
        if self._creates:
            data = pickle.dumps((self._pickles, self._after_factory, anchors))
            # If the creation is replayed, the size must be the same.
            size = 1 << max(len(data).bit_length(), 20)
            self._site.write(
                make_buffer(self._site, ".blueprints", "u8", size, Role.WEIGHTS).address, data
            )
        self._pickles.clear()
        return anchors if self._creates else self._anchors

    def _build(self, blueprint: bytes, earlier: dict[str, Any]) -> Any:
        made, hooks = _Unpickler(blueprint, self._storage, earlier).load()
        for each in hooks:
            set_table(*each)
        return made

    def _is_bound(self, parts: Iterable[object], earlier: set[int]) -> bool:
        """Whether a copy would be cut off from a process group, or from the actor's attributes."""
        attributes = [each for name, each in vars(self._graph.actor).items() if name != "_instance"]
        shared = {id(each) for _, each in walk("", attributes, earlier) if torch.is_tensor(each)}
        return any(
            id(each) in shared or _parallel.is_machinery(each) or _parallel.is_fsdp(each)
            for each in parts
        )

    def _adopt(
        self, name: str, made: Any, earlier: dict[str, Any], is_factory: bool, sealed: bool
    ) -> bytes | None:
        paths = {id(value): path for path, value in reversed(earlier.items())}
        parts = {
            path: value
            for path, value in walk(repr(name), made, set(paths))
            if id(value) not in paths
        }
        if not sealed and not (can_be_restored(made) or isinstance(made, tuple)):
            raise TypeError(
                f"{name!r} is a {type(made).__name__}, which cannot be kept by itself: "
                "put it in a dict, or in state"
            )
        if isinstance(made, torch.optim.Optimizer) and any(
            id(each) not in paths for group in made.param_groups for each in group["params"]
        ):
            raise TypeError(
                f"{name!r} optimizes parameters that are not kept: keep their module first"
            )
        tensors = {path: value for path, value in parts.items() if isinstance(value, torch.Tensor)}
        for path, tensor in tensors.items():
            check_tensor(path, tensor)
        plan = _Plan(name, self._storage, made, parts.values())
        role = Role.WEIGHTS if sealed else Role.STATE
        if is_factory and not self._is_bound(parts.values(), set(paths)):
            pickler = _Pickler(file := io.BytesIO(), plan, paths)
            try:
                pickler.dump((made, _hooks_of(tensors.values())))
            except Exception as problem:
                raise TypeError(
                    f"{find_unpicklable(parts) or repr(name)} cannot be kept: {problem}"
                ) from problem
            plan.carry_out([*pickler.tensors, *tensors.values()], role, copies=True)
            _check_copy(name, parts, self._build(file.getvalue(), earlier), set(paths))
            return file.getvalue()
        own = [_parallel.local(tensor) for tensor in tensors.values()]
        for tensor in own:
            plan.slot_for(tensor.untyped_storage())
        plan.carry_out(own, role, copies=self._creates)
        for module in filter(_parallel.is_fsdp, parts.values()):
            module._apply(lambda tensor: tensor, recurse=False)  # FSDP2 then finds its shards anew.
        return None


def _hooks_of(tensors: Iterable[torch.Tensor]) -> list[tuple[Any, ...]]:
    """A tensor's pickle leaves its hooks out."""
    tables = ((each, name, getattr(each, name)) for each in tensors for name in table_names(each))
    return [(each, name, list(table.items())) for each, name, table in tables if table]


def _register_models(parts: Iterable[Any]) -> None:
    """Does what a model of transformers does to its process when it is made."""
    library = sys.modules.get("transformers.utils.output_capturing")
    registry = getattr(library, "_CAN_RECORD_REGISTRY", {})
    for each in parts:
        if hasattr(type(each), "_can_record_outputs"):
            registry[str(type(each))] = each._can_record_outputs


def _check_copy(name: str, parts: dict[str, Any], copy: object, earlier: set[int]) -> None:
    """Finds at once what a class's own way of pickling would lose in a spare."""
    copied = dict(walk(repr(name), copy, earlier))
    for path, value in parts.items():
        if path not in copied and (can_be_restored(value) or is_opaque(value)):
            raise TypeError(f"{path} cannot be kept, since a pickle of its owner leaves it out")


def find_unpicklable(parts: dict[str, Any]) -> str:
    """Returns the last path to a value that has no parts, and cannot be pickled."""
    for path, value in reversed(parts.items()):
        if not (
            is_plain(value)
            or isinstance(value, torch.Tensor | dict | list | tuple)
            or _parallel.is_machinery(value)
        ):
            try:
                Pickler(io.BytesIO()).dump(value)
            except Exception:
                return path
    return ""
