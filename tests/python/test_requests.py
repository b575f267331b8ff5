import json
import logging
import os
from pathlib import Path

import numpy as np
import pytest
from support import error_of, kill, need_gpu, on_gpu, wait_until

import regroup
from regroup import steps
from regroup.testing import FaultMissed, Harness, random_plan

TASKS = Path(regroup.__file__).parent / "_native/tools/regroup-tasks.so"
random = np.random.default_rng()


def filled(world, count=6, ranks=(0, 1)):
    data = [random.integers(1, 1000, count, np.int32) for _ in ranks]
    buffers = [world.allocate(rank, "i32", count).result() for rank in ranks]
    for buffer, each in zip(buffers, data, strict=True):
        world.upload(buffer, each)
    return buffers, data


def read(world, *buffers):
    return [world.download(each).result().tolist() for each in buffers]


@pytest.mark.parametrize("kind", ["i8", "u32", "i64", np.uint64, "f16", np.dtype("float32"), "f64"])
def test_a_buffer_holds_zeroes_and_then_what_was_uploaded(world, kind):
    buffer = world.allocate(1, kind, 5).result()
    zeroes = world.download(buffer).result()
    assert not zeroes.any()
    data = random.integers(1, 100, 10).astype(zeroes.dtype)[::2]
    world.upload(buffer, data)
    expected = data.tolist()
    data[:] = 0  # The upload has a copy.
    assert read(world, buffer, buffer.slice(1, 2)) == [expected, expected[1:3]]


