"""An actor in one worker, and the transaction round each of its calls."""

import os
import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _pickling
from ._actor import Actor, declaration_of, public_methods
from ._core import Site
from ._memory import HOST, ElementType, View, element_type
from ._pickling import Unpickler, dumps, loads
from ._process import ProcessState
from ._record import STATE_RECORD, Record, Role, make_buffer
from ._steps import BufferArgument

LARGEST_STATE = 64 << 20
_EMPTY_STATE = pickle.dumps({})

# The address, type and count of a buffer that a call is given.
Operand = tuple[int, str, int]


class Instance:
    """Owns one instance of a user's class, and keeps it in step with its buffers.

    The world backs the buffers up and restores them. All else that is kept is written to a record
    in one of them after each call, and read from there unless this worker has written it last.
    """

    def __init__(self, site: Site, grace: float) -> None:
        self.site = site
        self.place = site.place()
        self.grace = grace
        self.process = ProcessState()
        self.loading = True
        self.layouts: dict[str, tuple[tuple[int, ...], int]] = {}
        self._may_grow = True
        # The instance is as the record with this stamp says, which holds `_saved` if that is known.
        self._stamp = b""
        self._saved: object = None

    def load(self, name: str, actor_class: bytes, arguments: bytes) -> None:
        self.process.reset(zlib.crc32(name.encode()))
        met: _pickling.Classes = {}
        _pickling.stand_ins = {}
        kind: type[Actor] = Unpickler(actor_class, renews=True, met=met).load()
        args, kwargs = Unpickler(arguments, met=met).load()
        _pickling.stand_ins = self._stand_ins = met if self.place.restored else {}
        self._record = Record(self.site, STATE_RECORD, Role.RECORD)
        self.actor = actor = object.__new__(kind)
        actor._instance = self
        actor.rank, actor.ranks = self.place.member, self.place.members
        actor.device, actor.state = self.device(), {}
        kind.__init__(actor, *args, **kwargs)
        self.loading = False
        self.finish_loading()
        if self.place.creates:
            self._save(True, b"")

    def call(self, message: bytes, operands: list[Operand]) -> bytes:
        _pickling.stand_ins = self._stand_ins
        name, calls = pickle.loads(message)
        if not name:
            methods = public_methods(type(self.actor)) if loads(calls[0]) else {}
            return dumps((self.place.rank, self.layouts, methods))
        method = getattr(self.actor, name)
        declared = declaration_of(method)
        stamp = self._record.stamp()
        if stamp != self._stamp:
            self._restore()
            self._stamp, self._saved = stamp, None
        self._may_grow = not declared.read_only and not declared.writes
        if declared.read_only:
            with self._state_unchanged(name):
                return self._run(method, declared.batch_size, calls, operands)
        self._stamp = b""
        self.begin_changes(self._may_grow)
        result = self._run(method, declared.batch_size, calls, operands)
        self._save(self._may_grow, stamp)
        return result

    def buffer(self, name: str, kind: ElementType, shape: tuple[int, ...], count: int) -> View:
        self.check_name(name)
        if not self._may_grow and self.site.find(name) is None:
            raise RuntimeError(
                f"buffer {name!r} is new, so __init__ or an undeclared method must make it"
            )
        made = make_buffer(self.site, name, kind.name, count, Role.STATE)
        if self.loading:
            self.layouts[name] = shape, 1
        return View(made, made.address, kind, shape, self.place.device)

    def check_name(self, name: str) -> None:
        if not isinstance(name, str) or name[:1] in ("", "."):
            raise ValueError(f"a name is a str that begins with no dot, and this is {name!r}")

    def _run(
        self, method: Any, batch_size: int, calls: list[bytes], operands: list[Operand]
    ) -> bytes:
        given = [loads(each) for each in calls]
        args, kwargs = given[0]
        if not batch_size:
            if operands:
                left = iter(operands)
                args = [self._view_for(each, left) for each in args]
                kwargs = {name: self._view_for(each, left) for name, each in kwargs.items()}
            return dumps(method(*args, **kwargs))
        if any(len(a) != len(args) or k.keys() != kwargs.keys() for a, k in given):
            raise TypeError("the calls of a batch must have the same arguments")
        columns = [[each[0][i] for each in given] for i in range(len(args))]
        results = method(*columns, **{name: [each[1][name] for each in given] for name in kwargs})
        if len(results) != len(given):
            raise ValueError(f"it returned {len(results)} results for {len(given)} calls")
        return pickle.dumps([dumps(each) for each in results])

    def _view_for(self, argument: object, operands: Iterator[Operand]) -> object:
        if not isinstance(argument, BufferArgument):
            return argument
        address, kind, count = next(operands)
        return View(
            self, address, element_type(kind), (count,), self.place.device, argument.usage == 0
        )

    @contextmanager
    def _state_unchanged(self, method: str) -> Iterator[None]:
        """Shows only that keys or values were replaced, since looking deeper costs too much."""
        before = self.actor.state.copy()
        try:
            yield
        finally:
            now = self.actor.state
            changed = len(now) != len(before) or any(
                now.get(k, now) is not v for k, v in before.items()
            )
            self._stamp = b"" if changed else self._stamp
        if changed:
            raise RuntimeError(f"{method} is read_only, but has changed state")

    def _save(self, everything: bool, stamp: bytes) -> None:
        """The record has `stamp`, and keeps it if nothing has changed."""
        try:
            state = self.pickle_state() if self.actor.state else _EMPTY_STATE
        except Exception as problem:
            raise TypeError(
                f"state{self._unpicklable_key()} cannot be kept: {problem}"
            ) from problem
        if len(state) > LARGEST_STATE:
            raise ValueError(f"state has {len(state)} bytes, and the limit is {LARGEST_STATE}")
        has_objects = everything and self.save_objects()
        now = state, self.process.save()
        if has_objects or now != self._saved:
            stamp = os.urandom(16)
            self._record.write(stamp, pickle.dumps(now))
        self._stamp, self._saved = stamp, now

    def _unpicklable_key(self) -> str:
        for key, value in self.actor.state.items():
            try:
                dumps(value)
            except Exception:
                return f"[{key!r}]"
        return ""

    def _restore(self) -> None:
        state, process = pickle.loads(self._record.read())
        self.restore_objects()
        self.actor.state.clear()
        self.actor.state.update(loads(state))
        self.process.restore(process)

    # PyTorch's instance adds to these.

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Surrounds `load` and `call`. An exception becomes `Stuck` if the workers must end."""
        yield

    def device(self) -> Any:
        return "cpu" if self.place.device == HOST else f"cuda:{self.place.device}"

    def pickle_state(self) -> bytes:
        return dumps(self.actor.state)

    def finish_loading(self) -> None:
        pass

    def begin_changes(self, everything: bool) -> None:
        pass

    def save_objects(self) -> bool:
        """Returns whether there are any."""
        return False

    def restore_objects(self) -> None:
        pass


class Stuck(Exception):
    """Its cause has left other ranks waiting, or the process group unusable."""
