"""The hooks of kept modules, optimizers and tensors."""

import copy
import itertools
from collections import OrderedDict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import torch

from ._anchors import Copies
from ._watch import Watch

_OF_MODULES = tuple(
    name for name, each in vars(torch.nn.Module()).items() if "hook" in name and each == {}
)
_OF_OPTIMIZERS = tuple(
    f"_optimizer_{what}_{when}_hooks"
    for what in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
)
_OF_TENSORS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_tables_of_tensor = attrgetter(*_OF_TENSORS)
_NONE: dict[int, Any] = {}

# For each table that differs, this has its number and its items. None is the hook of `__init__`.
Changes = dict[int, list[tuple[int, Any]]]


def table_names(owner: object) -> tuple[str, ...]:
    """Returns the attributes in which the owner maps ids to hooks."""
    if isinstance(owner, torch.Tensor):
        return _OF_TENSORS
    if isinstance(owner, torch.nn.Module):
        return _OF_MODULES
    return _OF_OPTIMIZERS if isinstance(owner, torch.optim.Optimizer) else ()


def set_table(owner: object, name: str, items: Iterable[tuple[int, Any]]) -> None:
    if getattr(owner, name, None) is None:
        setattr(owner, name, OrderedDict())
    table = getattr(owner, name)
    table.clear()
    table.update(items)


def _is_late(key: int, hook: object, first: dict[int, Any]) -> bool:
    """Whether it is one that FSDP2 adds in each worker's first pass."""
    return key not in first and str(getattr(hook, "__module__", "")).startswith(
        "torch.distributed."
    )


class Hooks:
    """Owns the hooks that `__init__` has left, which each worker has for itself.

    Only what calls change of them is pickled. A hook has the same id in every worker, since an
    actor has a counter of its own.
    """

    def __init__(self, owners: Iterable[object]) -> None:
        self._tables = [
            (owner, name, dict(getattr(owner, name, None) or {}))
            for owner in owners
            for name in table_names(owner)
        ]
        self._owners = [owner for owner, _, _ in self._tables]
        self._names = [name for _, name, _ in self._tables]
        self._first = [copy.copy(table) for table in self.tables()]

    def tables(self) -> list[object]:
        """Returns the tables, to which a hook's handle refers. A tensor may have None instead."""
        return list(map(getattr, self._owners, self._names, itertools.repeat(None)))

    def changes(self) -> Changes:
        found: Changes = {}
        if self.tables() == self._first:  # A model has thousands, so this is kept out of Python.
            return found
        for i, (owner, name, first) in enumerate(self._tables):
            if (now := getattr(owner, name, None) or _NONE) != first:
                items = [(key, hook) for key, hook in now.items() if not _is_late(key, hook, first)]
                found[i] = [(key, None if first.get(key) is hook else hook) for key, hook in items]
        return found

    def save(self, copies: Copies) -> Changes:
        return self.changes()

    def watch(self, watch: Watch, changes: Changes) -> None:
        for owner in {id(each): each for each in self._owners}.values():
            if isinstance(owner, torch.Tensor):
                watch.probe(_tables_of_tensor, owner)
            else:
                watch.attributes(owner)
        for table in self.tables():
            if table is not None:
                watch.items(table)
        watch.values(item for items in changes.values() for item in items)

    def restore(self, changes: Changes) -> None:
        for i in self.changes().keys() | changes.keys():
            owner, name, first = self._tables[i]
            now = getattr(owner, name, None) or _NONE
            saved = changes.get(i, first.items())
            items = [(key, first[key] if hook is None else hook) for key, hook in saved]
            items += [(key, hook) for key, hook in now.items() if _is_late(key, hook, first)]
            set_table(owner, name, items)
