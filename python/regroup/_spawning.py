"""How an actor is made, or made again from a checkpoint."""

import inspect
import itertools
import os
import pickle
from typing import Any

from . import _environment
from ._actor import Actor, Spawn, public_methods
from ._calls import ActorHandle, Link
from ._pickling import dumps
from ._record import STATE_RECORD
from ._replies import Error, Fields
from ._requests import Requests


def spawn(
    world: Requests,
    limits: Fields,
    world_ranks: int,
    actor: type[Actor] | Spawn,
    args: tuple[Any, ...],
    kwargs: Fields,
) -> ActorHandle:
    how = actor if isinstance(actor, Spawn) else Spawn(actor)
    if not (isinstance(how.actor, type) and issubclass(how.actor, Actor)):
        raise TypeError(f"spawn takes a subclass of regroup.Actor, not {how.actor!r}")
    for name, method in inspect.getmembers(how.actor, inspect.iscoroutinefunction):
        if not name.startswith("_"):
            raise TypeError(
                f"{method.__qualname__} must not be async: await the future of its call"
            )
    ranks = list(range(world_ranks) if how.ranks is None else how.ranks)
    recipe = how.actor.__qualname__, dumps(how.actor), dumps((args, kwargs))
    head = _environment.import_path(), how.actor._instance_module, limits["fence_grace"]
    image = pickle.dumps((*head, recipe))
    timeout = limits["run_limit"] + limits["start_limit"] if how.timeout is None else how.timeout
    restored = []
    if how.restore is not None:
        fields = {"path": os.fspath(how.restore), "ranks": ranks, "timeout": timeout}
        restored = world._ask("load", unnamed=True, **fields).result()
    for number in itertools.count(1):
        name = how.name or how.actor.__name__ + (f"-{number}" if number > 1 else "")
        try:
            code = world._ask(
                "load_actor",
                name=name,
                ranks=ranks,
                image=image,
                together=how.actor._together,
                lasts=bool(how.name),
                restored=[{"name": each.name, "buffer": each.buffer} for each in restored],
                record_prefix=STATE_RECORD,
                options={"timeout": timeout},
            ).result()
            break
        except Error as problem:
            if how.name or (problem.code, problem.effect) != ("already_exists", "not_started"):
                raise
    link = Link(world, limits, name, code, lasts=bool(how.name))
    try:
        link.learn_actor(False)
    except Error:
        link.close()
        raise
    return ActorHandle(link, public_methods(how.actor))
