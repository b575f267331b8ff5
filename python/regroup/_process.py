"""What a process has only once, and each actor needs for itself."""

import random
from typing import Any

import numpy as np


class ProcessState:
    """Saves and restores the default random generators."""

    def reset(self, identity: int) -> None:
        """Prepares for a new actor. `identity` is the same in all its workers."""
        np.random.seed()  # Every worker has the template's seeds at first.

    def save(self) -> list[Any]:
        kind, keys, *rest = np.random.get_state()
        return [random.getstate(), (kind, np.asarray(keys).tobytes(), *rest)]

    def restore(self, saved: list[Any]) -> None:
        random.setstate(saved[0])
        kind, keys, position, has_gauss, gauss = saved[1]
        np.random.set_state((kind, np.frombuffer(keys, np.uint32), position, has_gauss, gauss))
