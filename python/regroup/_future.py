"""A reply that is on its way."""

import asyncio
import concurrent.futures
import math
import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

T = TypeVar("T")

# Python handles Ctrl-C only between two waits.
_LONGEST_WAIT = 0.05


class Future(concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can also be awaited. Its exception is a `regroup.Error`.

    The reply always comes, by the request's deadline. A request is cancelled by its tag, through
    `World.cancel`, and not through its future. Callbacks run on a thread of the world's, or on one
    that waits, and must not wait for other futures.
    """

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        # This waits up to so many seconds, and completes the future if the reply has come. That is
        # quicker than being woken by the world's thread.
        self._fetch: Callable[[float], bool] | None = None

    def result(self, timeout: float | None = None) -> T:
        return super().result(self._wait(timeout))

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self._wait(timeout))

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self).__await__()

    def _wait(self, timeout: float | None) -> float | None:
        """Returns what is left of the timeout."""
        end = math.inf if timeout is None else time.monotonic() + timeout
        while fetch := self._fetch:
            left = max(end - time.monotonic(), 0)
            if fetch(min(left, _LONGEST_WAIT)):
                return None
            if left == 0:
                break
        return None if timeout is None else max(end - time.monotonic(), 0)
