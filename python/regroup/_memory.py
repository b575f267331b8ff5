"""Element types, and memory that other libraries can use without a copy."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from . import _core

Shape = int | Sequence[int]
HOST = -1


class ElementType(NamedTuple):
    name: str
    # This is its name in NumPy and PyTorch.
    usual_name: str
    dlpack_code: int
    bytes: int

    @property
    def numpy(self) -> np.dtype[Any]:
        """NumPy lacks the narrow floats but f16, whose bits it then holds as unsigned integers."""
        return np.dtype(self.usual_name if self.dlpack_code <= 2 else f"u{self.bytes}")


_TYPES = [
    ElementType("i8", "int8", 0, 1),
    ElementType("u8", "uint8", 1, 1),
    ElementType("i32", "int32", 0, 4),
    ElementType("u32", "uint32", 1, 4),
    ElementType("i64", "int64", 0, 8),
    ElementType("u64", "uint64", 1, 8),
    ElementType("f16", "float16", 2, 2),
    ElementType("bf16", "bfloat16", 4, 2),
    ElementType("f32", "float32", 2, 4),
    ElementType("f64", "float64", 2, 8),
    ElementType("f8e4m3", "float8_e4m3fn", 10, 1),
    ElementType("f8e5m2", "float8_e5m2", 12, 1),
]
_BY_NAME = {name: each for each in _TYPES for name in (each.name, each.usual_name)}


def element_type(given: object) -> ElementType:
    """Takes a name such as "f32", or a type of NumPy's or PyTorch's."""
    name = np.dtype(given).name if isinstance(given, type) else str(given).removeprefix("torch.")
    if name not in _BY_NAME:
        raise TypeError(f"type must be one of {', '.join(t.name for t in _TYPES)}, not {name}")
    return _BY_NAME[name]


def as_shape(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(map(int, shape)) if isinstance(shape, Sequence) else (int(shape),)
    if any(size < 0 for size in sizes):
        raise ValueError(f"a shape has no negative size, and this is {sizes}")
    return sizes


def elements_of(data: object, wanted: ElementType) -> tuple[str, bytes]:
    """Returns an array's or a tensor's type and bytes. A list of numbers gets the wanted type."""
    if (torch := sys.modules.get("torch")) and isinstance(data, torch.Tensor):
        flat = data.detach().cpu().contiguous().view(-1)
        return element_type(data.dtype).name, flat.view(torch.uint8).numpy().tobytes()
    if not hasattr(data, "dtype") and wanted.dlpack_code > 2:
        raise TypeError(f"{wanted.name} is uploaded from a tensor, or from an array of its bits")
    array = np.asarray(data, None if hasattr(data, "dtype") else wanted.numpy)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    found = wanted if array.dtype == wanted.numpy else element_type(array.dtype)
    return found.name, array.tobytes()


class View:
    """Memory that `torch.from_dlpack`, `numpy.from_dlpack` and their like take with no copy.

    What they make of it keeps it alive. On the host backend, `numpy.asarray` takes it too.
    """

    def __init__(
        self,
        owner: object,
        address: int,
        type: ElementType,
        shape: tuple[int, ...],
        device: int,
        read_only: bool = False,
    ) -> None:
        self.address = address
        self.type = type.name
        self.shape = shape
        self.read_only = read_only
        self._device = device
        self._owner = owner

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **others: Any) -> Any:
        if self.read_only and (max_version or (0, 0)) < (1, 0):
            raise BufferError("read-only memory needs a consumer of DLPack 1.0 or later")
        kind = element_type(self.type)
        exported = self._export(kind.dlpack_code, kind.bytes)
        return exported.__dlpack__(max_version=max_version, **others)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0) if self._device == HOST else (2, self._device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._device != HOST:
            raise TypeError("the memory is on a GPU: use torch.from_dlpack or cupy.from_dlpack")
        kind = element_type(self.type)
        array = np.from_dlpack(self._export(1, kind.bytes)).view(kind.numpy)
        return np.asarray(array, dtype, copy=copy)

    def _export(self, code: int, size: int) -> Any:
        if self._owner is None:
            raise BufferError("the lease has ended")
        return _core.export_memory(
            self._owner, self.address, code, 8 * size, self.shape, self._device, self.read_only
        )


class Lease(View):
    """The right to touch a buffer from this process, while requests that conflict wait.

    It ends with `end`, at the end of a `with` block, or when it and all made of it are gone.
    """

    def __init__(
        self, held: _core.Lease, buffer: _core.Buffer, shape: tuple[int, ...], read_only: bool
    ) -> None:
        super().__init__(
            held, held.address, element_type(buffer.type), shape, held.device, read_only
        )

    def end(self, stream: int = 0) -> None:
        """Ends the lease behind the work that is now on this CUDA stream, given by its address."""
        held, self._owner = self._owner, None
        if isinstance(held, _core.Lease):
            held.end(stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()


def shape_for(buffer: _core.Buffer, shape: Shape | None) -> tuple[int, ...]:
    sizes = as_shape(buffer.count if shape is None else shape)
    if math.prod(sizes) != buffer.count:
        raise ValueError(f"shape is {sizes}, but the buffer has {buffer.count} elements")
    return sizes


def host_array(buffer: _core.HostBuffer, address: int) -> NDArray[Any]:
    return np.asarray(View(buffer, address, element_type(buffer.type), (buffer.count,), HOST))