def test_collectives(world):
    buffers, (a, b) = filled(world)
    wide, _ = filled(world, 12)
    out, _ = filled(world)
    halves = [each.slice(0, 3) for each in out]
    cases = [
        (lambda: world.all_reduce(buffers, "max", out), out, [np.maximum(a, b)] * 2),
        (lambda: world.reduce(buffers, 1, output=out[1]), out[1:], [a + b]),
        (lambda: world.reduce_scatter(buffers, outputs=halves), halves, np.split(a + b, 2)),
        (lambda: world.broadcast(out, 1, buffers[1]), out, [b, b]),
        (lambda: world.all_gather(buffers, wide), wide, [np.r_[a, b]] * 2),
        (
            lambda: world.gather(halves, 0, wide[0].slice(0, 6)),
            [wide[0].slice(0, 6)],
            [np.r_[b[:3], b[:3]]],
        ),
        (lambda: world.scatter(halves, 0, buffers[0]), halves, np.split(a, 2)),
        (lambda: world.all_to_all(buffers, out), out, [np.r_[a[:3], b[:3]], np.r_[a[3:], b[3:]]]),
        (
            lambda: world.all_to_all_v(buffers, out, [[1, 5], [5, 1]]),
            out,
            [np.r_[a[:1], b[:5]], np.r_[a[1:], b[5:]]],
        ),
        (lambda: world.send_recv(buffers[0], out[1]), out[1:], [a]),
        (
            lambda: world.all_reduce(buffers, regroup.premul_sum("i32", [2, 3]), out),
            out,
            [2 * a + 3 * b] * 2,
        ),
        (lambda: world.all_reduce(buffers, op="avg"), buffers, [(a + b) // 2] * 2),
    ]
    for request, outputs, expected in cases:
        assert request().result().attempts == 1
        assert read(world, *outputs) == [each.tolist() for each in expected]


def test_teams_groups_joins_and_barriers(world):
    buffers, (a, b) = filled(world)
    world.create_team("back", [1, 0]).result()
    parts = [[each.slice(at, 3) for each in reversed(buffers)] for at in (0, 3)]
    world.group([steps.all_reduce(parts[0]), steps.all_reduce(parts[1], "min")], team="back")
    mixed = np.r_[(a + b)[:3], np.minimum(a, b)[3:]]
    joins = [world.join("x", rank, steps.all_reduce([buffers[rank]])) for rank in (1, 0)]
    world.create_barrier("b", [0, 1])
    waits = [world.wait_at_barrier("b", rank) for rank in (0, 1)]
    assert [each.result().ranks for each in waits] == [[0, 1]] * 2
    assert all(each.exception() is None for each in joins)
    assert read(world, *buffers) == [(2 * mixed).tolist()] * 2
    assert world.destroy_barrier("b").result() and world.destroy_team("back").result()
    error_of(world.all_reduce(buffers, team="back"), "not_found")


def test_built_in_operations_and_sequences(world):
    (x,), (data,) = filled(world, ranks=[0])
    y = world.allocate(0, "f32", 6).result()
    later = regroup.buffer_parameter(0, 0, "f32", 6)
    sequence = regroup.Sequence(
        [
            steps.cast(x, later),
            steps.scale(later, regroup.ValueParameter(0)),
            steps.axpy(2, later, later),
        ]
    )
    world.fill(y, 7.5)
    assert read(world, y) == [[7.5] * 6]
    world.run_sequence(sequence, [y], [np.float32(0.5)]).result()
    assert read(world, y) == [(1.5 * data).tolist()]


def test_one_sequence_serves_every_position(world):
    cache = world.allocate(0, "i32", 12).result()
    token, position = regroup.ValueParameter(0), regroup.ValueParameter(1)
    sequence = regroup.Sequence(
        [
            steps.fill(cache.slice(position * 3, 3), token),
            steps.into_reply(cache.slice(0, (position + 1) * 3)),
        ]
    )
    for at in range(4):
        done = world.run_sequence(sequence, [], [np.int32(7 + at), np.uint32(at)]).result()
        assert (
            np.frombuffer(done.returned[0], "i4").tolist()
            == np.repeat(range(7, 8 + at), 3).tolist()
        )
    assert done.graph_steps == (1 if on_gpu(world) else 0)
    error_of(world.run_sequence(sequence, [], [np.int32(0), np.uint32(4)]), "invalid_argument")


def test_a_task_gets_its_buffers_and_values(world):
    library = world.load_library(TASKS).result()
    buffers = [world.allocate(rank, "u32", 4).result() for rank in (0, 1)]
    world.upload(buffers[1], [1, 2, 3, 4])
    assert "mix" in library.names()
    world.task(
        library["mix"],
        regroup.EACH_RANK,
        [regroup.reads(buffers), regroup.writes(buffers), np.uint32(5)],
    ).result()
    assert read(world, *buffers) == [[5] * 4, [8, 11, 14, 17]]
    error_of(world.task(library["none"], 0), "not_found")
    wide = [regroup.reads(buffers[0]), regroup.writes(buffers[0]), np.uint64(5)]
    assert "arguments[2]" in error_of(world.task(library["mix"], 0, wide), "invalid_argument").cause


def test_a_kernel_is_compiled_and_launched(world):
    source = "__global__ void add(int* x, int n) { x[threadIdx.x] += n; }"
    if not on_gpu(world):
        error_of(world.compile_module(source), "unsupported")
    need_gpu(world)
    (x,), (data,) = filled(world, ranks=[0])
    world.launch(
        world.compile_module(source).result()["add"],
        0,
        1,
        (6, 1),
        [regroup.updates(x), np.int32(3)],
    )
    assert read(world, x) == [(data + 3).tolist()]


def test_each_run_decides_a_variable_grid(world):
    need_gpu(world)
    source = "__global__ void mark(int* x) { x[blockIdx.x] = gridDim.x; }"
    mark = world.compile_module(source).result()["mark"]
    x = world.allocate(0, "i32", 4).result()
    blocks = regroup.ValueParameter(0)
    step = steps.launch(mark, 0, 1, 1, [regroup.updates(x)], variable_grid=[blocks])
    sequence = regroup.Sequence([step])
    for count in range(4, 0, -1):
        world.run_sequence(sequence, [], [np.int32(count)]).result()
    assert read(world, x) == [[1, 2, 3, 4]]


def test_a_host_buffer_is_an_array(world):
    (x,), (data,) = filled(world, ranks=[0])
    host = world.allocate_host(0, "i32", 6).result()
    world.copy(x, host).result()
    part = host.slice(2, 4).array()
    del host
    assert part.tolist() == data[2:].tolist()


def test_named_buffers(world):
    world.upload(world.allocate(1, "f32", 3, name="größe").result(), [1, 2, 3])
    found = world.find(1, "größe").result()
    world.seal(found).result()
    assert world.list_buffers().result() == [regroup.NamedBuffer("größe", found, True, [3], "")]
    assert "sealed" in error_of(world.fill(found, 0), "invalid_argument").cause
    world.drop(1, "größe").result()
    error_of(world.find(1, "größe"), "not_found")
    assert read(world, found) == [[1, 2, 3]]


def test_a_lease_speaks_dlpack(new_world):
    with new_world(backend="host") as world:
        (x,), (data,) = filled(world, ranks=[0])
        with world.lease(x, shape=(2, 3)).result() as lease:
            np.from_dlpack(lease)[1] = 0
            behind = world.download(x)
            assert world.status().result().leases == 1 and not behind.done()
        assert behind.result().tolist() == [*data[:3], 0, 0, 0]
        with pytest.raises(BufferError, match="ended"):
            np.from_dlpack(lease)

        lease = world.lease(x, "read").result()
        with pytest.raises(BufferError, match="read-only"):
            lease.__dlpack__()
        array = np.from_dlpack(lease)
        del lease
        assert not array.flags.writeable and world.status().result().leases == 1
        del array
        wait_until(lambda: world.status().result().leases == 0)


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda w, x: w.allocate(0, "f33", 1), "type must be one of"),
        (lambda w, x: w.allocate(0, "f32", -1), "count must be a whole number"),
        (lambda w, x: w.all_reduce([x, 3]), "inputs must be a Buffer"),
        (lambda w, x: w.all_reduce([x], op="mean"), "op must be one of sum, prod"),
        (lambda w, x: w.download(x, time_out=1), "time_out is no argument"),
        (lambda w, x: w.download(x, timeout=float("nan")), "timeout must be a number"),
        (lambda w, x: w.fill(x, 1 << 40), "value must be a whole number"),
        (lambda w, x: w.group([steps.fill(x, 1)]), "operations cannot hold fill"),
        (lambda w, x: w.task(None, 0, [1]), "numpy.int32"),
        (lambda w, x: regroup.World(spars=1), "spars is no argument"),
    ],
)
def test_a_mistake_is_named(world, mistake, named):
    with pytest.raises(TypeError, match=named):
        mistake(world, world.allocate(0, "i32", 1).result())


