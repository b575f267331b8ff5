"""The parts of a snapshot that calls leave as they are."""

import contextlib
from typing import Any

import torch

from ._anchors import Part
from ._kept_pickles import KeptPickles, Known
from ._watch import Unwatchable, Watch

# The pickle, the parts in it that have changed since, and the scalars of the rest.
Saved = tuple[bytes, list[int], list[Any]]


class SteadyParts:
    """Owns one pickle of the parts that have not changed since it was made, and their watches.

    A part that changes is dropped, with all that its watch holds. It is then among the `others`,
    whose pickle names what they share with a steady part, so that this stays one object.
    """

    def __init__(self, parts: list[Part], anchors: list[Any], pickles: KeptPickles) -> None:
        self._parts = parts
        self._anchors = anchors
        self._ids = set(map(id, anchors))
        self._pickles = pickles
        self._pickled = b""
        self._changed: list[int] = []
        self._keep({})

    @property
    def can_grow(self) -> bool:
        """Whether `settle` is likely to find more."""
        return bool(self._changed) or not self._pickled

    def settle(self, states: dict[int, Any]) -> None:
        """Takes every part that can be watched as steady. It is given their present states."""
        known = Known(self._anchors)
        self._pickles.dumps(states, known)  # That moves their tensors into buffers.
        watches = {}
        for number, part in enumerate(self._parts):
            with contextlib.suppress(Unwatchable):
                part.watch(watch := Watch(self._ids, self._pickles), states[number])
                watch.begin()
                watches[number] = watch
        steady = {n: (states[n], [*w.shared.values()], w.scalars) for n, w in watches.items()}
        self._pickled, self._changed = self._pickles.dumps(steady, known), []
        self._keep(watches)

    def check(self) -> None:
        """Drops the parts that have changed, and copies the gradients of the rest to buffers."""
        if not self._all.holds():
            kept = {number: watch for number, watch in self._watches.items() if watch.holds()}
            self._changed += self._watches.keys() - kept.keys()
            self._keep(kept)
        if pairs := self._all.gradients:
            with torch.no_grad():
                torch._foreach_copy_([to for to, _ in pairs], [each.grad for _, each in pairs])

    def save(self) -> Saved:
        return self._pickled, self._changed, list(map(torch.Tensor.item, self._all.scalars))

    def load(self, saved: Saved) -> tuple[dict[int, Any], list[Any]]:
        """Returns the states of the steady parts, and what was `known` to the others' pickle."""
        pickled, changed, numbers = saved
        steady = self._pickles.loads(pickled, self._anchors) if pickled else {}
        for number in changed:
            del steady[number]
        scalars = [each for _, _, own in steady.values() for each in own]
        for scalar, value in zip(scalars, numbers, strict=True):
            scalar.fill_(value)
        shared = {id(each): each for _, own, _ in steady.values() for each in own}
        return {n: own[0] for n, own in steady.items()}, [*self._anchors, *shared.values()]

    def _keep(self, watches: dict[int, Watch]) -> None:
        self._watches = watches
        self._all = Watch(self._ids, self._pickles)
        for watch in watches.values():
            self._all.include(watch)
        self._all.begin()
        self.others = [number for number in range(len(self._parts)) if number not in watches]
        self.known = Known([*self._anchors, *self._all.shared.values()])
