"""Real faults for your tests. `pytest` has a `Harness` as the fixture `faults`."""

import time
from collections.abc import Callable
from typing import Any, Self

from . import _core
from ._replies import Landing

__all__ = ["FaultMissed", "Harness", "Landing", "random_plan"]


class FaultMissed(AssertionError):
    """A fault has not landed, so the test has not shown what it was to show."""


def random_plan(seed: int, faults: int = 10, **recipe: Any) -> str:
    """Returns a plan as JSON. The keywords are the fields of C++'s `plan_recipe`."""
    return _core.random_plan({"seed": seed, "faults": faults, **recipe})


class Harness:
    """Injects faults into a `World(faults=harness)`. Its `with` block fails if one is missed."""

    def __init__(self) -> None:
        self._own = _core.Harness()

    def inject(
        self, what: str = "kill", rank: int | None = None, at: str | None = None, **fields: Any
    ) -> int:
        """Arms a fault, and returns its id. The keywords are the fields of C++'s `fault`."""
        return self._own.inject({"what": what, "rank": rank, "at": at, **fields})

    def hold(self, at: str, tag: int = 0, rank: int | None = None) -> int:
        """Keeps a request at a point until `release`. `wait` returns when it is there."""
        return self.inject("hold", rank, at, tag=tag)

    def follow(self, plan: str) -> None:
        """Arms the waves of a plan in turn. The plan is JSON."""
        self._own.follow(plan)

    def release(self, fault: int) -> None:
        """Lets a held request go on, or disarms a fault that has not landed."""
        self._own.release(fault)

    def landings(self) -> list[Landing]:
        """Returns the faults that have struck."""
        return self._own.landings()

    def wait(self, fault: int | None = None, timeout: float = 60) -> None:
        """Waits until the fault has landed, or all have. Raises `FaultMissed` after `timeout`."""
        if fault is None:
            self._wait_until(lambda: not self._own.waiting(), timeout)
        else:
            self._wait_until(lambda: any(each.id == fault for each in self.landings()), timeout)

    def _wait_until(self, holds: Callable[[], bool], timeout: float) -> None:
        end = time.monotonic() + timeout
        while not holds():
            if time.monotonic() >= end:
                raise FaultMissed("these have not landed: " + "; ".join(self._own.waiting()))
            time.sleep(0.001)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if kind is None:
                self.wait(timeout=0)
        finally:
            self._own.release_all()
