"""The calls of an actor that wait in its caller, and the batches that they form."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ._actor import Declaration
from ._future import Future
from ._replies import Done, Error
from ._steps import BufferArgument, Options

if TYPE_CHECKING:
    from ._calls import Call

# A batch must fit one request, whose limits these are well below.
_MOST_BYTES = 64 << 20
_MOST_BUFFERS = 256


class Request(NamedTuple):
    """One call, with its arguments pickled."""

    method: str
    declared: Declaration
    data: bytes
    buffers: list[BufferArgument]
    options: Options
    call: "Call"
    # The world must have it at once, to order it among other requests or to find it by its tag.
    urgent: bool = False


Send = Callable[[list[Request], Future[Done] | None], None]


class Batcher:
    """Owns the calls that wait while a batch runs. The caller holds `lock`.

    A call that is not batched waits too, since a batch that fails is sent again call by call.
    """

    def __init__(self, lock: threading.RLock, most_waiting: int) -> None:
        # It is set only while there are calls, which keep their actor alive. A cycle would too.
        self._send: Send | None = None
        self._lock = lock
        self._most_waiting = most_waiting
        self._waiting: deque[Request] = deque()
        # Each batch that the world has is here with its deadline.
        self._open: dict[Future[Done], float] = {}

    def is_idle(self) -> bool:
        return not self._open and not self._waiting

    def add(self, request: Request, send: Send) -> None:
        """Takes a request whose options have a deadline."""
        if len(self._waiting) >= self._most_waiting:
            cause = f"{len(self._waiting)} calls wait for a batch, which is max_open_requests"
            request.call.set_exception(Error("overloaded", -1, cause))
            return
        self._send = send
        ahead = [*self._open.values()]
        ahead += [self._waiting[-1].options["deadline"]] if self._waiting else []
        self._waiting.append(request)
        # Only the world keeps time, so it gets at once what is due before those ahead.
        if not ahead or request.options["deadline"] < max(ahead) or request.urgent:
            self.flush()

    def flush(self) -> None:
        while self._waiting:
            self._start(self._next_batch())

    def _next_batch(self) -> list[Request]:
        batch = [first := self._waiting.popleft()]
        size, buffers = len(first.data), len(first.buffers)
        while self._waiting and len(batch) < first.declared.batch_size:
            other = self._waiting[0]
            size, buffers = size + len(other.data), buffers + len(other.buffers)
            alike = other.method == first.method and not first.urgent and not other.urgent
            if size > _MOST_BYTES or buffers > _MOST_BUFFERS or not alike:
                break
            batch.append(self._waiting.popleft())
        return batch

    def _start(self, batch: list[Request]) -> None:
        assert self._send is not None
        if not batch[0].declared.batch_size:
            self._send(batch, None)
            return
        future: Future[Done] = Future()
        self._send(batch, future)
        if len(batch) == 1:  # Its caller can then take the reply itself.
            batch[0].call._fetch = future._fetch
        self._open[future] = min(each.options["deadline"] for each in batch)
        future.add_done_callback(partial(self._finish, batch))

    def _finish(self, batch: list[Request], future: "Future[Done]") -> None:
        again = future.exception() is not None and len(batch) > 1
        with self._lock:
            for request in batch if again else ():
                self._start([request])
            del self._open[future]
            while self._waiting and not self._open:
                self._start(self._next_batch())
            if self.is_idle():
                self._send = None
        for item, request in enumerate(() if again else batch):
            request.call._fetch = None
            try:
                result = request.call._take(future.result(), item)
            except BaseException as error:
                request.call.set_exception(error)
            else:
                request.call.set_result(result)
