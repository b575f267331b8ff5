"""The parts of a snapshot that calls leave as they are."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch

from ._anchors import Part
from ._kept_pickles import KeptPickles, Known
from ._watch import Unwatchable, Watch

# The parts in the pickle that have changed since, and the scalars of the rest.
Saved = tuple[list[int], list[Any]]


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
        self.pickled = b""
        self.changed: list[int] = []
        self._keep({})

    @property
    def can_grow(self) -> bool:
        """Whether `settle` is likely to find more."""
        return bool(self.changed) or not self.pickled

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
        self.pickled, self.changed = self._pickles.dumps(steady, known), []
        self._keep(watches)

    def check(self) -> None:
        """Drops the parts that have changed, and copies the gradients of the rest to buffers."""
        # The device makes those copies while the CPU looks at all else.
        self._drop_unless(self._with_gradients.holds())
        if pairs := self._with_gradients.gradients:
            with torch.no_grad():
                torch._foreach_copy_([to for to, _ in pairs], [each.grad for _, each in pairs])
        self._drop_unless(self._without_gradients.holds())

    def save(self) -> Saved:
        return self.changed, list(map(torch.Tensor.item, self._scalars))

    def load(self, pickled: bytes, saved: Saved) -> tuple[dict[int, Any], list[Any]]:
        """Returns the states of the steady parts, and what was `known` to the others' pickle."""
        changed, numbers = saved
        steady = self._pickles.loads(pickled, self._anchors)
        for number in changed:
            del steady[number]
        scalars = [each for _, _, own in steady.values() for each in own]
        for scalar, value in zip(scalars, numbers, strict=True):
            scalar.fill_(value)
        shared = {id(each): each for _, own, _ in steady.values() for each in own}
        return {n: own[0] for n, own in steady.items()}, [*self._anchors, *shared.values()]

    def _drop_unless(self, all_hold: bool) -> None:
        if not all_hold:
            kept = {number: watch for number, watch in self._watches.items() if watch.holds()}
            self.changed += self._watches.keys() - kept.keys()
            self._keep(kept)

    def _keep(self, watches: dict[int, Watch]) -> None:
        self._watches = watches
        self._with_gradients = self._joined(each for each in watches.values() if each.gradients)
        self._without_gradients = self._joined(w for w in watches.values() if not w.gradients)
        self._scalars = [each for watch in watches.values() for each in watch.scalars]
        shared = {key: each for watch in watches.values() for key, each in watch.shared.items()}
        self.known = Known([*self._anchors, *shared.values()])
        self.others = [number for number in range(len(self._parts)) if number not in watches]

    def _joined(self, watches: Iterable[Watch]) -> Watch:
        joined = Watch(self._ids, self._pickles)
        for watch in watches:
            joined.include(watch)
        joined.begin()
        return joined