def test_an_error_says_what_happened(world):
    (x,), _ = filled(world, ranks=[1])
    chain = regroup.Chain()
    error = error_of(world.upload(x, np.zeros(6), chain=chain), "invalid_argument")
    assert (error.rank, error.effect) == (1, "not_started") and "f64" in str(error)
    error_of(world.download(x, chain=chain), "dependency_failed")
    with pytest.raises(regroup.Error, match="start_failed.*ranks"):
        regroup.World(0)


def test_status_events_metrics_and_logs(new_world, caplog):
    events = []
    with new_world(name="mine", max_restarts=1) as world, caplog.at_level(logging.WARNING):
        world.subscribe(events.append)
        assert world.health().result().ready and "f32" in world.capabilities().result().types
        assert world.rebuild_context(0).result().generation == 2
        kill(world)
        kill(world)
        wait_until(lambda: any(each.kind == "rank_down" for each in events))
        assert "SIGKILL" in next(each for each in events if each.reason == "died").cause
        assert world.status().result().devices[0].state == "down"
        assert world.revive(0).result().state == "up"
        error_of(world.revive(7), "invalid_argument")
        metrics = world.metrics().result()
        assert metrics.faults["died"] == 2 and 'world="mine"' in metrics.prometheus
        assert json.loads(world.dump_flight().result().json)["version"] == 1
    assert any("SIGKILL" in each.message and each.world == "mine" for each in caplog.records)
    error_of(world.status(), "world_stopped")


def test_the_fixture_injects_faults(new_world, faults):
    with new_world(2, faults=faults) as world:
        buffers, (a, b) = filled(world)
        faults.inject("kill", at="in_flight", tag=7)
        assert world.all_reduce(buffers, tag=7).result().attempts == 2
        hold = faults.hold("before_launch", tag=8)
        held, behind = world.all_reduce(buffers, tag=8), world.all_reduce(buffers, tag=9)
        faults.wait(hold)
        assert world.cancel(9).result().cancelled == 1
        error_of(behind, "cancelled")
        faults.release(hold)
        held.result()
        assert read(world, *buffers) == [(2 * (a + b)).tolist()] * 2
        faults.follow(random_plan(1, faults=2, kinds=["kill"]))
        while len(faults.landings()) < 4:
            world.all_reduce(buffers, "max").result()


def test_a_fault_that_never_lands_fails_the_test():
    with pytest.raises(FaultMissed, match="crash"), Harness() as faults:
        faults.inject("crash")


def test_workers_can_be_threads(new_world):
    with new_world(2, isolation="thread") as world:
        buffers, (a, b) = filled(world)
        world.all_reduce(buffers)
        assert read(world, buffers[0]) == [(a + b).tolist()]
        with pytest.raises(regroup.Error, match="unsupported"):
            world.spawn(regroup.Actor)
        assert os.getpid() not in [each.pid for each in world.status().result().devices]
