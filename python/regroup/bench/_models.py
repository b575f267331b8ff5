"""GPT-2 with random weights, at full size on a GPU and small on a CPU."""

from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def gpt2(device: torch.device, large: bool) -> Any:
    layers, width, heads = (48, 1600, 25) if large else (12, 768, 12)
    config = GPT2Config(n_layer=layers, n_embd=width, n_head=heads)
    if device.type == "cpu":
        config = GPT2Config(
            n_layer=4, n_embd=256, n_head=4, vocab_size=4096, bos_token_id=0, eos_token_id=0
        )
    torch.manual_seed(0)
    with device:
        return GPT2LMHeadModel(config)
