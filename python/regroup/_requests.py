"""The requests that a world takes, as methods."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _core, _replies
from ._checkpoints import Layouts, encode_layouts
from ._connection import Connection, Convert
from ._core import Buffer
from ._future import Future
from ._memory import Lease, Shape, element_type, elements_of, shape_for
from ._replies import Done
from ._steps import Buffers, Options, Step, Steps, Value, encode_argument

_USAGES = ("read", "write", "update")


class Requests(Steps[Future[Done]]):
    """Each method returns at once. Requests on the same bytes run in the order of the calls."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _ask(
        self, request: str, convert: Convert | None = None, /, **fields: object
    ) -> Future[Any]:
        return self._connection.send(request, fields, Future(), convert)

    def _step(self, name: str, options: Options, /, **fields: object) -> Future[Done]:
        return self._ask(name, options=options, **fields)

    def allocate(
        self,
        rank: int,
        type: object,
        count: int,
        name: str | None = None,
        shape: Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> Future[Buffer]:
        """Makes a buffer of zeroes. With a name it lives until `drop`, and can be sealed."""
        return self._ask(
            "allocate",
            rank=rank,
            type=element_type(type).name,
            count=count,
            name=name,
            shape=shape,
            options=options,
        )

    def allocate_host(
        self, rank: int, type: object, count: int, **options: Unpack[Options]
    ) -> Future[_core.HostBuffer]:
        """Makes a buffer in this process's memory, which `copy` moves at the speed of the bus."""
        return self._ask(
            "allocate_host", rank=rank, type=element_type(type).name, count=count, options=options
        )

    def find(self, rank: int, name: str) -> Future[Buffer]:
        """Gives the rank's buffer of that name."""
        return self._ask("find", rank=rank, name=name)

    def list_buffers(self) -> Future[list[_replies.NamedBuffer]]:
        """Gives all buffers that have a name."""
        return self._ask("list_buffers")

    def drop(self, rank: int, name: str) -> Future[Done]:
        """Frees a buffer's name. Its memory goes with its last handle."""
        return self._ask("drop", rank=rank, name=name)

    def seal(self, buffer: Buffer, **options: Unpack[Options]) -> Future[Done]:
        """Makes a named buffer read-only, so that even a wild write cannot change it."""
        return self._step("seal", options, buffer=buffer)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        prefix: str = "",
        names: Sequence[str] = (),
        layouts: Layouts | None = None,
        ranks: Sequence[int] = (),
        shard_bytes: int = 0,
        timeout: float | None = None,
    ) -> Future[Done]:
        """Writes named buffers to safetensors, as all earlier requests leave them.

        It takes those that begin with `prefix`, and that match one of `names` if there are any.
        With `shard_bytes`, `path` is a folder.
        """
        return self._ask(
            "save",
            path=os.fspath(path),
            prefix=prefix,
            names=names,
            layouts=encode_layouts(layouts),
            ranks=ranks,
            shard_bytes=shard_bytes,
            timeout=timeout,
        )

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        prefix: str = "",
        names: Sequence[str] = (),
        layouts: Layouts | None = None,
        ranks: Sequence[int] = (),
        sealed: bool = False,
        replace: bool = False,
        timeout: float | None = None,
    ) -> Future[list[_replies.NamedBuffer]]:
        """Makes named buffers of the tensors in a safetensors file, or a folder of shards."""
        return self._ask(
            "load",
            path=os.fspath(path),
            prefix=prefix,
            names=names,
            layouts=encode_layouts(layouts),
            ranks=ranks,
            sealed=sealed,
            replace=replace,
            timeout=timeout,
        )

    def upload(self, to: Buffer, data: object, **options: Unpack[Options]) -> Future[Done]:
        """Overwrites a buffer with an array, a tensor or a list of its type and count."""
        return self._step("upload", options, to=to, data=elements_of(data, element_type(to.type)))

    def download(self, from_: Buffer, **options: Unpack[Options]) -> Future[NDArray[Any]]:
        """Gives a buffer's elements. For bf16 and the 8-bit floats, the array holds their bits."""
        kind = element_type(from_.type).numpy
        return self._ask(
            "download", lambda data: np.frombuffer(data, kind), options=options, **{"from": from_}
        )

    def await_buffer(self, buffer: Buffer, **options: Unpack[Options]) -> Future[Done]:
        """Waits until no earlier request uses the buffer."""
        return self._step("await_buffer", options, buffer=buffer)

    def lease(
        self,
        buffer: Buffer,
        usage: Literal["read", "write", "update"] = "update",
        shape: Shape | None = None,
        **options: Unpack[Options],
    ) -> Future[Lease]:
        """Maps a buffer into this process, as a DLPack producer."""
        if usage not in _USAGES:
            raise ValueError(f"usage must be one of {', '.join(_USAGES)}, not {usage!r}")
        sizes = shape_for(buffer, shape)
        return self._ask(
            "lease",
            lambda held: Lease(held, buffer, sizes, usage == "read"),
            buffer=buffer,
            usage=_USAGES.index(usage),
            options=options,
        )

    def group(self, operations: Iterable[Step], **options: Unpack[Options]) -> Future[Done]:
        """Runs many collectives with one reply."""
        return self._step("group", options, operations=operations)

    def join(
        self, name: str, rank: int, operation: Step, **options: Unpack[Options]
    ) -> Future[Done]:
        """Sends one rank's part of a collective, which meets the others' under the name."""
        return self._ask("join", name=name, rank=rank, operation=operation, options=options)

    def load_module(
        self, image: bytes, name: str | None = None, **options: Unpack[Options]
    ) -> Future[_core.Module]:
        """Loads PTX, a cubin or a fatbin on every rank."""
        return self._ask("load_module", image=image, name=name, options=options)

    def compile_module(
        self,
        source: str,
        flags: Sequence[str] = (),
        name: str | None = None,
        **options: Unpack[Options],
    ) -> Future[_core.Module]:
        """Compiles CUDA source with NVRTC, and loads it on every rank."""
        return self._ask("compile_module", source=source, flags=flags, name=name, options=options)

    def load_library(
        self,
        path: str | os.PathLike[str],
        set_up: bytes = b"",
        name: str | None = None,
        **options: Unpack[Options],
    ) -> Future[_core.Library]:
        """Loads a task library on every rank. Its `set_up` gets those bytes."""
        return self._ask(
            "load_library", path=os.fspath(path), set_up=set_up, name=name, options=options
        )

    def find_module(self, name: str) -> Future[_core.Module]:
        """Gives the module that was loaded under this name, and so stays until `drop_code`."""
        return self._ask("find_module", name=name)

    def find_library(self, name: str) -> Future[_core.Library]:
        """Gives the task library that was loaded under this name."""
        return self._ask("find_library", name=name)

    def drop_code(self, name: str) -> Future[Done]:
        """Frees the name of a module or a library. The code goes with its last handle."""
        return self._ask("drop_code", name=name)

    def run_sequence(
        self,
        sequence: _core.Sequence,
        buffers: Buffers = (),
        values: Iterable[Value] = (),
        **options: Unpack[Options],
    ) -> Future[Done]:
        """Runs a sequence as one request, with these for its parameters."""
        return self._step(
            "run_sequence",
            options,
            sequence=sequence,
            buffers=buffers,
            values=list(map(encode_argument, values)),
        )

    def create_team(
        self, name: str, ranks: Sequence[int], timeout: float | None = None
    ) -> Future[Done]:
        """Gives these ranks a communicator, which requests name by `team=`."""
        return self._ask("create_team", name=name, ranks=ranks, timeout=timeout)

    def destroy_team(self, name: str) -> Future[Done]:
        """Frees a team's name. Requests that it has accepted still run."""
        return self._ask("destroy_team", name=name)

    def create_barrier(
        self,
        name: str,
        ranks: Sequence[int],
        timeout: float | None = None,
        may_shrink: bool = False,
    ) -> Future[Done]:
        """Makes a barrier. `timeout` is that of each round."""
        return self._ask(
            "create_barrier", name=name, ranks=ranks, timeout=timeout, may_shrink=may_shrink
        )

    def wait_at_barrier(self, name: str, rank: int) -> Future[Done]:
        """Waits until all the barrier's ranks have arrived, and their earlier requests are over."""
        return self._ask("wait_at_barrier", name=name, rank=rank)

    def destroy_barrier(self, name: str) -> Future[Done]:
        """Fails the barrier's waiters."""
        return self._ask("destroy_barrier", name=name)

    def cancel(self, tag: int) -> Future[_replies.CancelResult]:
        """Fails the requests with this tag that have not started."""
        return self._ask("cancel", tag=tag)

    def await_ready(self, spares: bool = False, **options: Unpack[Options]) -> Future[Done]:
        """Waits for the workers, and with `spares` until a fault would find those ready too."""
        return self._step("await_ready", options, spares=spares)

    def rebuild_context(self, rank: int, timeout: float = 60) -> Future[_replies.DeviceStatus]:
        """Replaces the rank's worker, at no cost to its restart budget."""
        return self._connection.ask_device(rank, False, timeout, Future())

    def revive(self, rank: int, timeout: float = 60) -> Future[_replies.DeviceStatus]:
        """Brings back a rank that is down."""
        return self._connection.ask_device(rank, True, timeout, Future())

    def capabilities(self, **options: Unpack[Options]) -> Future[_replies.Capabilities]:
        """Says which collectives, types and ops this world has."""
        return self._ask("capabilities", options=options)

    def status(self) -> Future[_replies.Status]:
        """Describes the ranks, their memory and their load."""
        return self._ask("status")

    def health(self) -> Future[_replies.Health]:
        """Says whether the world is ready and alive."""
        return self._ask("health")

    def metrics(self) -> Future[_replies.Metrics]:
        """Gives the counters, also as Prometheus's text."""
        return self._ask("metrics")

    def dump_flight(self) -> Future[_replies.FlightRecord]:
        """Gives the last requests and events."""
        return self._ask("dump_flight")

    def shutdown(self, grace: float = 5) -> Future[Done]:
        """Refuses new requests, gives open ones `grace` seconds, and ends the workers."""
        return self._ask("shutdown", grace=grace)
