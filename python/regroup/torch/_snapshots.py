"""What a call may have changed in kept objects, apart from the bytes in their buffers."""

import io
import pickle
from typing import Any

import cloudpickle
import numpy as np
import torch

from . import _parallel
from ._blueprints import check_tensor, find_unpicklable
from ._graph import Graph, code_attributes, is_opaque, is_plain, walk
from ._storage import Slot, Storage, view_of

LARGEST_SNAPSHOT = 256 << 20

Reduction = tuple[Any, tuple[Any, ...]]


class _Anchored:
    """A tensor that `__init__` has left. Others may hold its address, so it is never moved."""

    __slots__ = ("address", "grad_copy", "home", "own_copy", "shape", "tensor")

    def __init__(self, tensor: torch.Tensor, storage: Storage) -> None:
        own = _parallel.local(tensor)
        self.tensor = tensor
        # While its elements are not in a buffer, each call ends by copying them to one.
        self.home = own.data if not own.numel() or storage.slot_of(own.untyped_storage()) else None
        self.address = None if self.home is None else own.data_ptr()
        self.shape = own.shape
        self.own_copy: Any = None
        self.grad_copy: Any = None


def _is_like(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    return tensor is not None and (tensor.shape, tensor.dtype, tensor.device) == (
        other.shape,
        other.dtype,
        other.device,
    )


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, owner: "Snapshots") -> None:
        super().__init__(file)
        self._known = owner.anchor_reductions
        self._owner = owner

    def reducer_override(self, value: Any) -> Any:
        if known := self._known.get(id(value)):
            return known
        if isinstance(value, torch.Tensor):
            return self._owner.reduce_tensor(value)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    """Takes a function of `Snapshots` for the method of this one."""

    def __init__(self, data: bytes, owner: "Snapshots") -> None:
        super().__init__(io.BytesIO(data))
        self._owner = owner

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__:
            return getattr(self._owner, name.removeprefix("Snapshots."))
        return super().find_class(module, name)


