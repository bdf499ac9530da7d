"""Times the installed `kvern` module beside the command and the server, for `cargo xtask compare-python`."""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from programs import kvern
from servers import serve

ROUNDS, TOKENS, CLIENTS = 5, 48, 8


def together(ask: Callable[[int], object]) -> float:
    """The tokens a second of all the clients."""
    start = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(ask, range(CLIENTS)))
    return CLIENTS * TOKENS / (time.monotonic() - start)


def report(what: str, ratios: list[float]) -> None:
    print(f"{what}: {statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})")


def main(path: str) -> None:
    model = importlib.import_module("kvern").Model(path, device="cpu", parallel=CLIENTS, draft_ngrams=False)
    options = {"max_tokens": TOKENS, "ignore_eos": True}

    def streamed() -> float:
        times = [time.monotonic() for event in model.stream("Hello", **options) if event.answer.tokens]
        return (TOKENS - 1) / (times[-1] - times[0])

    def benched() -> float:
        flags = ["-p", "0", "-n", str(TOKENS), "-r", "1", "--device", "cpu", "-o", "json"]
        return float(json.loads(kvern("bench", path, *flags))[0]["avg_ts"])

    report("streaming, over kvern bench", [streamed() / benched() for _ in range(ROUNDS)])
    with serve(path, "-np", str(CLIENTS), "--spec-type", "none") as server:
        ratios = [
            together(lambda client: model.complete(f"{client}", **options))
            / together(lambda client: server.post("/completion", {"prompt": f"{client}", **options}))
            for _ in range(ROUNDS)
        ]
    report("threads, over the server's clients", ratios)


if __name__ == "__main__":
    main(*sys.argv[1:])
