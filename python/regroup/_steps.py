"""The requests that can also be steps of a sequence, a group or a join."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, Literal, NamedTuple, TypedDict, TypeVar, Unpack

import numpy as np

from ._core import (
    Buffer,
    Chain,
    Kernel,
    PremulSum,
    Task,
    ValueParameter,
    VariableSize,
    reply_target,
)
from ._memory import element_type
from ._replies import Fields

R = TypeVar("R")
Buffers = Sequence[Buffer]
Op = Literal["sum", "prod", "min", "max", "avg"] | PremulSum
Scalar = float | Buffer | ValueParameter
Size = int | ValueParameter | VariableSize
Ranges = Iterable[tuple[int, int]] | None
Step = tuple[str, Fields]

EACH_RANK = -2
"""As the rank of a launch or a task, this means each rank of the team."""


class Options(TypedDict, total=False):
    """What any request may say about how it is run. `deadline` is on `time.monotonic`'s clock."""

    timeout: float
    deadline: float
    chain: Chain
    all_or_nothing: bool
    team: str
    tag: int
    may_shrink: bool
    replayable: bool
    priority: Literal["normal", "high"]
    timed: bool


class BufferArgument(NamedTuple):
    """A buffer, or one for each rank, with what the code does to it."""

    buffer: Buffer | Buffers
    usage: int
    ranges: Ranges


Value = np.generic | bytes
Argument = BufferArgument | Value | ValueParameter


def reads(buffer: Buffer | Buffers, ranges: Ranges = None) -> BufferArgument:
    """The code reads the buffer, or only these pairs of an offset and a count."""
    return BufferArgument(buffer, 0, ranges)


def writes(buffer: Buffer | Buffers, ranges: Ranges = None) -> BufferArgument:
    """The code overwrites all of the buffer, or of these ranges."""
    return BufferArgument(buffer, 1, ranges)


def updates(buffer: Buffer | Buffers, ranges: Ranges = None) -> BufferArgument:
    """The code reads and writes the buffer, or writes only some of it."""
    return BufferArgument(buffer, 2, ranges)


def premul_sum(type: object, scalars: Iterable[Scalar]) -> PremulSum:
    """Returns an op that multiplies each rank's input by its scalar, or all by one, and sums."""
    return PremulSum([_scalar(each, type) for each in scalars])


def _scalar(given: object, type: object) -> object:
    if isinstance(given, Buffer | ValueParameter):
        return given
    return element_type(type).name, given.item() if isinstance(given, np.generic) else given


def encode_argument(given: Argument) -> object:
    if isinstance(given, np.generic):
        return element_type(given.dtype).name, given.tobytes()
    if isinstance(given, BufferArgument | ValueParameter | bytes):
        return given
    raise TypeError(
        "an argument is reads(buffer), writes(buffer), updates(buffer), bytes, or a number with a "
        f"size such as numpy.int32(1), and not {given!r}"
    )


