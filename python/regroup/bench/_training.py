"""A training step as a transaction, beside the plain step."""

from typing import Any

import torch

import regroup.torch

from ._models import gpt2
from ._timing import in_turns


def _step(net: Any, adam: Any, batch: torch.Tensor) -> float:
    batch = batch.to(net.device)
    with torch.autocast(net.device.type, torch.bfloat16, enabled=net.device.type == "cuda"):
        loss = net(batch, labels=batch).loss
    adam.zero_grad()
    loss.backward()
    adam.step()
    return float(loss.item())


class Trainer(regroup.torch.Actor):
    def __init__(self) -> None:
        self.net = self.keep("net", lambda: gpt2(self.device, large=False))
        self.adam = self.keep("adam", lambda: torch.optim.AdamW(self.net.parameters()))

    def step(self, batch: torch.Tensor) -> float:
        return _step(self.net, self.adam, batch)


def measure(backend: str, device: torch.device) -> dict[str, float]:
    net = gpt2(device, large=False)
    adam = torch.optim.AdamW(net.parameters())
    batch = torch.randint(net.config.vocab_size, (8, 1024) if device.type == "cuda" else (2, 128))
    with regroup.World(backend=backend) as world:
        trainer = world.spawn(Trainer)
        world.await_ready(spares=True, timeout=120).result()
        plain, step = in_turns(
            [lambda: _step(net, adam, batch), lambda: trainer.step(batch).result()], 5, 6
        )
    return {"plain_train_step": plain, "train_step": step}
