"""Times a long prompt cold and after a restart, and the cost of writing, for `cargo xtask compare-disk`."""

import random
import statistics
import sys
import tempfile
import time
from typing import Any

from programs import Argument
from servers import serve

PROMPT_TOKENS, ANSWER_TOKENS = 8000, 16
# The cost is timed on many shorter prompts, as the machine's speed drifts over a long one. Each is just long
# enough to have a checkpoint written, which is the dearest case.
SHORT_TOKENS, PAIRS = 1056, 15


def request(seed: int, tokens: int, answer: int) -> dict[str, Any]:
    prompt = random.Random(seed).choices(range(300, 20_000), k=tokens)
    return {"prompt": prompt, "n_predict": answer, "n_probs": 5, "temperature": 0, "ignore_eos": True}


def first_token(model: Argument, folder: str) -> tuple[float, float, Any]:
    """The seconds to it from the request and from the start of the process, and the logprobs of an answer."""
    launched = time.monotonic()
    with serve(model, "--cache-disk", folder) as server:
        asked = time.monotonic()
        server.post("/completion", request(0, PROMPT_TOKENS, 1))
        answered = time.monotonic()
        logprobs = server.post("/completion", request(0, PROMPT_TOKENS, ANSWER_TOKENS))[
            "completion_probabilities"
        ]
        server.process.terminate()
        server.process.wait()
    return answered - asked, answered - launched, logprobs


def cost_of_writing(model: Argument, folder: str) -> list[float]:
    """For each pair of like requests, the share of throughput that the one with a disk cache lost."""
    costs = []
    with serve(model) as plain, serve(model, "--cache-disk", folder) as writing:
        for seed in range(1, PAIRS + 2):
            seconds = {}
            for server in (plain, writing)[:: 1 if seed % 2 else -1]:
                start = time.monotonic()
                server.post("/completion", request(seed, SHORT_TOKENS, ANSWER_TOKENS))
                seconds[server.url] = time.monotonic() - start
            costs.append(1 - seconds[plain.url] / seconds[writing.url])
    return costs[1:]


def main(model: Argument) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (cold, cold_launch, expected), (warm, warm_launch, found) = (
            first_token(model, folder) for _ in range(2)
        )
        print(f"first token: {cold:.2f} s cold, {warm:.2f} s after a restart, {cold / warm:.0f} times sooner")
        print(
            f"with the load: {cold_launch:.2f} s, {warm_launch:.2f} s, {cold_launch / warm_launch:.0f} times"
        )
        print(f"logprobs: {'the same' if found == expected else 'DIFFERENT'}")
        low, median, high = statistics.quantiles(cost_of_writing(model, folder))
        print(f"writing costs {median:.1%} of throughput (quartiles {low:.1%} and {high:.1%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
