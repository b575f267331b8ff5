"""Streams generated text over HTTP. Nothing here knows of regroup.

curl -N localhost:8000 -d '{"prompt": "GPUs are", "tokens": 20}'

`prompt` is text, or a list of token ids. Each line of the answer is JSON, with `token` and `text`,
or else with `error`.
"""

import argparse
import json
import queue
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from decoder import POSITIONS, SLOTS
from transformers import AutoTokenizer

LONGEST_BODY = 1 << 16


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    return parser.parse_args()


def serve(flags: argparse.Namespace, step: Callable[[int, int, int], int]) -> None:
    """`step` takes a slot, a position and a token, and waits for the next token."""
    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    free: queue.Queue[int] = queue.Queue()
    for slot in range(SLOTS):
        free.put(slot)

    def generate(slot: int, tokens: list[int], count: int) -> Iterator[dict[str, object]]:
        first, said = len(tokens), ""
        try:
            for position in range(first + count - 1):
                token = step(slot, position, tokens[position])
                if position + 1 == len(tokens):
                    tokens.append(token)
                    # A character may take several tokens.
                    text = tokenizer.decode(tokens[first:]).rstrip("\ufffd")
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
            slot = free.get()
            try:
                self.send_response(200)
                self.send_header("Content-Type", "application/x-ndjson")
                self.end_headers()
                for line in generate(slot, tokens, count):
                    self.wfile.write(json.dumps(line).encode() + b"\n")
            finally:
                free.put(slot)

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", flags.port), Handler) as server:
        print(f"listening on port {server.server_port}", flush=True)
        server.serve_forever()
