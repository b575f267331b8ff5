"""Takes times."""

import statistics
import time
from collections.abc import Callable


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(sides: list[Callable[[], object]], rounds: int, runs: int) -> list[float]:
    """Returns each side's median. The sides take turns in rounds, of which the first warms up."""
    times = [[[seconds(side) for _ in range(runs)] for side in sides] for _ in range(rounds + 1)]
    return [statistics.median(t for each in times[1:] for t in each[i]) for i in range(len(sides))]
