"""Pickles of the state of kept objects, which name anchors and tensors in place of holding them."""

import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._pickling import Unpickler, variable_of
from . import _parallel
from ._pickling import Pickler
from ._storage import Slot, Storage, check_tensor, view_of

Reduction = tuple[Any, tuple[Any, ...]]

# This has an unpickler put its next persistent object into its memo.
_MEMOIZE_NEXT = pickle.NONE + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP


class Elements:
    """Stands for a tensor's memory and layout, which are pickled as a plain tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


class Known:
    """Objects that a pickle names by their numbers, since its reader has them too."""

    def __init__(self, objects: Iterable[Any]) -> None:
        memo: dict[int, tuple[int, Any]] = {}
        for number, each in enumerate(objects):
            own = object() if id(each) in memo else each  # Each number must be taken once.
            memo[id(own)] = number, own
        self.opening = _MEMOIZE_NEXT * len(memo)
        # A memo is copied much sooner from a pickler than from a dict.
        self.holder: Any = pickle.Pickler(io.BytesIO())
        self.holder.memo = memo


class _Pickler(Pickler):
    """Starts with the known objects in its memo, as if it had pickled them already."""

    def __init__(self, file: io.BytesIO, owner: "KeptPickles", known: Known) -> None:
        super().__init__(file)
        file.write(known.opening)
        self.memo = known.holder.memo
        self._owner = owner

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor and not value.requires_grad:
            return self._owner.reduce_elements(value)
        if isinstance(value, torch.Tensor):
            return self._owner.reduce_tensor(value)
        if isinstance(value, Elements):
            return self._owner.reduce_elements(value.tensor)
        return super().reducer_override(value)


class _Unpickler(Unpickler):
    """Takes a function of `KeptPickles` for the method of this one."""

    def __init__(self, data: bytes, owner: "KeptPickles", known: Iterable[Any]) -> None:
        super().__init__(data)
        self._owner = owner
        self._known = iter(known)

    def persistent_load(self, key: None) -> Any:
        return next(self._known)

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__:
            return getattr(self._owner, name.removeprefix("KeptPickles."))
        return super().find_class(module, name)


class KeptPickles:
    """Pickles by value, but for known objects, and for the device's tensors, which go to a pool."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._on_gpu = storage.device.type == "cuda"
        # These are the tensors of the last pickle and of this one, with their layout.
        self._last: dict[int, tuple[Any, object, Reduction]] = {}
        self._next: dict[int, tuple[Any, object, Reduction]] = {}
        self._outside: list[Any] = []
        self._storages: dict[Slot, Any] = {}

    def dumps(self, state: object, known: Known) -> bytes:
        """Raises `pickle.PicklingError`, with the problem as its cause."""
        data = self._pickle(state, known)
        if self._outside:
            self._storage.move_to_pools(self._outside)
            data = self._pickle(state, known)
        return data

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Surrounds calls of `loads`, whose tensors then share a storage wherever they did."""
        self._last, self._next, self._outside = {}, {}, []
        try:
            yield
        finally:
            self._storages.clear()

    def loads(self, data: bytes, known: Iterable[Any]) -> Any:
        return _Unpickler(data, self, known).load()

    def is_scalar(self, tensor: torch.Tensor) -> bool:
        """Whether it is pickled as a number. An optimizer counts its steps in such tensors."""
        return self._on_gpu and tensor.is_cpu and not tensor.dim()

    def is_in_buffer(self, tensor: torch.Tensor) -> bool:
        """Whether it is pickled as its place."""
        return self._belongs_in_buffer(tensor) and bool(
            self._storage.slot_of(tensor.untyped_storage())
        )

    def _belongs_in_buffer(self, tensor: torch.Tensor) -> bool:
        return tensor.device == self._storage.device and bool(tensor.numel())

    def _pickle(self, state: object, known: Known) -> bytes:
        self._next, self._outside = {}, []
        try:
            _Pickler(file := io.BytesIO(), self, known).dump(state)
        except Exception as problem:
            raise pickle.PicklingError(problem) from problem
        self._last = self._next
        return file.getvalue()

    def reduce_tensor(self, tensor: torch.Tensor) -> Any:
        if _parallel.is_sharded(tensor):
            layout = tensor.device_mesh, tensor.placements, tensor.shape, tensor.stride()
            return _parallel.shard, (_parallel.local(tensor), *layout)
        is_parameter = type(tensor) is torch.nn.Parameter
        if not is_parameter and type(tensor) is not torch.Tensor:
            check_tensor("a tensor", tensor)
            return NotImplemented
        if is_parameter or (tensor.requires_grad and tensor.is_leaf):
            state = is_parameter, tensor.requires_grad, tensor.grad, vars(tensor)
            return KeptPickles.variable, (Elements(tensor), *state)
        return self.reduce_elements(tensor)

    def reduce_elements(self, tensor: torch.Tensor) -> Any:
        if tensor.layout != torch.strided:
            check_tensor("a tensor", tensor)
        if self.is_scalar(tensor):
            return KeptPickles.scalar, (tensor.item(), tensor.dtype)
        layout = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if (last := self._last.get(id(tensor))) and last[1] == layout:
            self._next[id(tensor)] = last
            return last[2]
        check_tensor("a tensor", tensor)
        if not self._belongs_in_buffer(tensor):
            return tensor.detach().clone().__reduce_ex__(5)
        slot = self._storage.slot_of(tensor.untyped_storage())
        place = slot, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        reduction = KeptPickles.tensor, (pickle.dumps(place),)
        if slot is None:
            self._outside.append(tensor)
        else:
            self._next[id(tensor)] = tensor, layout, reduction
        return reduction

    # A pickle calls these.

    def scalar(self, value: complex, dtype: torch.dtype) -> torch.Tensor:
        return torch.tensor(value, dtype=dtype, device="cpu")

    def tensor(self, place: bytes) -> torch.Tensor:
        slot, *layout = pickle.loads(place)
        if slot not in self._storages:
            self._storages[slot] = self._storage.at(slot)
        return view_of(self._storages[slot], *layout)

    def variable(
        self,
        plain: torch.Tensor,
        is_parameter: bool,
        requires_grad: bool,
        grad: torch.Tensor | None,
        attributes: dict[str, Any],
    ) -> torch.Tensor:
        made: torch.Tensor = variable_of(plain, is_parameter, requires_grad)
        made.grad = grad
        vars(made).update(attributes)
        return made
