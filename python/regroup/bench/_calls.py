"""An empty call, beside a round trip over a pipe."""

import multiprocessing
from multiprocessing.connection import Connection

import regroup

from ._timing import in_turns


class Idle(regroup.Actor):
    @regroup.read_only
    def look(self) -> None:
        pass

    def transact(self) -> None:
        pass


def _echo(pipe: Connection) -> None:
    while (message := pipe.recv()) is not None:
        pipe.send(message)


def measure(backend: str) -> dict[str, float]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    echo = context.Process(target=_echo, args=[theirs], daemon=True)
    echo.start()

    def round_trip() -> None:
        ours.send(())
        ours.recv()

    with regroup.World(backend=backend) as world:
        idle = world.spawn(Idle)
        world.await_ready(spares=True).result()
        sides = [round_trip, lambda: idle.look().result(), lambda: idle.transact().result()]
        pipe, look, transact = in_turns(sides, 10, 500)
    ours.send(None)
    echo.join()
    return {"pipe": pipe, "empty_call": look, "empty_transaction": transact}
