"""What PyTorch has only once in a process."""

import functools
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from .. import _process


def _modes() -> tuple[bool, torch.dtype]:
    return torch.is_grad_enabled(), torch.get_default_dtype()


_first_modes = functools.cache(_modes)


def _set_modes(grad_enabled: bool, dtype: torch.dtype) -> None:
    torch.set_grad_enabled(grad_enabled)
    torch.set_default_dtype(dtype)


class ProcessState(_process.ProcessState):
    """Adds PyTorch's generators, its grad mode and default type, and the counter of its hooks."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def reset(self, identity: int) -> None:
        super().reset(identity)
        torch.seed()
        _set_modes(*_first_modes())
        RemovableHandle.next_id = (identity + 1) << 32

    def save(self) -> list[Any]:
        states = [each.get_state().numpy().tobytes() for each in self._generators()]
        return [*super().save(), states, _modes(), RemovableHandle.next_id]

    def restore(self, saved: list[Any]) -> None:
        super().restore(saved)
        states, modes, RemovableHandle.next_id = saved[-3:]
        if len(states) != len(self._generators()):
            raise RuntimeError("the actor was saved on another backend than this world's")
        _set_modes(*modes)
        for generator, state in zip(self._generators(), states, strict=True):
            generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

    def _generators(self) -> list[torch.Generator]:
        on_gpu = self._device.type == "cuda"
        own = [torch.cuda.default_generators[self._device.index]] if on_gpu else []
        return [torch.default_generator, *own]
