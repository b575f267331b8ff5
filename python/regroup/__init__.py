"""Use GPUs under supervision: a bad request fails alone, and the rest lose no data.

A `World` owns the workers. Its methods are requests, which return futures, and `World.spawn` runs a
class of yours in the workers. `connect` gives a world that another process serves. `regroup.torch`
adds PyTorch to actors, and `regroup.testing` faults.
"""

# Python's own OpenSSL must load before the system's, which is older than conda's Python needs.
import ssl  # noqa: F401

from ._actor import Actor, batched, read_only, writes_only
from ._calls import ActorHandle, Call, Method
from ._checkpoints import Sliced
from ._core import (
    Buffer,
    Chain,
    HostBuffer,
    Kernel,
    Library,
    Module,
    Sequence,
    Task,
    ValueParameter,
    VariableSize,
    buffer_parameter,
)
from ._core import version as __version__
from ._future import Future
from ._memory import Lease, View
from ._replies import DeviceStatus, Done, Error, Event, Health, Metrics, NamedBuffer, Status
from ._steps import EACH_RANK, Options, premul_sum, reads, steps, updates, writes
from ._world import ServedWorld, World, connect

__all__ = [
    "EACH_RANK",
    "Actor",
    "ActorHandle",
    "Buffer",
    "Call",
    "Chain",
    "DeviceStatus",
    "Done",
    "Error",
    "Event",
    "Future",
    "Health",
    "HostBuffer",
    "Kernel",
    "Lease",
    "Library",
    "Method",
    "Metrics",
    "Module",
    "NamedBuffer",
    "Options",
    "Sequence",
    "ServedWorld",
    "Sliced",
    "Status",
    "Task",
    "ValueParameter",
    "VariableSize",
    "View",
    "World",
    "__version__",
    "batched",
    "buffer_parameter",
    "connect",
    "premul_sum",
    "read_only",
    "reads",
    "steps",
    "updates",
    "writes",
    "writes_only",
]
