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

ROUNDS, TOKENS, CLIENTS = 21, 48, 8


def together(ask: Callable[[int], object]) -> float:
    """The tokens a second of all the clients."""
    start = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(ask, range(CLIENTS)))
    return CLIENTS * TOKENS / (time.monotonic() - start)


def compare(what: str, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    """They take turns at going first."""
    ratios = []
    for turn in range(ROUNDS):
        rates = {side: side() for side in ((ours, theirs) if turn % 2 else (theirs, ours))}
        ratios.append(rates[ours] / rates[theirs])
    print(f"{what}: {statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})")


def main(path: str) -> None:
    model = importlib.import_module("kvern").Model(path, device="cpu", parallel=CLIENTS, draft_ngrams=False)
    options = {"max_tokens": TOKENS, "ignore_eos": True}

    def streamed() -> float:
        times = [time.monotonic() for event in model.stream("Hello", **options) if event.answer.tokens]
        return (TOKENS - 1) / (times[-1] - times[0])

    depth = model.chat("Hello", max_tokens=1).prompt_tokens

    def benched() -> float:
        flags = ["-p", "0", "-n", str(TOKENS), "-d", str(depth), "-r", "1", "--device", "cpu", "-o", "json"]
        return float(json.loads(kvern("bench", path, *flags))[0]["avg_ts"])

    compare("streaming, over kvern bench", streamed, benched)
    with serve(path, "-np", str(CLIENTS), "--spec-type", "none") as server:
        compare(
            "threads, over the server's clients",
            lambda: together(lambda client: model.complete(f"{client}", **options)),
            lambda: together(lambda client: server.post("/completion", {"prompt": f"{client}", **options})),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
