"""What a process has only once, and each actor needs for itself."""

import ctypes
import pickle
import random
from typing import Any

import numpy as np

_TWISTER_BYTES = 624 * 4 + 4


class ProcessState:
    """Saves and restores the default random generators."""

    # NumPy takes longer to give its state than an empty call takes, so the last is used again for
    # as long as the generator's memory is the same.
    _numpy_memory = b""
    _numpy_state = b""

    def reset(self, identity: int) -> None:
        """Prepares for a new actor. `identity` is the same in all its workers."""
        np.random.seed()  # Every worker has the template's seeds at first.

    def save(self) -> list[Any]:
        bits = np.random.get_bit_generator()  # type: ignore[attr-defined, unused-ignore]
        known = type(bits) is np.random.MT19937
        memory = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES) if known else b""
        if not memory or memory != self._numpy_memory:
            state = np.random.get_state(legacy=False)
            self._numpy_state = pickle.dumps(state)
            # A normal number that is left over is not in that memory.
            self._numpy_memory = b"" if state["has_gauss"] else memory
        return [random.getstate(), self._numpy_state]

    def restore(self, saved: list[Any]) -> None:
        random.setstate(saved[0])
        np.random.set_state(pickle.loads(saved[1]))
        self._numpy_memory = b""
