"""Gathers the calls of a batched method."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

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

    data: bytes
    buffers: list[BufferArgument]
    options: Options
    call: "Call"


def _plain_options(request: Request) -> dict[str, object]:
    return {name: value for name, value in request.options.items() if name != "deadline"}


class Batcher:
    """Owns the calls that wait while an earlier batch runs. The caller holds `lock`."""

    def __init__(
        self,
        send: Callable[[list[Request], Future[Done]], None],
        lock: threading.RLock,
        size: int,
        most_waiting: int,
    ) -> None:
        self._send = send
        self._lock = lock
        self._size = size
        self._most_waiting = most_waiting
        self._waiting: deque[Request] = deque()
        # Each batch that the world has is here with its deadline.
        self._open: dict[Future[Done], float] = {}

    def add(self, request: Request) -> None:
        if len(self._waiting) >= self._most_waiting:
            cause = f"{len(self._waiting)} calls wait for a batch, which is max_open_requests"
            request.call.set_exception(Error("overloaded", -1, cause))
            return
        ahead = [
            *self._open.values(),
            *(each.options["deadline"] for each in islice(reversed(self._waiting), 1)),
        ]
        self._waiting.append(request)
        # Only the world keeps time and knows tags and chains, so it gets at once what needs that.
        if not ahead or request.options["deadline"] < max(ahead) or _plain_options(request):
            self.flush()

    def flush(self) -> None:
        while self._waiting:
            self._start(self._next_batch())

    def _next_batch(self) -> list[Request]:
        batch = [self._waiting.popleft()]
        size, buffers = len(batch[0].data), len(batch[0].buffers)
        while self._waiting and len(batch) < self._size:
            size += len(self._waiting[0].data)
            buffers += len(self._waiting[0].buffers)
            alike = not _plain_options(batch[0]) and not _plain_options(self._waiting[0])
            if size > _MOST_BYTES or buffers > _MOST_BUFFERS or not alike:
                break
            batch.append(self._waiting.popleft())
        return batch

    def _start(self, batch: list[Request]) -> None:
        future: Future[Done] = Future()
        self._send(batch, future)
        self._open[future] = min(each.options["deadline"] for each in batch)
        future.add_done_callback(partial(self._finish, batch))

    def _finish(self, batch: list[Request], future: "Future[Done]") -> None:
        problem = future.exception()
        with self._lock:
            del self._open[future]
            if problem and len(batch) > 1:
                for request in batch:
                    self._start([request])
                return
            if self._waiting and not self._open:
                self._start(self._next_batch())
        for item, request in enumerate(batch):
            try:
                result = request.call._take(future.result(), item)
            except BaseException as error:
                request.call.set_exception(error)
            else:
                request.call.set_result(result)
