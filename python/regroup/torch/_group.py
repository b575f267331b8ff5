"""The worker's process group, and how its members learn whether an exception has spoilt it."""

import contextlib
import functools
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from .._core import Place


def _collectives() -> dict[str, int]:
    """Returns how many collectives this process has begun in each of its groups."""
    groups = list(dist.distributed_c10d._world.pg_map)
    return {group.group_name: group._get_sequence_number_for_group() for group in groups}


def _note_use(method: Callable[..., Any]) -> Callable[..., Any]:
    def noting(*args: Any, **kwargs: Any) -> Any:
        ProcessGroup.has_messages = True
        return method(*args, **kwargs)

    return noting


@functools.cache
def _watch_messages() -> None:
    for name in ("send", "recv", "recv_anysource"):
        setattr(dist.ProcessGroup, name, _note_use(getattr(dist.ProcessGroup, name)))


class ProcessGroup:
    """Owns PyTorch's default group, and a thread that answers the members whose call has failed.

    All members get the same calls in the same order, so a call is known by its number.
    """

    # A process has one default group, whichever actors use it.
    _current: ClassVar["ProcessGroup | None"] = None
    # The call has sent or received. PyTorch does not count that, so a message may be left over.
    has_messages: ClassVar[bool] = False

    @classmethod
    def join(cls, place: Place, device: torch.device) -> "ProcessGroup":
        if cls._current is None or cls._current._id != place.group:
            if cls._current is not None:
                cls._current._leave()
                cls._current = None
            cls._current = cls(place, device)
        return cls._current

    def __init__(self, place: Place, device: torch.device) -> None:
        if place.group_file < 0:
            raise MemoryError("there was no descriptor for the process group: raise ulimit -n")
        self._id = place.group
        self._begun = self._over = 0
        self._file = os.dup(place.group_file)
        on_gpu = device.type == "cuda"
        os.environ.update(RANK=str(place.member), WORLD_SIZE=str(place.members))
        os.environ["LOCAL_RANK"] = str(device.index if on_gpu else place.member)
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        # The world ends a broken group. PyTorch would abort, and that looks like a call's fault.
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0")
        # Peers would go on using the throwaway pages that a spare's graph had registered.
        os.environ["NCCL_GRAPH_REGISTER"] = "0"
        _watch_messages()
        if on_gpu:
            torch.cuda.set_device(device)
        store = dist.FileStore(f"/proc/self/fd/{self._file}", place.members)
        dist.init_process_group(
            "nccl" if on_gpu else "gloo", store=store, rank=place.member, world_size=place.members
        )
        self._others: list[bytes] = []
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind("")  # This picks a free name that is no file.
        if place.members > 1:
            self._listener.listen(place.members)
            threading.Thread(target=self._answer, name="regroup-group", daemon=True).start()
            store.set(f"regroup/{place.member}", self._listener.getsockname())
            self._others = [
                store.get(f"regroup/{i}") for i in range(place.members) if i != place.member
            ]
            dist.all_reduce(torch.zeros(1, device=device))  # NCCL connects only now.

    def begin(self) -> None:
        self._begun += 1
        ProcessGroup.has_messages = False

    def finish(self) -> None:
        self._over = self._begun

    def fail(self, grace: float) -> bool:
        """Returns whether all members leave this call within `grace`, after the same collectives.

        A member that has died may be the cause of the exception. The world then ends this worker
        too, and replays the call, before this returns.
        """
        self.finish()
        end = time.monotonic() + grace
        question = json.dumps([self._begun, _collectives()]).encode()
        for address in self._others:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as other:
                answer = b""
                with contextlib.suppress(OSError):
                    other.settimeout(max(end - time.monotonic(), 0.001))
                    other.connect(address)
                    other.send(question)
                    answer = other.recv(1)
            if answer != b"y":
                time.sleep(0 if answer else max(end - time.monotonic(), 0))
                return False
        return not self.has_messages

    def _answer(self) -> None:
        while True:
            try:
                asker, _ = self._listener.accept()
            except OSError:
                return
            threading.Thread(target=self._compare, args=[asker], daemon=True).start()

    def _compare(self, asker: socket.socket) -> None:
        with asker, contextlib.suppress(OSError, ValueError):
            call, theirs = json.loads(asker.recv(1 << 16))
            while (
                self._over < call
                and not self._has_messages_in(call)
                and all(n <= theirs.get(group, n) for group, n in _collectives().items())
            ):
                time.sleep(0.001)
            own = _collectives()
            alike = len(own) == len(theirs) and all(
                theirs.get(group, n) == n for group, n in own.items()
            )
            asker.send(b"y" if alike and not self._has_messages_in(call) else b"n")

    def _has_messages_in(self, call: int) -> bool:
        return self._begun == call and self.has_messages

    def _leave(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        if dist.is_initialized():
            dist.destroy_process_group()
        os.close(self._file)
