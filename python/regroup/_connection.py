"""What lies between a world's futures and its C++ side."""

import itertools
import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from . import _core
from ._future import Future
from ._replies import Error, Event, Fields, LogRecord

F = TypeVar("F", bound=Future[Any])
Convert = Callable[[Any], Any]

_log = logging.getLogger("regroup")
_log.addHandler(logging.NullHandler())


class Connection:
    """Owns a world, its open futures, and the thread that takes its news."""

    def __init__(self, world: _core.World) -> None:
        self._world = world
        self._process = os.getpid()
        self._closed = False
        self._numbers = itertools.count()
        self._open: dict[int, tuple[Future[Any], _core.Reply, Convert | None]] = {}
        # The thread takes a reply only once its future has been listed.
        self._listing = threading.RLock()
        self._listeners: list[Callable[[Event], object]] = []
        self._thread = threading.Thread(target=self._serve, name="regroup", daemon=True)
        self._thread.start()

    def send(self, name: str, fields: Fields, future: F, convert: Convert | None = None) -> F:
        """Sends a request. `convert` makes the future's result of the reply."""
        return self._start(partial(self._world.submit, (name, fields)), future, convert)

    def ask_device(self, rank: int, revives: bool, timeout: float, future: F) -> F:
        return self._start(partial(self._world.ask_device, rank, revives, timeout), future, None)

    def subscribe(self, listener: Callable[[Event], object]) -> None:
        self._listeners.append(listener)
        self._world.listen()

    def unsubscribe(self, listener: Callable[[Event], object]) -> None:
        self._listeners.remove(listener)

    def await_open(self, seconds: float) -> None:
        """Waits for the requests that are open, for at most so long."""
        end = time.monotonic() + seconds
        while (
            self._open and time.monotonic() < end and threading.current_thread() is not self._thread
        ):
            time.sleep(0.002)

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._listing:
            self._closed = True
        self._world.close()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _start(self, submit: Callable[[int], _core.Reply], future: F, convert: Convert | None) -> F:
        with self._listing:
            if not self._closed:
                number = next(self._numbers)
                reply = submit(number)
                future._fetch = partial(self._fetch, number, reply)
                self._open[number] = future, reply, convert
                return future
        future.set_exception(Error("world_stopped", -1, "the world has been closed"))
        return future

    def _fetch(self, number: int, reply: _core.Reply, seconds: float) -> bool:
        try:
            return reply.wait(seconds)
        finally:
            # Even after Ctrl-C, since the thread is not told of a reply that came during the wait.
            if reply.ready():
                self._complete(number)

    def _complete(self, number: int) -> None:
        if (known := self._open.pop(number, None)) is None:
            return
        future, reply, convert = known
        future._fetch = None
        try:
            value = reply.take()
            if not isinstance(value, Error) and convert is not None:
                value = convert(value)
        except BaseException as problem:
            future.set_exception(problem)
            return
        if isinstance(value, Error):
            future.set_exception(value)
        else:
            future.set_result(value)

    def _serve(self) -> None:
        while news := self._world.news():
            with self._listing:
                pass
            for item in news:
                self._take(item)
        for number in list(self._open):
            self._complete(number)

    def _take(self, item: int | Event | LogRecord) -> None:
        if isinstance(item, int):
            self._complete(item)
        elif isinstance(item, LogRecord):
            level = logging.getLevelNamesMapping()[item.level.upper()]
            source = f"rank {item.rank}: " if item.from_worker else ""
            _log.log(
                level, "%s%s", source, item.text, extra={"world": item.world, "rank": item.rank}
            )
        else:
            for listener in list(self._listeners):
                try:
                    listener(item)
                except Exception:
                    _log.exception("a listener for events has raised")
