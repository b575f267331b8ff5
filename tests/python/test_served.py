"""Worlds that `regroup serve` holds, and clients that die."""

import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import error_of, kill, on_gpu, served, wait_until

import regroup


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with served(tmp_path_factory.mktemp("served") / "socket", "--ranks=2") as (_, path):
        yield path


@pytest.fixture
def client(address):
    """Starts a process that runs this code with `world`, and then waits to be killed."""
    started = []

    def start(code):
        lines = [
            "import regroup, sys",
            "world = regroup.connect(sys.argv[1])",
            textwrap.dedent(code),
        ]
        script = "\n".join([*lines, "print(flush=True)", "sys.stdin.read()"])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-c", script, address], **pipes))
        assert started[-1].stdout.readline() == b"\n"
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.communicate()


def test_a_dead_clients_requests_finish_and_only_what_it_could_write_is_lost(address, client):
    with regroup.connect(address) as world:
        before = world.status().result().live_buffers
        written, read = (world.allocate(1, "i32", 4, name).result() for name in ("written", "read"))
        doomed = client("""
            unnamed = world.allocate(0, "f32", 1000).result()
            written, read = (world.find(1, name).result() for name in ("written", "read"))
            leases = world.lease(written.slice(0, 2)).result(), world.lease(read, "read").result()
            world.upload(read, [1, 2, 3, 4])
            world.status().result()
        """)
        doomed.send_signal(signal.SIGSTOP)
        error_of(world.download(written, timeout=0.2), "deadline_exceeded")
        assert [
            each.leases for each in world.status().result().clients if each.pid == doomed.pid
        ] == [2]
        doomed.kill()
        error_of(world.download(written), "data_lost")
        assert world.download(written.slice(2, 2)).result().tolist() == [0, 0]
        assert world.download(read).result().tolist() == [1, 2, 3, 4]
        wait_until(lambda: world.status().result().live_buffers == before + 2)


def test_two_processes_share_memory_with_no_copy(address, client):
    with regroup.connect(address) as world:
        staging = world.allocate_host(0, "i32", 3).result()
        staging.array()[:] = 5, 6, 7
        shared = world.allocate(0, "i32", 3, "shared").result()
        world.copy(staging, shared).result()
        if on_gpu(world):
            pytest.importorskip("torch")
        client(f"""
            import {"torch" if on_gpu(world) else "numpy"} as arrays
            with world.lease(world.find(0, "shared").result()).result() as lease:
                arrays.from_dlpack(lease)[1] += 10
        """)
        world.copy(shared, staging).result()
        assert staging.array().tolist() == [5, 16, 7]


def test_the_next_client_finds_an_actor_without_its_class(address, client):
    first = client("""
        import numpy as np

        class Ledger(regroup.Actor):
            def __init__(self):
                self.rows = self.buffer("rows", "i64", (4, 2))
                self.state["total"] = 0

            @regroup.batched(8)
            @regroup.writes_only(lambda row, amount: {"rows": [row]})
            def add(self, rows, amounts):
                self.state["total"] += sum(amounts)
                return [self.state["total"]] * len(rows)

        ledger = world.spawn(Ledger.options(name="ledger", ranks=[1]))
        passing = world.spawn(Ledger)
        ledger.add(1, 30).result()
    """)
    first.kill()
    with regroup.connect(address) as world:
        ledger = world.find_actor("ledger")
        kill(world, 1)
        assert ledger.add(2, 12).result() == 42
        with pytest.raises(IndexError):
            ledger.add(4, 1)

        def actors():
            return {
                each.name.split("/")[0]
                for each in world.list_buffers().result()
                if "/" in each.name
            }

        wait_until(lambda: actors() == {"ledger"})
        world.dismiss(ledger)
        wait_until(lambda: not actors())
        with pytest.raises(regroup.Error, match="not_found"):
            world.find_actor("ledger")


def test_closing_waits_for_open_requests_and_leaves_the_world_running(address):
    with regroup.connect(address) as world:
        assert world.ranks == 2
        events = []
        world.subscribe(events.append)
        world.rebuild_context(0).result()
        wait_until(lambda: any(each.kind == "generation" for each in events))
        data = np.random.default_rng().random(1 << 20)
        last = world.upload(world.allocate(0, "f64", data.size, "last").result(), data)
    assert last.result(0).attempts == 1
    error_of(world.status(), "world_stopped")
    with regroup.connect(address) as world:
        assert np.array_equal(world.download(world.find(0, "last").result()).result(), data)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_connection_alone(address):
    with regroup.connect(address) as world:
        own = world.allocate(0, "i32", 1).result()
        if (child := os.fork()) == 0:
            del own
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert world.download(own).result().tolist() == [0]


def test_a_relative_path_is_the_clients(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with regroup.connect(address) as world:
        world.allocate(0, "u8", 1, "here").result()
        world.save("here.safetensors", names=["here"]).result()
    assert os.listdir(tmp_path) == ["here.safetensors"]


def test_connect_names_what_is_wrong(tmp_path):
    with pytest.raises(regroup.Error, match=r"start_failed: cannot connect to .*No such file"):
        regroup.connect(tmp_path / "none")
    with pytest.raises(regroup.Error, match="needs mutual TLS"):
        regroup.connect("127.0.0.1:1")
    with pytest.raises(ValueError, match="timeout"):
        regroup.connect(tmp_path, timeout=float("nan"))
