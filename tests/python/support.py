import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import regroup


def wait_until(holds, seconds=60):
    end = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < end, "the condition never came to hold"
        time.sleep(0.002)


@contextlib.contextmanager
def served(socket, *flags):
    """Runs `regroup serve`, and gives its process and its address."""
    backend = os.environ.get("REGROUP_TEST_BACKEND", "auto")
    words = ["serve", f"--socket={socket}", f"--backend={backend}", "--timeout=120", *flags]
    with subprocess.Popen([sys.executable, "-m", "regroup", *words]) as process:
        try:
            wait_until(lambda: socket.exists() and socket.stat().st_mode & 0o077 == 0)
            yield process, str(socket)
        finally:
            process.terminate()


def workers(world):
    return [device.pid for device in world.status().result().devices]


def kill(world, rank=0):
    """Kills the rank's worker, and waits until the world has seen that."""
    wait_until(lambda: workers(world)[rank])
    victim = workers(world)[rank]
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: workers(world)[rank] != victim)


def error_of(future, code):
    error = future.exception()
    assert isinstance(error, regroup.Error), error
    assert error.code == code, error
    return error


def on_gpu(world):
    return world.status().result().placement.backend == "cuda"


def need_gpu(world):
    if not on_gpu(world):
        pytest.skip("needs a GPU")


def first_time(path):
    """Is true once, whichever process asks."""
    try:
        Path(path).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def descendants(pid):
    children = [
        int(c)
        for task in Path(f"/proc/{pid}/task").glob("*/children")
        for c in task.read_text().split()
    ]
    return children + [each for child in children for each in descendants(child)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
