import os
import random
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import error_of, kill, wait_until, workers

import regroup


@pytest.fixture(scope="module")
def world(new_world):
    """These actors touch their buffers through NumPy."""
    with new_world(2, backend="host") as made:
        yield made


class Account(regroup.Actor):
    def __init__(self, start=0):
        self.state["total"] = start
        self.rows = np.asarray(self.buffer("rows", "i64", (4, 3)))
        self.rows[0] += 1  # A spare does this too, on throwaway memory.

    def add(self, amount, fail_on=None):
        self.state["total"] += amount
        self.rows[1] += amount
        drawn = random.random(), np.random.random()
        if self.rank == fail_on:
            raise ValueError(f"no {amount}")
        return self.state["total"], self.rank, drawn

    def seed(self):
        random.seed(1)
        np.random.seed(2)

    def count_in(self, name, fail=False):
        counter = np.asarray(self.buffer(name, np.int32, 1))
        counter += 1
        assert not fail
        return int(counter[0])

    def put(self, key, value):
        self.state[key] = eval(value)

    @regroup.read_only
    def look(self, cheat=False):
        if cheat:
            self.state["total"] = -1
        return self.state, self.rows.tolist()

    @regroup.read_only
    def echo(self, value):
        return value

    @regroup.writes_only(lambda index, fail=False: {"rows": [index]})
    def clear(self, index, fail=False):
        self.rows[index] = -1
        self.state["total"] += 1
        assert not fail

    def double(self, source, to):
        np.from_dlpack(to)[:] = 2 * np.from_dlpack(source)


class Scribe(regroup.Actor):
    @regroup.read_only
    def note(self, folder, word):
        with (folder / str(self.rank)).open("a") as file:
            file.write(word)
        wait_until(lambda: not (folder / "closed").exists())


