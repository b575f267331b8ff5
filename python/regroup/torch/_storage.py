"""Tensors in an actor's buffers."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .._core import SeenBuffer, Site
from .._memory import View, element_type
from .._record import Role, make_buffer

# This is what PyTorch's allocators give, and some kernels' results depend on it.
_ALIGNMENT = 512


class Slot(NamedTuple):
    """Where one storage lies."""

    buffer: str
    offset: int
    size: int


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def check_tensor(path: str, tensor: torch.Tensor) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        raise TypeError(f"{path} cannot be kept: run its lazy module once in the factory")
    if tensor.is_conj() or tensor.is_neg():
        raise TypeError(f"{path} cannot be kept: call resolve_conj or resolve_neg first")
    if tensor.is_meta or tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise TypeError(f"{path} cannot be kept: only dense tensors that have memory can")


def view_of(
    storage: torch.UntypedStorage, dtype: torch.dtype, offset: int, shape: Any, stride: Any
) -> Any:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, stride)


def rebind(tensor: torch.Tensor, storage: torch.UntypedStorage) -> None:
    """Has the same tensor use other memory."""
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    tensor.data = view_of(storage, tensor.dtype, *layout)


class Storage:
    """Owns an actor's buffers as PyTorch sees them, and the pools for tensors that calls make.

    A slot in a pool is taken for as long as any tensor uses it.
    """

    def __init__(self, site: Site, device: torch.device) -> None:
        self.device = device
        self._site = site
        self._buffers: dict[str, Any] = {}
        self._taken: list[tuple[Slot, StorageWeakRef]] = []

    def make(self, name: str, size: int, role: Role) -> None:
        self._open(name, make_buffer(self._site, name, "u8", size, role))

    def at(self, slot: Slot) -> Any:
        """Returns a storage of its own for the slot, so that saving a tensor saves no others."""
        if slot.buffer not in self._buffers:
            self._find(slot.buffer)
        storage = self._buffers[slot.buffer][slot.offset : slot.offset + slot.size]
        if slot.buffer.startswith(".pool"):
            self._taken.append((slot, StorageWeakRef(storage)))
        return storage

    def slot_of(self, storage: torch.UntypedStorage) -> Slot | None:
        """Returns None for a storage that is in no buffer."""
        address = storage.data_ptr()
        for name, whole in self._buffers.items():
            if 0 <= address - whole.data_ptr() < whole.nbytes():
                return Slot(name, address - whole.data_ptr(), storage.nbytes())
        return None

    def layout_of(self, name: str, kept: object) -> tuple[tuple[int, ...], int] | None:
        """Returns how a kept object's buffer is indexed: as its one tensor, or by byte."""
        if name not in self._buffers:
            return None
        whole = self._buffers[name]
        if (
            type(kept) is torch.Tensor
            and kept.is_contiguous()
            and kept.data_ptr() == whole.data_ptr()
        ):
            return tuple(kept.shape), kept.element_size()
        return (whole.nbytes(),), 1

    def move_to_pools(self, tensors: Iterable[Any]) -> None:
        """Tensors that share a storage go on doing so."""
        known = len(self._buffers)
        users: dict[int, list[Any]] = {}
        for tensor in tensors:
            users.setdefault(tensor.untyped_storage().data_ptr(), []).append(tensor)
        sizes = [each[0].untyped_storage().nbytes() for each in users.values()]
        for each, slot in zip(users.values(), self._find_room(sizes), strict=True):
            storage = self.at(slot).copy_(each[0].untyped_storage())
            for tensor in each:
                rebind(tensor, storage)
        if len(self._buffers) != known:
            torch.cuda.empty_cache()

    def _find_room(self, sizes: list[int]) -> list[Slot]:
        names = (f".pool{i}" for i in itertools.count())
        pools = list(
            itertools.takewhile(lambda name: name in self._buffers or self._find(name), names)
        )
        gaps = self._gaps(pools)
        slots, new, needed = [], f".pool{len(pools)}", 0
        for size in sizes:
            i = next((i for i, gap in enumerate(gaps) if gap.size >= aligned(size)), None)
            if i is None:
                slots.append(Slot(new, needed, size))
                needed += aligned(size)
            else:
                slots.append(gaps[i]._replace(size=size))
                gaps[i] = Slot(
                    gaps[i].buffer, gaps[i].offset + aligned(size), gaps[i].size - aligned(size)
                )
        if needed:
            torch.cuda.empty_cache()  # The pool and its backup need memory that PyTorch has cached.
            # Every call backs the pools up, so only state that keeps growing gets room to spare.
            self.make(new, needed + (aligned(needed // 2) if len(pools) > 2 else 0), Role.STATE)
        return slots

    def _gaps(self, pools: list[str]) -> list[Slot]:
        self._taken = [(slot, storage) for slot, storage in self._taken if not storage.expired()]
        gaps = []
        for pool in pools:
            free = 0
            taken = sorted(slot for slot, _ in self._taken if slot.buffer == pool)
            for slot in [*taken, Slot(pool, self._buffers[pool].nbytes(), 0)]:
                if slot.offset > free:
                    gaps.append(Slot(pool, free, slot.offset - free))
                free = max(free, slot.offset + aligned(slot.size))
        return gaps

    def _find(self, name: str) -> bool:
        if found := self._site.find(name):
            self._open(name, found)
        return found is not None

    def _open(self, name: str, found: SeenBuffer) -> None:
        view = View(
            found, found.address, element_type("u8"), (found.count,), self._site.place().device
        )
        self._buffers[name] = torch.from_dlpack(view).untyped_storage()
