"""A PyTorch actor in one worker."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .. import _instance
from .._core import Site
from .._record import Record, Role
from . import _parallel
from ._blueprints import Blueprints
from ._graph import Graph
from ._group import ProcessGroup
from ._pickling import Pickler
from ._process import ProcessState
from ._snapshots import Snapshots
from ._storage import Storage


def _on_own_gpu(elements: Any, requires_grad: bool) -> Any:
    return elements.cuda().requires_grad_(requires_grad)


class _StatePickler(Pickler):
    """Keeps a tensor on the CPU or on the actor's GPU, whichever that is when it is read.

    It leaves out the rest of a storage that the tensor only views.
    """

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            requires_grad = value.requires_grad and value.is_leaf
            if value.is_cuda:
                return _on_own_gpu, (value.detach().cpu(), requires_grad)
            return value.detach().clone().requires_grad_(requires_grad).__reduce_ex__(5)
        return super().reducer_override(value)


class Instance(_instance.Instance):
    """Adds kept objects, PyTorch's generators and the process group to an actor's instance."""

    def __init__(self, site: Site, grace: float) -> None:
        super().__init__(site, grace)
        self._device = torch.device(super().device())
        self.process = process = ProcessState(self._device)
        self._storage = Storage(site, self._device)
        self._graph = Graph()
        self._blueprints = Blueprints(site, self._storage, self._graph, process)
        self._snapshots = Snapshots(self._storage)
        self._objects_stamp = b""
        self._group: ProcessGroup | None = None

    @contextmanager
    def entered(self) -> Iterator[None]:
        # A load that fails elsewhere than in the first workers would be tried again on one alone.
        alone_next_time = self.loading and not self.place.first and self.place.members > 1
        try:
            if self._group is None:
                self._group = ProcessGroup.join(self.place, self._device)
            self._group.begin()
            yield
            if self.place.members > 1:
                self.site.synchronize()  # A kernel may still wait for a member that has failed.
        except BaseException as problem:
            if self._group is None or alone_next_time or not self._group.fail(self.grace):
                raise _instance.Stuck from problem
            if hasattr(self, "actor"):
                _parallel.recover(vars(self.actor).values())
            raise
        self._group.finish()

    def device(self) -> torch.device:
        return self._device

    def keep(self, name: str, source: Any, sealed: bool) -> Any:
        self.check_name(name)
        if not self.loading:
            raise RuntimeError(f"{name!r} must be kept by __init__, so that each spare has it")
        self._graph.actor = self.actor
        kept = self._blueprints.keep(name, source, sealed)
        if not sealed and (layout := self._storage.layout_of(name, kept)):
            self.layouts[name] = layout
        return kept

    def finish_loading(self) -> None:
        self._graph.actor = self.actor
        roots = {id(each) for each in (self._graph.weights | self._graph.kept).values()}
        self._roots = {name: each for name, each in vars(self.actor).items() if id(each) in roots}
        self._wrappers = _parallel.wrappers_in(vars(self.actor).values())
        paths = self._blueprints.finish(self._graph.anchors())
        self._snapshots.anchor(self._graph, paths, Record(self.site, ".steady", Role.STATE))
        self._objects = Record(self.site, ".objects", Role.STATE)
        self.site.synchronize()
        torch.cuda.empty_cache()

    def begin_changes(self, everything: bool) -> None:
        if everything:
            self._objects_stamp = b""

    def save_objects(self) -> bool:
        for name, kept in self._roots.items():
            if vars(self.actor).get(name) is not kept:
                raise RuntimeError(
                    f"self.{name} is kept, so change it in place and assign no other"
                )
        self.site.synchronize()  # The call may have used streams of its own.
        # DDP remembers whether its last pass was under `no_sync`.
        syncs = [each.require_forward_param_sync for each in self._wrappers]
        data, stamp = self._snapshots.take(syncs), os.urandom(16)
        self._objects.write(stamp, data)
        self._objects_stamp = stamp
        return True

    def restore_objects(self) -> None:
        if (stamp := self._objects.stamp()) != self._objects_stamp:
            vars(self.actor).update(self._roots)
            syncs = self._snapshots.restore(self._objects.read())
            for wrapper, sync in zip(self._wrappers, syncs, strict=True):
                wrapper.require_forward_param_sync = sync
            self._objects_stamp = stamp

    def pickle_state(self) -> bytes:
        file = io.BytesIO()
        _StatePickler(file).dump(self.actor.state)
        return file.getvalue()