class Snapshots:
    """Pickles the state of kept objects, and gives it back to those same objects.

    What exists when `__init__` returns is an anchor, which a snapshot names by its number. All else
    is pickled by value, but for tensors on the device, which are moved into a pool.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.anchor_reductions: dict[int, Reduction] = {}
        # These are the tensors of the last snapshot and of this one, with their address and shape.
        self._last: dict[int, tuple[Any, int, Any, Reduction]] = {}
        self._next: dict[int, tuple[Any, int, Any, Reduction]] = {}
        self._outside: list[Any] = []
        self._storages: dict[Slot, Any] = {}

    def anchor(self, graph: Graph, paths: list[str]) -> None:
        parts = graph.parts()
        if missing := next((path for path in paths if path not in parts), None):
            raise RuntimeError(f"__init__ has made {missing} in the actor's first worker only")
        self._graph = graph
        self._anchors = [parts[path] for path in paths]
        self.anchor_reductions = {
            id(value): (Snapshots.anchored, (i,)) for i, value in enumerate(self._anchors)
        }
        fixed = set(map(id, graph.parts(with_kept=False).values()))
        changing = [each for each in self._anchors if id(each) not in fixed and not is_opaque(each)]
        self._objects = [(each, code_attributes(each)) for each in changing if is_plain(each)]
        self._tensors = [
            _Anchored(each, self._storage) for each in changing if isinstance(each, torch.Tensor)
        ]
        self._others = [
            each
            for each in changing
            if isinstance(each, dict | list | tuple | np.ndarray | torch.Generator)
        ]
        self._fsdp = [each for each in changing if _parallel.is_fsdp(each)]

    def take(self) -> bytes:
        for module in self._fsdp:
            module.reshard()
        state = (
            [
                {k: v for k, v in vars(each).items() if k not in code}
                for each, code in self._objects
            ],
            self._copy_tensors(),
            [_contents(each) for each in self._others],
        )
        data = self._pickle(state)
        if self._outside:
            self._storage.move_to_pools(self._outside)
            data = self._pickle(state)
        if len(data) > LARGEST_SNAPSHOT:
            raise ValueError(
                f"kept objects hold {len(data)} bytes outside the device's tensors, "
                f"and the limit is {LARGEST_SNAPSHOT}"
            )
        return data

    def restore(self, data: bytes) -> None:
        self._last, self._outside = {}, []
        for module in self._fsdp:
            module.reshard()
        try:
            attributes, tensors, others = _Unpickler(data, self).load()
        finally:
            self._storages.clear()
        for (each, code), saved in zip(self._objects, attributes, strict=True):
            for name in vars(each).keys() - saved.keys() - code:
                del vars(each)[name]
            vars(each).update(saved)
        with torch.no_grad():
            for anchored, saved in zip(self._tensors, tensors, strict=True):
                _restore_tensor(anchored, *saved)
        for each, saved in zip(self._others, others, strict=True):
            _put_back(each, saved)

    def _copy_tensors(self) -> list[tuple[Any, ...]]:
        """Copies gradients, and elements that are not at home. Returns each tensor's state."""
        copies, sources, states = [], [], []

        def copy_of(source: torch.Tensor, last: torch.Tensor) -> Any:
            if source.layout != torch.strided or not _is_like(last, source):
                return source.detach().clone()
            copies.append(last)
            sources.append(source)
            return last

        for each in self._tensors:
            tensor, own = each.tensor, _parallel.local(each.tensor)
            away = own.data_ptr() != each.address or own.shape != each.shape
            if away:
                each.own_copy = copy_of(own, each.own_copy)
            if (grad := tensor.grad if tensor.is_leaf else None) is not None:
                each.grad_copy = copy_of(_parallel.local(grad), each.grad_copy)
            placements = getattr(grad, "placements", None)
            states.append(
                (
                    tensor.requires_grad,
                    away,
                    each.own_copy,
                    grad is not None,
                    each.grad_copy,
                    placements,
                )
            )
        if copies:
            with torch.no_grad():
                torch._foreach_copy_(copies, sources)
        return states

    def _pickle(self, state: object) -> bytes:
        self._next, self._outside = {}, []
        try:
            _Pickler(file := io.BytesIO(), self).dump(state)
        except Exception as problem:
            raise self._refusal(problem) from problem
        self._last = self._next
        return file.getvalue()

    def _refusal(self, problem: Exception) -> Exception:
        seen = {id(self._graph.actor)}
        parts = {
            path: each
            for name, root in self._graph.kept.items()
            for path, each in walk(repr(name), root, seen)
        }
        for path, each in parts.items():
            if isinstance(each, torch.Tensor):
                check_tensor(path, each)
                if each.is_leaf and each.grad is not None:
                    check_tensor(f"{path}.grad", each.grad)
        return TypeError(f"{find_unpicklable(parts) or 'an object'} cannot be kept: {problem}")

    def reduce_tensor(self, tensor: torch.Tensor) -> Any:
        last = self._last.get(id(tensor))
        if last and last[1] == tensor.data_ptr() and last[2] == tensor.shape:
            self._next[id(tensor)] = last
            return last[3]
        check_tensor("a tensor", tensor)
        if _parallel.is_sharded(tensor):
            layout = tensor.device_mesh, tensor.placements, tensor.shape, tensor.stride()
            return _parallel.shard, (_parallel.local(tensor), *layout)
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return NotImplemented
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if tensor.device != self._storage.device or not tensor.numel():
            if tensor.dim() == 0 and tensor.is_cpu and not tensor.requires_grad:
                return Snapshots.scalar, (tensor.item(), tensor.dtype)
            return NotImplemented if is_parameter else tensor.detach().clone().__reduce_ex__(5)
        slot = self._storage.slot_of(tensor.untyped_storage())
        if slot is None:
            self._outside.append(tensor)
        place = pickle.dumps(
            (slot, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        )
        if is_parameter or (tensor.requires_grad and tensor.is_leaf):
            return Snapshots.variable, (place, is_parameter, tensor.requires_grad, tensor.grad)
        reduction = Snapshots.tensor, (place,)
        if slot is not None:
            self._next[id(tensor)] = tensor, tensor.data_ptr(), tensor.shape, reduction
        return reduction

    # A snapshot calls these.

    def anchored(self, number: int) -> Any:
        return self._anchors[number]

    def scalar(self, value: complex, dtype: torch.dtype) -> Any:
        return torch.tensor(value, dtype=dtype, device="cpu")

    def tensor(self, place: bytes) -> Any:
        slot, *layout = pickle.loads(place)
        if slot not in self._storages:
            self._storages[slot] = self._storage.at(slot)
        return view_of(self._storages[slot], *layout)

    def variable(
        self, place: bytes, is_parameter: bool, requires_grad: bool, grad: torch.Tensor
    ) -> Any:
        plain = self.tensor(place)
        made = torch.nn.Parameter(plain, requires_grad) if is_parameter else plain.requires_grad_()
        made.grad = grad
        return made


def _restore_tensor(
    anchored: _Anchored,
    requires_grad: bool,
    away: bool,
    own_copy: torch.Tensor,
    has_grad: bool,
    grad_copy: torch.Tensor,
    placements: Any,
) -> None:
    tensor, own = anchored.tensor, _parallel.local(anchored.tensor)
    anchored.own_copy, anchored.grad_copy = own_copy, grad_copy
    if not away:
        own.data = anchored.home
    elif _is_like(own, own_copy):
        own.copy_(own_copy)
    else:
        own.data = own_copy.clone()
    if not tensor.is_leaf:
        return
    tensor.requires_grad_(requires_grad)
    if not has_grad:
        tensor.grad = None
    elif (
        _is_like(_parallel.local(tensor.grad), grad_copy)
        and getattr(tensor.grad, "placements", None) == placements
    ):
        _parallel.local(tensor.grad).copy_(grad_copy)
    elif placements is None:
        tensor.grad = grad_copy.clone()
    else:
        layout = tensor.device_mesh, placements, tensor.shape, tensor.stride()
        tensor.grad = _parallel.shard(grad_copy.clone(), *layout)


def _contents(value: Any) -> Any:
    if isinstance(value, torch.Generator):
        return value.get_state().numpy()
    if isinstance(value, np.ndarray):
        return value.copy()
    return list(value.items() if isinstance(value, dict) else value)


def _put_back(value: Any, contents: Any) -> None:
    if isinstance(value, torch.Generator):
        value.set_state(torch.tensor(contents))
    elif isinstance(value, dict):
        value.clear()
        value.update(dict(contents))
    elif isinstance(value, list):
        value[:] = contents
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        value[...] = contents
    elif isinstance(value, tuple):
        for each, saved in zip(value, contents, strict=True):
            if each is not saved and isinstance(each, dict | list):
                _put_back(each, saved)
