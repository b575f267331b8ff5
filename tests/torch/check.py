"""Trades tensors with PyTorch in both directions: check.py BRIDGE cuda|cpu. 77 means no PyTorch."""

import ctypes
import sys
import time
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p, py_object

try:
    import torch
except ImportError:
    sys.exit(77)

TYPES = {
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
}
SHAPE = (301, 1003)
# A capsule keeps a pointer to its name.
FRESH, USED = b"dltensor", b"used_dltensor"


def function(library, name, result, *arguments):
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


bridge = ctypes.CDLL(sys.argv[1])
device = sys.argv[2]
start = function(bridge, "bridge_start", c_void_p, c_int, c_int)
stop = function(bridge, "bridge_stop", None, c_void_p)
allocate = function(bridge, "bridge_allocate", None, c_void_p, c_char_p, c_size_t)
lease = function(bridge, "bridge_lease", c_void_p, c_void_p, c_int, c_int64, c_int64)
borrow = function(bridge, "bridge_borrow", c_int, c_void_p, c_int, c_void_p, c_void_p)
all_reduce = function(bridge, "bridge_sum", c_int, c_void_p, c_int)
drop = function(bridge, "bridge_drop", None, c_void_p)
new_capsule = python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
open_capsule = python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = python_api("PyCapsule_SetName", c_int, py_object, c_char_p)


def random_pair():
    """Whole numbers whose sums every type holds."""
    return [torch.randint(0, 5, SHAPE, device=device).float() for _ in range(2)]


def leased(world, rank):
    return torch.from_dlpack(new_capsule(lease(world, rank, *SHAPE), FRESH, None))


def check_leases(isolation):
    world = start(device == "cuda", isolation == "thread")
    for name, dtype in TYPES.items():
        allocate(world, name.encode(), SHAPE[0] * SHAPE[1])
        values = random_pair()
        for rank in range(2):
            leased(world, rank).copy_(values[rank])
        assert all_reduce(world, name == "f32") == 1 + (name == "f32")
        tensor = leased(world, 1)
        assert (tensor.dtype, tensor.device.type) == (dtype, device)
        assert torch.equal(tensor.float(), values[0] + values[1]), name
        del tensor
    stop(world)
    print("leased from", isolation)


def lend(world, rank, tensor, ready):
    capsule = torch.to_dlpack(tensor)
    taken = borrow(world, rank, open_capsule(capsule, FRESH), ready)
    if taken:
        rename_capsule(capsule, USED)
    return taken


def check_loans():
    world = start(device == "cuda", True)
    for name, dtype in TYPES.items():
        values = random_pair()
        tensors = [torch.zeros(SHAPE, device=device).to(dtype) for _ in values]
        if device == "cuda":
            torch.cuda._sleep(200_000_000)  # so that the values come late
        for tensor, value in zip(tensors, values, strict=True):
            tensor.copy_(value)
        event = torch.cuda.current_stream().record_event() if device == "cuda" else None
        for rank, tensor in enumerate(tensors):
            assert lend(world, rank, tensor, event and event.cuda_event)
        assert all_reduce(world, name == "f32") == 1 + (name == "f32")
        assert all(tensor._use_count() == 2 for tensor in tensors)
        drop(world)
        limit = time.monotonic() + 60
        while any(tensor._use_count() != 1 for tensor in tensors):
            assert time.monotonic() < limit, "a tensor was not released"
            time.sleep(0.001)
        assert all(torch.equal(tensor.float(), values[0] + values[1]) for tensor in tensors), name
    assert not lend(world, 0, values[0].t(), None)
    stop(world)
    print("borrowed")


check_leases("process")
check_leases("thread")
check_loans()
