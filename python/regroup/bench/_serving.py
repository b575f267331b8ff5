"""Tokens from an actor beside the same loop in one process, and what faults add to them."""

import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import regroup.torch

from ._models import gpt2
from ._timing import in_turns, seconds
from .decoder import POSITIONS, SLOTS, empty_cache, next_tokens

_OUT_OF_RANGE = 1 << 20


def _model(device: torch.device) -> Any:
    return gpt2(device, large=True).to(torch.bfloat16 if device.type == "cuda" else None).eval()


class Generator(regroup.torch.Actor):
    def __init__(self) -> None:
        self.model = self.weights("model", lambda: _model(self.device))
        self.cache = self.keep("cache", lambda: empty_cache(self.model))
        self.step([0], [0], [0])

    @regroup.batched(SLOTS)
    @regroup.writes_only(lambda slot, position, token: {"cache": [(slot, position)]})
    def step(self, slots: list[int], positions: list[int], tokens: list[int]) -> list[int]:
        return next_tokens(self.model, self.cache, slots, positions, tokens)

    @regroup.read_only
    def host_bytes(self) -> int:
        """Returns the memory that this process shares with no other."""
        found = re.search(r"Private_Dirty: *(\d+)", Path("/proc/self/smaps_rollup").read_text())
        return int(found[1]) << 10 if found else 0


class _Stream:
    """Feeds a stream its own tokens, and keeps them."""

    def __init__(self, step: Callable[[int, int], int]) -> None:
        self.step = step
        self.tokens = [1]

    def __call__(self) -> None:
        self.tokens.append(self.step((len(self.tokens) - 1) % POSITIONS, self.tokens[-1]))


def _fresh_process(device: torch.device) -> float:
    """Times a new process up to its first token, with no weights to read."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", __name__, str(device)], stdout=subprocess.PIPE
    ) as child:
        if child.stdout is None or not child.stdout.readline():
            raise RuntimeError("the fresh process has failed")
        return time.perf_counter() - start


def _pauses(
    world: regroup.World, generator: regroup.ActorHandle, stream: _Stream, faults: int
) -> dict[str, float]:
    def spares() -> None:
        world.await_ready(spares=True, timeout=120).result()

    def kill() -> None:
        os.kill(world.status().result().devices[0].pid, signal.SIGKILL)
        stream()

    def fault() -> None:
        bad = generator.step(1, 0, _OUT_OF_RANGE)
        stream()
        if bad.exception() is None:
            raise RuntimeError("a bad token was taken")

    def batch() -> None:
        # The others gather while the first runs.
        calls = [generator.step(1, 0, 0)]
        calls += [
            generator.step(1 + i % (SLOTS - 1), 1, _OUT_OF_RANGE if i == 8 else i)
            for i in range(SLOTS)
        ]
        if [i for i, call in enumerate(calls) if call.exception()] != [9]:
            raise RuntimeError("in a batch, other calls than the bad one have failed")

    times: dict[str, list[float]] = {"kill": [], "fault": [], "batch": [], "refill": []}
    for _ in range(faults):
        for work in (kill, fault, batch):
            spares()
            times[work.__name__].append(taken := seconds(work))
            if work is kill:
                times["refill"].append(taken + seconds(spares))
    return {name: statistics.median(each) for name, each in times.items()}


def measure(
    backend: str, device: torch.device, faults: int
) -> tuple[dict[str, float], dict[str, int]]:
    """Returns times in seconds, and a spare's memory in bytes."""
    fresh = _fresh_process(device)
    model = _model(device)
    cache = empty_cache(model)
    plain = _Stream(lambda position, token: next_tokens(model, cache, [0], [position], [token])[0])
    with regroup.World(backend=backend, spares=2, max_restarts=1000) as world:
        generator = world.spawn(Generator)
        world.await_ready(spares=True, timeout=120).result()
        stream = _Stream(lambda position, token: generator.step(0, position, token).result())
        plain_token, token = in_turns([plain, stream], 8, 16)
        taken = _pauses(world, generator, stream, faults)
        memory = _spare_memory(world, generator, device)
    while len(plain.tokens) < len(stream.tokens):
        plain()
    if plain.tokens != stream.tokens:
        raise RuntimeError("the actor's tokens are not those of the plain loop")
    times = {
        "plain_token": plain_token,
        "token": token,
        "fresh_process": fresh,
        "refill": taken["refill"],
    }
    pauses = {
        "kill_pause": taken["kill"] - token,
        "fault_pause": taken["fault"] - token,
        "batch_pause": taken["batch"] - 2 * token,
    }
    return times | pauses, memory


def _spare_memory(
    world: regroup.World, generator: regroup.ActorHandle, device: torch.device
) -> dict[str, int]:
    """Has a spare take over, and looks at the GPU before and after another has replaced it."""

    def free() -> int:
        return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0

    world.await_ready(spares=True, timeout=120).result()
    before = free()
    world.rebuild_context(0).result()
    most, end = before, time.monotonic() + 0.35
    while time.monotonic() < end:
        most = max(most, free())
    return {"gpu": most - before, "host": generator.host_bytes().result()}


if __name__ == "__main__":
    fresh_model = _model(torch.device(sys.argv[1]))
    print(next_tokens(fresh_model, empty_cache(fresh_model), [0], [0], [0]), flush=True)
