import ctypes
import os
import random
import signal
import time

import numpy as np
import pytest
from support import descendants, die, error_of, first_time, wait_until, workers

import regroup


class Counter(regroup.Actor):
    def __init__(self):
        self.cells = np.asarray(self.buffer("cells", "i64", 512))
        self.state["calls"] = 0

    def add(self, then=None, pause=0):
        self.cells[:256] += 1
        self.state["calls"] += 1
        if then and self.rank == self.ranks - 1:
            then()
        time.sleep(pause)
        self.cells[256:] += 1
        return self.state["calls"], np.unique(self.cells).tolist()


def segfault():
    ctypes.string_at(0)


def loop():
    while True:
        pass


def exhaust():
    np.empty(1 << 60, np.uint8)


@pytest.fixture(scope="module")
def world(new_world):
    with new_world(2, backend="host", run_limit=2, max_replays=2) as made:
        yield made


@pytest.mark.parametrize(
    ("then", "code", "cause", "workers_lost"),
    [
        (segfault, "faulted", "SIGSEGV", 1),
        (loop, "faulted", "run_limit", 1),
        (lambda: os._exit(3), "faulted", "status 3", 1),
        (exhaust, "out_of_memory", "MemoryError", 0),
        (exit, "task_failed", "SystemExit", 0),
        (die, "poisoned", "max_replays", 3),
    ],
)
def test_a_bad_call_fails_alone(world, then, code, cause, workers_lost):
    counter = world.spawn(Counter)
    before = world.status().result().devices[1].generation
    calls = [counter.add(), counter.add(then), counter.add()]
    error = error_of(calls[1], code)
    assert cause in error.cause and (error.rank, error.effect) == (1, "rolled_back")
    assert calls[2].results() == [(2, [2])] * 2
    assert world.status().result().devices[1].generation == before + workers_lost


def test_a_call_that_is_killed_takes_effect_once(world, tmp_path):
    counter = world.spawn(Counter)
    call = counter.add(lambda: first_time(tmp_path / "died") and die())
    assert call.results() == [(1, [1])] * 2 and call.attempts == 2


def test_a_call_past_its_deadline_is_rolled_back(world, tmp_path):
    counter, gate = world.spawn(Counter), tmp_path / "gate"
    late = counter.add.options(timeout=0.2)(lambda: wait_until(gate.exists))
    error_of(late, "deadline_exceeded")
    gate.touch()
    assert counter.add().results() == [(1, [1])] * 2


def test_a_creation_that_is_killed_begins_again(world, tmp_path):
    class Fragile(Counter):
        def __init__(self):
            super().__init__()
            self.cells += 1
            if first_time(tmp_path / "died"):
                die()

    assert world.spawn(Fragile).add().results() == [(1, [2])] * 2


def test_a_crash_in_init_is_reported_once(world):
    class Crashing(regroup.Actor):
        def __init__(self):
            segfault()

    before = world.status().result().devices[0].generation
    with pytest.raises(regroup.Error, match="faulted"):
        world.spawn(Crashing.options(ranks=[0]))
    world.await_ready(spares=True).result()
    assert world.status().result().devices[0].generation == before + 1


def test_the_harness_strikes_a_call_and_its_restore(new_world, faults):
    with new_world(backend="host", faults=faults) as world:
        counter = world.spawn(Counter)
        faults.inject("kill", at="before_commit", tag=1)
        faults.inject("kill", at="restore", tag=1)
        assert counter.add.options(tag=1)().result() == (1, [1])


def test_the_world_outlives_its_template(new_world):
    others = set(descendants(os.getpid()))
    with new_world(backend="host") as world:
        counter = world.spawn(Counter)
        counter.add().result()
        template = next(pid for pid in descendants(os.getpid()) if pid not in others)
        worker = workers(world)
        os.kill(template, signal.SIGKILL)
        wait_until(lambda: workers(world) != worker)
        assert counter.add().result() == (2, [2])


def test_500_kills_lose_and_double_no_call(new_world):
    with new_world(2, backend="host", max_replays=1000) as world:
        counter = world.spawn(Counter)
        calls, killed = [], set()
        while len(killed) < 500:
            calls += [counter.add(pause=random.uniform(0, 0.001)) for _ in range(3)]
            time.sleep(random.uniform(0, 0.003))
            if (victim := random.choice(workers(world))) and victim not in killed:
                os.kill(victim, signal.SIGKILL)
                killed.add(victim)
            calls[-1].exception()
        assert [each.results() for each in calls] == [
            [(i + 1, [i + 1])] * 2 for i in range(len(calls))
        ]
        assert sum(each.attempts > 1 for each in calls) > 100
