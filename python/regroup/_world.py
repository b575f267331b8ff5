"""The world."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from . import _core, _environment
from ._actor import Actor, Spawn
from ._calls import ActorHandle, Link
from ._connection import Connection
from ._future import Future
from ._replies import Done, Event, Fields
from ._requests import Requests
from ._spawning import spawn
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
        own = _core.World(_for_workers(given | {"ranks": ranks}), faults._own if faults else None)
        self.ranks = ranks
        self._limits = _core.default_limits | {k: v for k, v in given.items() if v is not None}
        with self._starting(own):
            self.await_ready(timeout=2 * self._limits["start_limit"]).result()

    @contextmanager
    def _starting(self, own: _core.World) -> Iterator[None]:
        super().__init__(Connection(own))
        self._finalize = weakref.finalize(self, self._connection.close)
        try:
            yield
        except BaseException:
            self._finalize()
            raise

    def spawn(self, actor: type[Actor] | Spawn, /, *args: Any, **kwargs: Any) -> ActorHandle:
        """Makes `actor(*args, **kwargs)` on every rank, or where `Actor.options` says.

        It waits until `__init__` has returned there, and raises `Error` if that has failed.
        """
        return spawn(self, self._limits, self.ranks, actor, args, kwargs)

    def find_actor(self, name: str) -> ActorHandle:
        """Gives the actor that any client has spawned under this name. It needs no class."""
        link = Link(self, self._limits, name, self.find_library(name).result(), lasts=True)
        return ActorHandle(link, link.learn_actor(True))

    def save_actor(
        self,
        actor: ActorHandle,
        path: str | os.PathLike[str],
        *,
        shard_bytes: int = 0,
        timeout: float | None = None,
    ) -> Future[Done]:
        """Waits for the actor's open calls, and then begins to save all that it keeps.

        Later calls can be made at once. `Actor.options(restore=path)` brings it back.
        """
        instances = actor._link.describe(False, {} if timeout is None else {"timeout": timeout})
        ranks = [rank for rank, *_ in instances.results()]
        return self.save(
            path, prefix=f"{actor}/", ranks=ranks, shard_bytes=shard_bytes, timeout=timeout
        )

    def dismiss(self, actor: ActorHandle) -> None:
        """Ends an actor once its open calls are over, and no other client has a handle to it."""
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


class ServedWorld(World):
    """A connection to a world that `regroup serve` holds, and that goes on when this is closed."""

    def __init__(self, own: _core.World) -> None:
        with self._starting(own):
            self._limits = vars(self.capabilities().result())
            self.ranks = len(self.status().result().devices)

    def close(self, grace: float = 5) -> None:
        """Gives this client's open requests `grace` seconds, and disconnects."""
        try:
            self._connection.await_open(grace)
        finally:
            self._finalize()


def connect(
    address: str | os.PathLike[str], *, certs: str | os.PathLike[str] = "", timeout: float = 10
) -> ServedWorld:
    """Gives the world that is served at a socket's path, or at "HOST:PORT" with `certs`.

    Raises `Error` unless the server answers within `timeout` seconds.
    """
    if not 0 < timeout <= 1e8:
        raise ValueError(f"timeout must be above 0 and at most 1e8 seconds, not {timeout}")
    return ServedWorld(_core.World(os.fspath(address), os.fspath(certs), timeout))
