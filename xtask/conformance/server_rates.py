"""Starts a server and prints the rates that its clients see, for `cargo xtask compare-server`.

Each time runs from sending the requests to their last byte, with the server's default sampling.
"""

import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from servers import Server, serve

ANSWER, PREFIX, QUESTION = 128, 2000, 16
RANDOM = random.Random(0)


def tokens(count: int) -> list[int]:
    """Ids that are ordinary text in any vocabulary."""
    return RANDOM.choices(range(300, 2000), k=count)


def seconds(server: Server, prompts: list[list[int]], length: int) -> float:
    """The time in which a client for each prompt gets `length` tokens, as a stream."""

    def ask(prompt: list[int]) -> bytes:
        body = {"prompt": prompt, "max_tokens": length, "ignore_eos": True, "stream": True}
        body["stream_options"] = {"include_usage": True}
        with closing(server.connect()) as connection:
            connection.request("POST", "/v1/completions", json.dumps(body))
            return connection.getresponse().read()

    with ThreadPoolExecutor(len(prompts)) as clients:
        start = time.perf_counter()
        streams = list(clients.map(ask, prompts))
        elapsed = time.perf_counter() - start
    for stream in streams:
        assert f'"completion_tokens":{length},'.encode() in stream, stream[-500:]
    return elapsed


def main(model: str, threads: str) -> None:
    with serve(model, "-t", threads, "-c", "4096") as server:
        # The first steps read the weights from disk.
        seconds(server, [tokens(1) for _ in range(8)], 4)
        # A prompt of one token makes the same steps as llama-bench's tg128.
        for name, clients in [("1 client", 1), ("8 clients", 8)]:
            elapsed = seconds(server, [tokens(1) for _ in range(clients)], ANSWER)
            print(f"{name}, tokens a second: {clients * ANSWER / elapsed}")
        prefix = tokens(PREFIX)
        for name in ["new", "repeated"]:
            elapsed = seconds(server, [prefix + tokens(QUESTION)], 1)
            print(f"{name} prefix, prompt tokens a second: {(PREFIX + QUESTION) / elapsed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
