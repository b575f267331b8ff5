"""What a call may have changed in kept objects, apart from the bytes in their buffers."""

import pickle
from collections.abc import Iterable
from typing import Any

import torch

from .._record import Record
from . import _parallel
from ._anchors import CONTAINERS, AnchoredTensor, Attributes, Contents, Copies, Part
from ._blueprints import find_unpicklable
from ._graph import Graph, code_attributes, has_contents, is_plain, walk
from ._hooks import Hooks
from ._kept_pickles import KeptPickles
from ._steady import SteadyParts
from ._storage import Storage, check_tensor

LARGEST_SNAPSHOT = 256 << 20

# A snapshot begins with this, since checkpoints hold snapshots.
_VERSION = b"1"
_LONGEST_PATIENCE = 1024


class Snapshots:
    """Pickles the state of kept objects, and gives it back to those same objects.

    What exists when `__init__` returns is an anchor, which a snapshot names by its number. The
    state of each is a part. Few parts change in a call, so the steady ones are pickled once.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._pickles = KeptPickles(storage)

    def anchor(self, graph: Graph, paths: list[str], record: Record) -> None:
        """The pickle of the steady parts goes to `record`, which is rolled back with a call."""
        self._record = record
        found = graph.parts()
        if missing := next((path for path in paths if path not in found), None):
            raise RuntimeError(f"__init__ has made {missing} in the actor's first worker only")
        self._graph = graph
        anchors = [found[path] for path in paths]
        fixed = set(map(id, graph.parts(with_kept=False).values()))
        changing = [each for each in anchors if id(each) not in fixed]
        objects = [
            each
            for each in changing
            if is_plain(each) or (isinstance(each, CONTAINERS) and hasattr(each, "__dict__"))
        ]
        tensors = [each for each in changing if isinstance(each, torch.Tensor)]
        self._fsdp = [each for each in changing if _parallel.is_fsdp(each)]
        self._hooks = Hooks(changing)
        self._parts: list[Part] = [
            *(Attributes(each, code_attributes(each)) for each in objects),
            *(AnchoredTensor(each, self._storage) for each in tensors),
            *(Contents(each) for each in changing if has_contents(each)),
            self._hooks,
        ]
        self._anchors = [*anchors, *self._hooks.tables(), *map(type, objects)]
        self._start_afresh()

    def take(self, extra: object) -> bytes:
        """Pickles `extra` too, which `restore` returns."""
        for module in self._fsdp:
            module.reshard()
        steady = self._steady
        steady.check()
        self._wait -= 1
        settles = self._wait < 0 and steady.can_grow
        try:
            if settles:
                self._find_steady_parts()
            moving = self._save(steady.others)
            pickled = self._pickles.dumps(moving, steady.known) if moving else b""
        except pickle.PicklingError as problem:
            raise self._refusal(problem) from problem.__cause__
        if (size := len(steady.pickled) + len(pickled)) > LARGEST_SNAPSHOT:
            if steady.changed:  # Those parts are in both pickles.
                self._start_afresh()
                return self.take(extra)
            raise ValueError(
                f"kept objects hold {size} bytes outside the device's tensors, "
                f"and the limit is {LARGEST_SNAPSHOT}"
            )
        if settles:
            self._record.write(b"", steady.pickled)
        return _VERSION + pickle.dumps((steady.save() if steady.pickled else None, pickled, extra))

    def restore(self, data: bytes) -> Any:
        if not data.startswith(_VERSION):
            raise RuntimeError("the actor was saved by a release with another format")
        self._start_afresh()
        for module in self._fsdp:
            module.reshard()
        steady, pickled, extra = pickle.loads(memoryview(data)[len(_VERSION) :])
        with self._pickles.loading():
            states, known = (
                self._steady.load(self._record.read(), steady) if steady else ({}, self._anchors)
            )
            states |= self._pickles.loads(pickled, known) if pickled else {}
        with torch.no_grad():
            for number, part in enumerate(self._parts):
                part.restore(states[number])
        return extra

    def _start_afresh(self) -> None:
        self._steady = SteadyParts(self._parts, self._anchors, self._pickles)
        # The first call after a fault is not made slower, and it may add state, as Adam's does.
        self._wait = self._patience = 1

    def _find_steady_parts(self) -> None:
        """That costs several whole snapshots, and some parts never settle, so it gets rarer."""
        self._wait = self._patience = min(2 * self._patience, _LONGEST_PATIENCE)
        self._steady.settle(self._save(range(len(self._parts))))

    def _save(self, numbers: Iterable[int]) -> dict[int, Any]:
        copies: Copies = []
        states = {number: self._parts[number].save(copies) for number in numbers}
        if copies:
            with torch.no_grad():
                torch._foreach_copy_(*zip(*copies, strict=True))
        return states

    def _refusal(self, problem: Exception) -> Exception:
        seen = {id(self._graph.actor)}
        parts = {
            path: each
            for name, root in self._graph.kept.items()
            for path, each in walk(repr(name), root, seen)
        }
        for path, each in parts.items():
            if isinstance(each, torch.Tensor):
                check_tensor(path, each)
                if each.is_leaf and each.grad is not None:
                    check_tensor(f"{path}.grad", each.grad)
        culprit = find_unpicklable(parts) or ("a hook" if self._hooks.changes() else "an object")
        return TypeError(f"{culprit} cannot be kept: {problem}")
