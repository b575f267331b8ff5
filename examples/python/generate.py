"""Text generation over HTTP that outlives bad requests and dead workers. See generate_plain.py."""

from decoder import SLOTS, empty_cache, next_tokens
from server import flag_parser, in_free_slots, serve
from transformers import AutoModelForCausalLM

import regroup.torch


class Generator(regroup.torch.Actor):
    def __init__(self, name: str) -> None:
        self.model = self.weights("model", lambda: AutoModelForCausalLM.from_pretrained(name))
        self.cache = self.keep("cache", lambda: empty_cache(self.model))
        self.step([0], [0], [0])  # A spare is then as quick as the worker that it replaces.

    @regroup.batched(SLOTS)
    @regroup.writes_only(lambda slot, position, token: {"cache": [(slot, position)]})
    def step(self, slots: list[int], positions: list[int], tokens: list[int]) -> list[int]:
        return next_tokens(self.model, self.cache, slots, positions, tokens)


if __name__ == "__main__":
    flags = flag_parser().parse_args()
    # A bad request ends two workers: one in its batch, and one when it runs alone.
    with regroup.World(spares=2) as world:
        generator = world.spawn(Generator, flags.model)
        serve(flags, in_free_slots(lambda *given: generator.step(*given).result()))
