"""Streams generated text over HTTP. Nothing here knows of regroup.

curl -N localhost:8000 -d '{"prompt": "GPUs are", "tokens": 20}'

`prompt` is text, or a list of token ids. Each line of the answer is JSON, with `token` and `text`,
or else with `error`.
"""

import argparse
import json
import queue
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from decoder import POSITIONS, SLOTS
from transformers import AutoTokenizer

LONGEST_BODY = 1 << 16

# This takes a conversation's name, a prompt and a count, and gives so many tokens.
Stream = Callable[[str, list[int], int], Iterator[int]]


def flag_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    return parser


def in_free_slots(step: Callable[[int, int, int], int]) -> Stream:
    """`step` takes a slot, a position and a token, and waits for the next token."""
    free: queue.Queue[int] = queue.Queue()
    for slot in range(SLOTS):
        free.put(slot)

    def stream(_: str, prompt: list[int], count: int) -> Iterator[int]:
        slot, token = free.get(), 0
        try:
            for position in range(len(prompt) + count - 1):
                token = step(slot, position, prompt[position] if position < len(prompt) else token)
                if position + 1 >= len(prompt):
                    yield token
        finally:
            free.put(slot)

    return stream


def serve(flags: argparse.Namespace, stream: Stream) -> None:
    tokenizer = AutoTokenizer.from_pretrained(flags.model)

    def generate(name: str, prompt: list[int], count: int) -> Generator[object, None, None]:
        tokens, said = [], ""
        try:
            for token in stream(name, prompt, count):
                tokens.append(token)
                # A character may take several tokens.
                text = tokenizer.decode(tokens).rstrip("\ufffd")
                yield {"token": token, "text": text[len(said) :]}
                said = text
        except Exception as problem:
            yield {"error": str(problem).partition("\n")[0]}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                size = int(self.headers.get("Content-Length", 0))
                request = json.loads(self.rfile.read(size if 0 <= size <= LONGEST_BODY else 0))
                prompt, count = request["prompt"], int(request.get("tokens", 20))
                tokens = (
                    tokenizer.encode(prompt) if isinstance(prompt, str) else [*map(int, prompt)]
                )
                if not tokens or not 0 < count <= POSITIONS - len(tokens):
                    raise ValueError(f"prompt and tokens need 1 or more, and {POSITIONS} in all")
            except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as problem:
                self.send_error(400, explain=repr(problem))
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/x-ndjson")
            self.end_headers()
            with closing(generate(str(request.get("conversation", "")), tokens, count)) as lines:
                for line in lines:
                    self.wfile.write(json.dumps(line).encode() + b"\n")

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", flags.port), Handler) as server:
        print(f"listening on port {server.server_port}", flush=True)
        server.serve_forever()
