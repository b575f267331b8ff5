"""What a process has only once, and each actor needs for itself."""

import ctypes
import pickle
import random
from typing import Any

import numpy as np

_TWISTER_BYTES = 624 * 4 + 4
_PYTHONS: Any = random.getstate.__self__  # type: ignore[attr-defined]


class ProcessState:
    """Saves and restores the default random generators."""

    # A generator takes longer to give its state than an empty call takes, so the last is used again
    # for as long as the generator's memory is the same.
    _python_memory: object = None
    _python_state: object = None
    _numpy_memory = b""
    _numpy_state = b""

    def reset(self, identity: int) -> None:
        """Prepares for a new actor. `identity` is the same in all its workers."""
        np.random.seed()  # Every worker has the template's seeds at first.

    def save(self) -> list[Any]:
        return [self._of_python(), self._of_numpy()]

    def restore(self, saved: list[Any]) -> None:
        random.setstate(saved[0])
        np.random.set_state(pickle.loads(saved[1]))
        self._numpy_memory = b""

    def _of_python(self) -> object:
        memory = ctypes.string_at(id(_PYTHONS), type(_PYTHONS).__basicsize__), _PYTHONS.gauss_next
        if memory != self._python_memory:
            self._python_memory, self._python_state = memory, random.getstate()
        return self._python_state

    def _of_numpy(self) -> bytes:
        bits = np.random.get_bit_generator()  # type: ignore[attr-defined, unused-ignore]
        known = type(bits) is np.random.MT19937
        memory = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES) if known else b""
        if not memory or memory != self._numpy_memory:
            state = np.random.get_state(legacy=False)
            self._numpy_state = pickle.dumps(state)
            # A normal number that is left over is not in that memory.
            self._numpy_memory = b"" if state["has_gauss"] else memory
        return self._numpy_state
