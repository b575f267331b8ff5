"""generate.py without regroup. It has no batching, and on a GPU one bad request ends it for all."""

from concurrent.futures import ThreadPoolExecutor

import torch
from decoder import empty_cache, next_tokens
from server import flag_parser, in_free_slots, serve
from transformers import AutoModelForCausalLM


class Generator:
    def __init__(self, name: str) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(name).to(
            torch.accelerator.current_accelerator(True)
        )
        self.cache = empty_cache(self.model)

    def step(self, slots: list[int], positions: list[int], tokens: list[int]) -> list[int]:
        return next_tokens(self.model, self.cache, slots, positions, tokens)


if __name__ == "__main__":
    flags = flag_parser().parse_args()
    with ThreadPoolExecutor(1) as thread:
        generator = Generator(flags.model)
        serve(
            flags,
            in_free_slots(
                lambda *given: thread.submit(generator.step, *([x] for x in given)).result()[0]
            ),
        )