def test_neither_priority_nor_cancel_reorders_calls_that_ranks_share(world, tmp_path):
    a, b, c = (world.spawn(Scribe.options(name=name)) for name in "abc")
    (tmp_path / "closed").touch()
    a.note(tmp_path, "a")
    wait_until(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    b.note.options(tag=9)(tmp_path, "b")
    last = c.note.options(priority="high")(tmp_path, "c")
    wait_until(lambda: world.status().result().open_requests == 3)
    assert world.cancel(9).result().too_late == 1
    (tmp_path / "closed").unlink()
    last.result()
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["abc", "abc"]


def test_a_call_runs_on_every_rank(world):
    account = world.spawn(Account, start=10)
    assert [each[:2] for each in account.add(5).results()] == [(15, 0), (15, 1)]
    alone = world.spawn(Account.options(name="alone", ranks=[1]))
    assert [each[:2] for each in alone.add(1).results()] == [(1, 0)]
    assert world.download(world.find(1, "alone/rows").result()).result()[:6].tolist() == [1] * 6
    with pytest.raises(regroup.Error, match="already_exists"):
        world.spawn(Account.options(name="alone"))
    with pytest.raises(AttributeError, match="no public method subtract"):
        account.subtract()


def test_an_exception_rolls_all_ranks_back_and_costs_no_worker(world):
    account, other, before = world.spawn(Account), world.spawn(Account), workers(world)
    account.seed()
    calls = [account.add(1), other.add(100), account.add(2, fail_on=1), account.add(4)]
    error = error_of(calls[2], "task_failed")
    assert (error.rank, error.effect, error.cause) == (1, "rolled_back", "ValueError: no 2")
    assert 'raise ValueError(f"no {amount}")' in error.traceback
    python, numpy = random.Random(1), np.random.RandomState(2)
    second = [(python.random(), numpy.random()) for _ in range(2)][1]
    assert calls[3].results() == [(5, 0, second), (5, 1, second)]
    assert [each[1][1] for each in account.look().results()] == [[5] * 3] * 2
    assert workers(world) == before


def test_a_call_that_changes_only_a_left_over_normal_is_kept(world):
    class Normals(regroup.Actor):
        def draw(self, seed=None, fail_on=None):
            if seed:
                random.seed(seed)
            drawn = random.gauss()  # Every other one leaves the generator's words as they are.
            assert self.rank != fail_on
            return drawn

    normals, python = world.spawn(Normals), random.Random(5)
    drawn = [normals.draw(5).result()]
    for _ in range(4):
        error_of(normals.draw(fail_on=1), "task_failed")
        drawn.append(normals.draw().result())
    assert drawn == [python.gauss() for _ in range(5)]


def test_a_spare_takes_over_and_its_init_touches_nothing(world):
    account = world.spawn(Account)
    account.seed()
    account.add(3).result()
    world.await_ready(spares=True).result()
    kill(world, 1)
    python = random.Random(1)
    assert [each[2][0] for each in account.add(4).results()] == [
        [python.random() for _ in "12"][1]
    ] * 2
    assert account.look().results() == [({"total": 7}, [[1] * 3, [7] * 3, [0] * 3, [0] * 3])] * 2


def test_a_buffer_that_a_call_makes_is_part_of_its_transaction(world):
    account = world.spawn(Account)
    error_of(account.count_in("first", fail=True), "task_failed")
    assert world.download(world.find(0, f"{account}/first").result()).result().tolist() == [0]
    # The later calls are open before the buffer exists.
    calls = [account.count_in("second", fail=i == 1) for i in range(4)]
    error_of(calls.pop(1), "task_failed")
    assert [each.results() for each in calls] == [[1, 1], [2, 2], [3, 3]]


def test_a_method_backs_up_only_what_it_declares(world):
    account = world.spawn(Account)
    account.clear((2, slice(1, None)))
    error_of(account.clear(-1, fail=True), "task_failed")
    assert account.look().result() == ({"total": 1}, [[1] * 3, [0] * 3, [0, -1, -1], [0] * 3])
    rows = world.find(0, f"{account}/rows").result()
    with world.lease(rows.slice(0, 3), "read").result():
        account.clear(1).result()
        error_of(account.clear.options(timeout=0.05)(0), "deadline_exceeded")
    for index in (4, -5, (0, 0, 0), (slice(None), 1), slice(0, 4, 2)):
        with pytest.raises(IndexError):
            account.clear(index)
    assert "read_only" in error_of(account.look(cheat=True), "task_failed").cause
    assert account.look().result()[0] == {"total": 2}


def test_arguments_results_and_state_have_limits(world):
    account = world.spawn(Account.options(ranks=[0]))
    large = np.random.default_rng().random(1 << 20)
    assert np.array_equal(account.echo({"x": large}).result()["x"], large)
    assert account.echo(lambda x: x + 1).result()(1) == 2
    assert "limit is" in error_of(account.echo(bytes(129 << 20)), "invalid_argument").cause
    with pytest.raises(TypeError, match="lock"):
        account.echo(threading.Lock())
    assert "state['lock']" in error_of(account.put("lock", "threading.Lock()"), "task_failed").cause
    account.put("text", "'x' * 100_000").result()
    kill(world)
    assert account.look().result()[0] == {"total": 0, "text": "x" * 100_000}


def test_a_call_takes_buffers_in_their_order(world):
    account = world.spawn(Account.options(ranks=[1]))
    source, to = (world.allocate(1, "f32", 2).result() for _ in range(2))
    world.upload(source, [1, 2])
    account.double(regroup.reads(source), to=regroup.writes(to))
    world.upload(source, [0, 0])
    assert world.download(to).result().tolist() == [2, 4]


def test_a_traceback_shows_the_lines_of_a_class_that_no_worker_can_import(world):
    class Local(regroup.Actor):
        def divide(self):
            return 1 // 0

    assert "return 1 // 0" in error_of(world.spawn(Local).divide(), "task_failed").traceback


def test_an_error_in_init_is_reported_once(world, tmp_path):
    class Broken(regroup.Actor):
        def __init__(self):
            self.buffer("wasted", "u8", 1)
            with open(tmp_path / "runs", "a") as runs:
                runs.write("x")
            raise KeyError("no such model")

    before = workers(world)
    with pytest.raises(regroup.Error, match="load_failed.*no such model"):
        world.spawn(Broken)
    world.await_ready(spares=True).result()
    assert (tmp_path / "runs").read_text() == "xx" and workers(world) == before
    wait_until(lambda: not any("Broken" in each.name for each in world.list_buffers().result()))


def test_an_actor_ends_with_its_handle_unless_it_was_given_a_name(world):
    def names():
        return [
            each.name for each in world.list_buffers().result() if each.name.startswith(f"{name}/")
        ]

    account = world.spawn(Account)
    last, name = account.add(1), str(account)
    assert names()
    del account
    assert last.result()[0] == 1
    wait_until(lambda: not names())
    world.spawn(Account.options(name=(name := "lasting")))
    account = world.find_actor(name)
    world.dismiss(account)
    error_of(account.add(1), "destroyed")
    wait_until(lambda: not names())


class Squares(regroup.Actor):
    def __init__(self):
        self.state["batches"] = []

    @regroup.batched(4)
    def square(self, numbers, gate):
        while not all(map(os.path.exists, gate)):
            time.sleep(0.001)
        self.state["batches"].append(numbers)
        if None in numbers:
            os.abort()
        return [number**2 for number in numbers]

    def batches(self):
        return self.state["batches"]


def test_calls_that_wait_are_batched(world, tmp_path):
    squares, gate = world.spawn(Squares), tmp_path / "gate"
    calls = [squares.square(i, gate=gate) for i in range(7)]
    error_of(squares.square.options(timeout=0.02)(9, gate=gate), "deadline_exceeded")
    gate.touch()
    assert [each.results() for each in calls] == [[i * i] * 2 for i in range(7)]
    assert squares.batches().result()[:2] == [[0], [1, 2, 3, 4]]


@pytest.mark.parametrize(("bad", "code"), [("text", "task_failed"), (None, "faulted")])
def test_in_a_batch_only_the_bad_call_fails(world, tmp_path, bad, code):
    squares, gate = world.spawn(Squares.options(ranks=[0])), tmp_path / "gate"
    calls = [squares.square(each, gate) for each in (1, 2, bad, 3, 4, 5)]
    gate.touch()
    error_of(calls.pop(2), code)
    assert [each.result() for each in calls] == [1, 4, 9, 16, 25]
    assert squares.batches().result() == [[1], [2], [3], [4], [5]]


def test_spares_are_forked_with_the_imports_done(new_world, tmp_path, monkeypatch):
    (tmp_path / "counted.py").write_text(f"open({str(tmp_path / 'imports')!r}, 'a').write('x')")
    (tmp_path / "threaded.py").write_text(
        "import threading\nworker = threading.Thread(target=threading.Event().wait)\nworker.start()"
    )
    monkeypatch.syspath_prepend(tmp_path)

    class Importer(regroup.Actor):
        def __init__(self):
            import counted  # noqa: F401
            import threaded

            assert threaded.worker.is_alive()

        def parent(self):
            return os.getppid()

    with new_world(backend="host") as world:
        importer = world.spawn(Importer)
        first = importer.parent().result()
        while importer.parent().result() == first:
            world.rebuild_context(0).result()
        world.await_ready(spares=True).result()
        imports = Path(tmp_path, "imports").read_text()
        for _ in range(2):
            world.rebuild_context(0).result()
            world.await_ready(spares=True).result()
        assert Path(tmp_path, "imports").read_text() == imports


def test_a_buffer_that_has_no_room_fails_its_call_at_once(new_world):
    class Greedy(regroup.Actor):
        def grow(self):
            self.buffer("large", "u8", 15 << 20)

    with new_world(memory_limit=16 << 20, run_limit=600) as world:
        error_of(world.spawn(Greedy).grow(), "out_of_memory")


def test_a_class_that_travels_keeps_its_globals(world):
    scope = {"__name__": "__main__", "factor": 1}
    exec("class Item:\n  def value(self): return factor", scope)

    class Echo(regroup.Actor):
        def echo(self, value):
            return value

    back = world.spawn(Echo).echo(scope["Item"]()).result()
    scope["factor"] = 2
    assert type(back) is scope["Item"] and back.value() == 2


def test_no_call_overtakes_those_of_a_batch_that_has_failed(world, tmp_path):
    class Inbox(regroup.Actor):
        @regroup.batched(8)
        def add(self, items):
            wait_until((tmp_path / "gate").exists)
            self.state.setdefault("items", []).extend(1 // each for each in items)
            return items

        def read(self):
            return self.state["items"]

    inbox = world.spawn(Inbox)
    calls = [inbox.add(each) for each in (1, -1, 0, 2)] + [inbox.read()]
    (tmp_path / "gate").touch()
    assert calls[-1].result() == [1, -1, 0]
    error_of(calls[2], "task_failed")
