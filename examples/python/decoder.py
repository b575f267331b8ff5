"""Greedy decoding of many streams with a Hugging Face model. Nothing here knows of regroup."""

from typing import Any

import torch
from transformers import Cache

SLOTS = 16
POSITIONS = 256


def empty_cache(model: Any) -> torch.Tensor:
    """Returns room for each stream's keys and values, in which one token's lie side by side."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    shape = SLOTS, POSITIONS, config.num_hidden_layers, 2, heads, size
    return torch.zeros(shape, dtype=model.dtype, device=model.device)


class _SlotCache(Cache):
    def __init__(self, memory: torch.Tensor, slots: torch.Tensor, positions: torch.Tensor) -> None:
        super().__init__(layers=[])
        self.memory, self.slots, self.positions = memory, slots, positions

    def update(self, keys: Any, values: Any, layer: int, *unused: Any, **others: Any) -> Any:
        own = self.memory[:, :, layer]
        own[self.slots, self.positions] = torch.stack([keys, values], 1)[self.slots, :, :, 0]
        return own[:, :, 0].transpose(1, 2), own[:, :, 1].transpose(1, 2)


@torch.no_grad()
def next_tokens(
    model: Any, cache: torch.Tensor, slots: list[int], positions: list[int], tokens: list[int]
) -> list[int]:
    """Gives each of these streams its token at its position, and returns the likeliest next one.

    Every slot is computed each time, so a stream's tokens do not depend on its company.
    """
    given = torch.tensor([slots, positions, tokens], device=cache.device)
    inputs = given.new_zeros(2, SLOTS, 1)
    inputs[:, given[0], 0] = given[1:]
    visible = torch.arange(POSITIONS, device=cache.device) <= inputs[0]
    mask = torch.zeros_like(visible, dtype=cache.dtype).masked_fill_(~visible, -torch.inf)
    logits = model(
        input_ids=inputs[1],
        position_ids=inputs[0],
        attention_mask=mask[:, None, None],
        past_key_values=_SlotCache(cache, given[0], given[1]),
    ).logits
    best: list[int] = logits[given[0], -1].argmax(-1).tolist()
    return best
