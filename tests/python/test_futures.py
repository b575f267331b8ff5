import asyncio
import concurrent.futures
import signal
import subprocess
import sys
import threading

import pytest
from support import descendants, error_of, is_running, wait_until


def test_futures_work_from_many_threads(world):
    def count_up(rank):
        buffer = world.allocate(rank % 2, "i64", 1).result()
        for step in range(200):
            world.fill(buffer, step * rank)
            assert world.download(buffer).result()[0] == step * rank

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(count_up, range(6)))
    futures = [world.allocate(0, "u8", count) for count in range(100)]
    assert not concurrent.futures.wait(futures, 60).not_done


def test_futures_can_be_awaited(world):
    async def main():
        buffers = await asyncio.gather(*(world.allocate(0, "u8", count) for count in (1, 2)))
        with await world.lease(buffers[0]):
            held_up = world.download(buffers[0])
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(held_up, 0.01)
        return [each.count for each in buffers], (await held_up).tolist()

    assert asyncio.run(main()) == ([1, 2], [0])


def test_a_wait_lets_other_threads_run_and_can_time_out(world):
    buffer = world.allocate(0, "u8", 1).result()
    lease = world.lease(buffer).result()
    held_up, called = world.download(buffer), threading.Event()
    held_up.add_done_callback(lambda future: called.set())
    with pytest.raises(TimeoutError):
        held_up.result(0.01)
    error_of(world.download(buffer, timeout=0.01), "deadline_exceeded")
    threading.Timer(0.02, lease.end).start()
    assert held_up.result().tolist() == [0] and called.wait(60)


SCRIPT = """
import os, signal, sys, time, regroup
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
assert "torch" not in sys.modules
class Sleeper(regroup.Actor):
    def sleep(self):
        time.sleep(60)
world = regroup.World(2, backend="host")
call = world.spawn(Sleeper).sleep()
world.await_ready(spares=True).result()
if os.fork() == 0:
    sys.exit()
os.wait()
print("waiting", flush=True)
call.result() if sys.argv[1] == "wait" else input()
"""


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL, None])
def test_leaving_the_interpreter_leaves_no_process(end):
    command = [sys.executable, "-c", SCRIPT, "wait" if end else "read"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as service:
        assert service.stdout.readline() == "waiting\n"
        started = descendants(service.pid)
        assert len(started) >= 5
        if end:
            service.send_signal(end)
        _, printed = service.communicate(None if end else "\n", 30)
    assert service.returncode == -(end or 0)
    assert ("KeyboardInterrupt" in printed) == (end == signal.SIGINT)
    wait_until(lambda: not any(map(is_running, started)), 10 if end == signal.SIGKILL else 0)


def test_the_command_is_in_the_package():
    done = subprocess.run(
        [sys.executable, "-m", "regroup", "--version"], capture_output=True, text=True, check=True
    )
    assert __import__("regroup").__version__ in done.stdout
