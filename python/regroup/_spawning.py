"""How an actor is made, or made again from a checkpoint."""

import inspect
import itertools
import pickle
from typing import Any

from . import _environment
from ._actor import Actor, Spawn, public_methods
from ._calls import ActorHandle, Link
from ._core import Library
from ._pickling import dumps
from ._record import STATE_RECORD
from ._replies import Error, Fields
from ._requests import Requests


def _load(
    world: Requests, how: Spawn, name: str, ranks: list[int], image: bytes, timeout: float
) -> Library:
    restored = []
    if how.restore is not None:
        restored = world.load(how.restore, prefix=f"{name}/", ranks=ranks, timeout=timeout).result()
    loading = world._ask(
        "load_actor",
        name=name,
        ranks=ranks,
        image=image,
        together=how.actor._together,
        lasts=bool(how.name),
        restores=how.restore is not None,
        record_prefix=STATE_RECORD,
        options={"timeout": timeout},
    )
    if loading.exception():
        for each in restored:
            world.drop(each.buffer.rank, each.name)
    return loading.result()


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
    recipe = dumps(how.actor), dumps((args, kwargs))
    head = _environment.import_path(), how.actor._instance_module, limits["fence_grace"]
    image = pickle.dumps((*head, recipe))
    timeout = limits["run_limit"] + limits["start_limit"] if how.timeout is None else how.timeout
    for number in itertools.count(1):
        name = how.name or how.actor.__name__ + (f"-{number}" if number > 1 else "")
        try:
            code = _load(world, how, name, ranks, image, timeout)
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
