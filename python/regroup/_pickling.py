"""How arguments, results and state are turned into bytes."""

import io
import marshal
import sys
from types import CodeType
from typing import Any

import cloudpickle


def _tensor(data: bytearray, dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    return (
        torch.frombuffer(data, dtype=dtype).view(shape) if data else torch.empty(shape, dtype=dtype)
    )


class _ValuePickler(cloudpickle.Pickler):
    """Sends a tensor as its elements on the CPU, so that the caller needs no GPU."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle would drop the file's name from tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(value, torch.Tensor):
            return super().reducer_override(value)
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(f"a {type(value).__name__} cannot be sent: send a plain tensor")
        plain = value.detach().cpu()
        if plain.layout != torch.strided or plain.is_quantized:
            return plain.__reduce_ex__(5)
        data = bytearray(plain.nbytes)
        _tensor(data, plain.dtype, plain.shape).copy_(plain)
        return _tensor, (data, plain.dtype, tuple(plain.shape))


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    _ValuePickler(file).dump(value)
    return file.getvalue()
