"""The caller's side of actors."""

import math
import operator
import pickle
import threading
import time
from collections.abc import Sequence
from typing import Any, Unpack

from ._actor import Declaration, Written
from ._batcher import Batcher, Request
from ._core import Buffer, Library, Task
from ._future import Future
from ._pickling import dumps, loads
from ._replies import Done, Error, Fields
from ._requests import Requests
from ._steps import BufferArgument, Options, updates

# A tensor's shape, and how many of its buffer's elements each of its own takes.
Layout = tuple[tuple[int, ...], int]


class Call(Future[Any]):
    """The future of a call, whose result is that of the actor's first rank."""

    _returned: Sequence[bytes] = ()
    _item: int | None = None
    attempts = 0
    """How often the call has been sent to workers, once it has succeeded."""

    def results(self, timeout: float | None = None) -> list[Any]:
        """Waits as `result` does, and returns the result of each rank."""
        return [self.result(timeout), *map(self._unpack, self._returned[1:])]

    def _take(self, done: Done, item: int | None = None) -> Any:
        self._returned, self._item, self.attempts = done.returned, item, done.attempts
        return self._unpack(done.returned[0])

    def _unpack(self, data: bytes) -> Any:
        value = loads(data)
        return value if self._item is None else loads(value[self._item])


def _range_of(index: Any, layout: Layout) -> tuple[int, int]:
    """Returns the offset and the count of `tensor[index]` in its buffer."""
    shape, count = layout[0], math.prod(layout[0]) * layout[1]
    parts = index if isinstance(index, tuple) else (index,)
    if len(parts) > len(shape) or any(isinstance(part, slice) for part in parts[:-1]):
        raise IndexError(f"{index} is no run of elements in the shape {shape}")
    offset = 0
    for part, size in zip(parts, shape, strict=False):
        count //= max(size, 1)
        taken = (
            range(size)[part]
            if isinstance(part, slice)
            else range(size)[operator.index(part) :][:1]
        )
        if taken.step != 1 or not (isinstance(part, slice) or -size <= part < size):
            raise IndexError(f"{index} is no run of elements in the shape {shape}")
        offset += min(taken.start, size) * count
        count *= len(taken)
    return offset, count


class Link:
    """Owns an actor on behalf of its handle, and sends its calls in order."""

    def __init__(
        self, world: Requests, limits: Fields, name: str, code: Library, lasts: bool
    ) -> None:
        self.name = name
        self._lasts = lasts
        self._timeout = limits["timeout"]
        self._lock = threading.RLock()
        self._batcher = Batcher(self._lock, limits["max_open_requests"])
        self._world = world
        self._call: Task | None = code["call"]
        self._tensors: dict[str, tuple[list[Buffer], Layout]] = {}

    def describe(self, with_methods: bool, options: Options) -> Call:
        """Asks each instance for its rank, layouts and methods, behind all earlier calls."""
        call = Call()
        self.submit(
            Request("", Declaration(read_only=True), dumps(with_methods), [], options, call)
        )
        return call

    def learn_actor(self, with_methods: bool) -> dict[str, Declaration]:
        """Finds the buffers that every rank has made with one shape, which calls can then name."""
        ranks, layouts, methods = zip(*self.describe(with_methods, {}).results(), strict=True)
        for name, layout in layouts[0].items():
            if all(other.get(name) == layout for other in layouts):
                found = [self._world.find(rank, f"{self.name}/{name}") for rank in ranks]
                self._tensors[name] = [each.result() for each in found], layout
        return methods[0]

    def arguments_for(self, written: Written) -> list[BufferArgument]:
        arguments = []
        for name, indices in written.items():
            if name not in self._tensors:
                raise KeyError(
                    f"__init__ has made no tensor or buffer {name!r} of one shape on all ranks"
                )
            buffers, layout = self._tensors[name]
            arguments.append(updates(buffers, [_range_of(index, layout) for index in indices]))
        return arguments

    def submit(self, request: Request) -> None:
        with self._lock:
            if not request.declared.batch_size and self._batcher.is_idle():
                self._send([request], None)
                return
            options = request.options.copy()
            timeout = options.pop("timeout", math.inf if "deadline" in options else self._timeout)
            options["deadline"] = min(options.get("deadline", math.inf), time.monotonic() + timeout)
            urgent = request.urgent or len(options) > 1
            self._batcher.add(request._replace(options=options, urgent=urgent), self._send)

    def _send(self, requests: list[Request], batch: Future[Done] | None) -> None:
        """Sends one call, whose future is its own, or else those of a batch."""
        first = requests[0]
        future = batch or first.call
        if self._call is None:
            future.set_exception(Error("destroyed", -1, "the actor has been dismissed"))
            return
        options = first.options
        if batch:
            options = options | {"deadline": min(each.options["deadline"] for each in requests)}
        fields = {
            "actor": self._call,
            "message": pickle.dumps((first.method, [each.data for each in requests])),
            "writes": 0 if first.declared.read_only else 1 if first.declared.writes else 2,
            "arguments": [argument for each in requests for argument in each.buffers],
            "options": options,
        }
        self._world._connection.send(
            "call_actor", fields, future, None if batch else first.call._take
        )

    def close(self) -> None:
        with self._lock:
            self._batcher.flush()
            if self._lasts and self._call is not None:
                self._world.drop_code(self.name)
            self._call = None
            self._tensors.clear()


class Method:
    """A method of an actor. Calling it returns a `Call` at once."""

    def __init__(self, link: Link, name: str, declared: Declaration, options: Options) -> None:
        self._link = link
        self._name = name
        self._declared = declared
        self._options = options

    def options(self, **options: Unpack[Options]) -> "Method":
        """Returns the same method with options for its calls, such as `timeout` or `tag`."""
        return Method(self._link, self._name, self._declared, self._options | options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Call:
        link, declared = self._link, self._declared
        written = link.arguments_for(declared.writes(*args, **kwargs)) if declared.writes else []
        buffers = [each for each in (*args, *kwargs.values()) if isinstance(each, BufferArgument)]
        if buffers and declared.batch_size:
            raise TypeError("a batched method takes no buffers")
        if buffers:
            args = tuple(map(_without_buffer, args))
            kwargs = {name: _without_buffer(each) for name, each in kwargs.items()}
        data, call = dumps((args, kwargs)), Call()
        link.submit(
            Request(
                self._name, declared, data, buffers + written, self._options, call, bool(buffers)
            )
        )
        return call


def _without_buffer(argument: object) -> object:
    """The worker puts a view in the place of what is left of a buffer."""
    return (
        BufferArgument((), argument.usage, None)
        if isinstance(argument, BufferArgument)
        else argument
    )


class ActorHandle:
    """Has the methods of an actor's class. Without a name, the actor ends with its handle."""

    def __init__(self, link: Link, methods: dict[str, Declaration]) -> None:
        self._link = link
        self._methods = methods

    def __getattr__(self, name: str) -> Method:
        if name.startswith("_") or name not in self._methods:
            raise AttributeError(f"the actor has no public method {name}")
        return Method(self._link, name, self._methods[name], {})

    def __dir__(self) -> list[str]:
        return list(self._methods)

    def __str__(self) -> str:
        """Returns the actor's name."""
        return self._link.name
