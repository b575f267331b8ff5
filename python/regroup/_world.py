"""The world."""

import os
import weakref
from collections.abc import Callable
from typing import Any, Self

from . import _core, _environment
from ._actor import Actor, Spawn
from ._calls import ActorHandle, spawn
from ._connection import Connection
from ._replies import Event, Fields
from ._requests import Requests
from .testing import Harness


def _for_workers(settings: Fields) -> Fields:
    """Adds what makes workers Python processes, where they are this machine's processes."""
    given = settings.get("worker_environment") or []
    entries = [f"{k}={v}" for k, v in given.items()] if isinstance(given, dict) else given
    if settings.get("nodes") or settings.get("isolation") == "thread":
        return settings | {"worker_environment": entries}
    libraries = [f"{k}={v}" for k, v in _environment.library_path().items()]
    template = [] if settings.get("worker_path") else _environment.template_command()
    return settings | {"worker_environment": libraries + entries, "worker_template": template}


class World(Requests):
    """Owns workers, their spares and their memory, and answers requests through faults.

    The keywords are the fields of C++'s `regroup::config`, with times in seconds, and `faults` is
    a `regroup.testing.Harness`. Making a world waits until its workers are up. It ends with
    `close`, with its `with` block, or with the interpreter. It logs to the logger "regroup". Any
    thread may use it.
    """

    def __init__(self, ranks: int = 1, *, faults: Harness | None = None, **settings: Any) -> None:
        given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in settings.items()}
        super().__init__(
            Connection(_for_workers(given | {"ranks": ranks}), faults._own if faults else None)
        )
        self.ranks = ranks
        self._limits = _core.default_limits | {k: v for k, v in given.items() if v is not None}
        self._finalize = weakref.finalize(self, self._connection.close)
        try:
            self.await_ready(timeout=2 * self._limits["start_limit"]).result()
        except BaseException:
            self._finalize()
            raise

    def spawn(self, actor: type[Actor] | Spawn, /, *args: Any, **kwargs: Any) -> ActorHandle:
        """Makes `actor(*args, **kwargs)` on every rank, or where `Actor.options` says.

        It waits until `__init__` has returned there, and raises `Error` if that has failed.
        """
        return spawn(self, self._limits, self.ranks, actor, args, kwargs)

    def dismiss(self, actor: ActorHandle) -> None:
        """Ends an actor once its open calls are over, as dropping its handle does."""
        actor._link.close()

    def subscribe(self, listener: Callable[[Event], object]) -> None:
        """Calls `listener` on the world's thread with each event from now on."""
        self._connection.subscribe(listener)

    def unsubscribe(self, listener: Callable[[Event], object]) -> None:
        """Stops calling `listener`."""
        self._connection.unsubscribe(listener)

    def close(self, grace: float = 5) -> None:
        """Gives open requests `grace` seconds, and waits until no worker is left."""
        try:
            self.shutdown(grace).exception()
        finally:
            self._finalize()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close() if kind is None else self.close(0)