class Steps(ABC, Generic[R]):
    """A list has one buffer for each rank that takes part. With no outputs, work is in place."""

    @abstractmethod
    def _step(self, name: str, options: Options, /, **fields: object) -> R: ...

    def all_reduce(
        self, inputs: Buffers, op: Op = "sum", outputs: Buffers = (), **options: Unpack[Options]
    ) -> R:
        """Combines the inputs element by element, and gives every rank the same bits."""
        return self._step("all_reduce", options, inputs=inputs, op=op, outputs=outputs)

    def reduce(
        self,
        inputs: Buffers,
        root: int = 0,
        op: Op = "sum",
        output: Buffer | None = None,
        **options: Unpack[Options],
    ) -> R:
        """Combines the inputs element by element, and gives the result to `root`."""
        return self._step("reduce", options, inputs=inputs, root=root, op=op, output=output)

    def reduce_scatter(
        self, inputs: Buffers, op: Op = "sum", outputs: Buffers = (), **options: Unpack[Options]
    ) -> R:
        """Gives the i-th rank the combination of every rank's i-th block."""
        return self._step("reduce_scatter", options, inputs=inputs, op=op, outputs=outputs)

    def broadcast(
        self,
        outputs: Buffers,
        root: int = 0,
        input: Buffer | None = None,
        **options: Unpack[Options],
    ) -> R:
        """Copies the root's input, or else its output, to every output."""
        return self._step("broadcast", options, outputs=outputs, root=root, input=input)

    def all_gather(self, inputs: Buffers, outputs: Buffers, **options: Unpack[Options]) -> R:
        """Gives each output every rank's input, in order."""
        return self._step("all_gather", options, inputs=inputs, outputs=outputs)

    def gather(
        self, inputs: Buffers, root: int, output: Buffer | None = None, **options: Unpack[Options]
    ) -> R:
        """Gives the root's output every rank's input, in order."""
        return self._step("gather", options, inputs=inputs, root=root, output=output)

    def scatter(
        self, outputs: Buffers, root: int, input: Buffer | None = None, **options: Unpack[Options]
    ) -> R:
        """Gives the i-th rank the i-th block of the root's input."""
        return self._step("scatter", options, outputs=outputs, root=root, input=input)

    def all_to_all(self, inputs: Buffers, outputs: Buffers, **options: Unpack[Options]) -> R:
        """Makes block j of the i-th input block i of the j-th output."""
        return self._step("all_to_all", options, inputs=inputs, outputs=outputs)

    def all_to_all_v(
        self,
        inputs: Buffers,
        outputs: Buffers,
        counts: Sequence[Sequence[int]],
        **options: Unpack[Options],
    ) -> R:
        """Has the i-th rank send `counts[i][j]` elements to the j-th."""
        return self._step("all_to_all_v", options, inputs=inputs, outputs=outputs, counts=counts)

    def send_recv(self, from_: Buffer, to: Buffer, **options: Unpack[Options]) -> R:
        """Copies between two ranks, or within one."""
        return self._step("send_recv", options, to=to, **{"from": from_})

    def copy(self, from_: Buffer, to: Buffer, **options: Unpack[Options]) -> R:
        """Copies one buffer to another of the same type and count. Either may be a host buffer."""
        return self._step("copy", options, to=to, **{"from": from_})

    def cast(self, from_: Buffer, to: Buffer, **options: Unpack[Options]) -> R:
        """Converts each element to the type of `to`."""
        return self._step("cast", options, to=to, **{"from": from_})

    def fill(self, to: Buffer, value: Scalar, **options: Unpack[Options]) -> R:
        """Sets each element."""
        return self._step("fill", options, to=to, value=_scalar(value, to.type))

    def scale(
        self,
        buffer: Buffer,
        factor: Scalar,
        output: Buffer | None = None,
        **options: Unpack[Options],
    ) -> R:
        """Multiplies each element."""
        return self._step(
            "scale", options, buffer=buffer, factor=_scalar(factor, buffer.type), output=output
        )

    def axpy(self, a: Scalar, x: Buffer, y: Buffer, **options: Unpack[Options]) -> R:
        """Computes y = a * x + y."""
        return self._step("axpy", options, a=_scalar(a, y.type), x=x, y=y)

    def launch(
        self,
        kernel: Kernel,
        rank: int,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        arguments: Iterable[Argument] = (),
        shared_bytes: int = 0,
        cooperative: bool = False,
        variable_grid: Sequence[Size] = (),
        **options: Unpack[Options],
    ) -> R:
        """Launches a kernel, whose parameters the arguments must match in number and size."""
        return self._step(
            "launch",
            options,
            kernel=kernel,
            rank=rank,
            grid=grid,
            block=block,
            arguments=list(map(encode_argument, arguments)),
            shared_bytes=shared_bytes,
            cooperative=cooperative,
            variable_grid=variable_grid,
        )

    def task(
        self,
        function: Task,
        rank: int,
        arguments: Iterable[Argument] = (),
        **options: Unpack[Options],
    ) -> R:
        """Calls a function of a task library."""
        return self._step(
            "task",
            options,
            function=function,
            rank=rank,
            arguments=list(map(encode_argument, arguments)),
        )


class _StepMaker(Steps[Step]):
    def _step(self, name: str, options: Options, /, **fields: object) -> Step:
        return name, fields | {"options": options}

    def into_reply(self, from_: Buffer) -> Step:
        """Adds a buffer's bytes to what its rank returns."""
        return self.copy(from_, reply_target(from_))


steps = _StepMaker()
"""Makes steps for `Sequence`, `World.group` and `World.join`, as in `steps.all_reduce(buffers)`."""
