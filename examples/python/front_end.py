"""generate.py as the front end of a served world. Kill it: the model and its conversations stay.

regroup serve --socket /tmp/gpu.sock --spares 2 &
python front_end.py --connect /tmp/gpu.sock &
curl -N localhost:8000 -d '{"conversation": "one", "prompt": "GPUs are", "tokens": 200}'

Send the same request again to go on with an answer that was cut off. A prompt that continues a
conversation computes only what is new.
"""

import os
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from decoder import SLOTS
from generate import Generator
from server import flag_parser, serve

import regroup


@dataclass
class Conversation:
    slot: int
    prompt: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    # The cache has this many of the tokens.
    cached: int = 0


class Conversations(Generator):
    """Keeps the latest conversations, by name, one in each slot of the cache."""

    @regroup.writes_only(lambda name, prompt: {})
    def open(self, name: str, prompt: list[int]) -> Conversation:
        if name not in self.state:
            oldest = len(self.state) == SLOTS and self.state.pop(next(iter(self.state)))
            self.state[name] = Conversation(oldest.slot if oldest else len(self.state))
        own = self.state[name] = self.state.pop(name)
        if prompt != own.prompt:
            same = os.path.commonprefix([own.tokens[: own.cached], prompt[:-1]])
            own.prompt, own.tokens, own.cached = prompt, prompt.copy(), len(same)
        return own

    @regroup.batched(SLOTS)
    @regroup.writes_only(lambda name, slot, position: {"cache": [(slot, position)]})
    def advance(self, names: list[str], slots: list[int], positions: list[int]) -> list[int]:
        owns = [self.state.get(name, False) for name in names]
        if any(not own or own.slot != slot for own, slot in zip(owns, slots, strict=True)):
            raise LookupError("the conversation has made room for others: send it again")
        given = [own.tokens[position] for own, position in zip(owns, positions, strict=True)]
        tokens = self.step(slots, positions, given)
        for name, own, position, token in zip(names, owns, positions, tokens, strict=True):
            own.cached = max(own.cached, position + 1)
            own.tokens += [token] * (position + 1 == len(own.tokens))
            self.state[name] = self.state.pop(name)
        return tokens


if __name__ == "__main__":
    parser = flag_parser()
    parser.add_argument("--connect", required=True, help="the socket of regroup serve")
    flags = parser.parse_args()
    room = threading.Semaphore(SLOTS)

    def stream(name: str, prompt: list[int], count: int) -> Iterator[int]:
        name = name or str(uuid.uuid4())
        with room:
            own = model.open(name, prompt).result()
            yield from own.tokens[len(prompt) :][:count]
            for position in range(own.cached, len(prompt) + count - 1):
                token = model.advance(name, own.slot, position).result()
                if position + 1 >= len(prompt):
                    yield token

    with regroup.connect(flags.connect) as world:
        try:
            model = world.find_actor("model")
        except regroup.Error as problem:
            if problem.code != "not_found":
                raise
            model = world.spawn(Conversations.options(name="model"), flags.model)
        serve(flags, stream)
