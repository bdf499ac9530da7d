"""Loads a server with more than its KV pool and queue can hold, for `cargo xtask soak`.

The pool must fill in the first minute, and memory must stay level after the second, so a shorter run says
nothing of memory. Then the clients finish, every page must have come back, and the server gets SIGTERM
under a new load.
"""

import asyncio
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp

from programs import Argument, tool
from servers import Server, serve
from soak_clients import CONTEXT, Clients

CLIENTS, DRAIN, GROWTH = 64, 1, 0.05
# In seconds: when memory must have stopped growing, and the span of each of its medians.
SETTLED, WINDOW = 120, 10
FLAGS = ["-c", str(CONTEXT), "--kv-pool", "3072", "--max-queue", "32", "--drain-timeout", str(DRAIN)]
# A reply that is silent for this many seconds counts as lost.
SILENCE = 300
TIMEOUT = aiohttp.ClientTimeout(sock_read=SILENCE)


def resident_mib(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def pages(server: Server) -> dict[str, int]:
    metrics = server.metrics()
    return {state: int(metrics[f'kv_pages{{state="{state}"}}']) for state in ["used", "cached", "free"]}


class Soak:
    def __init__(self, server: Server, session: aiohttp.ClientSession, models: list[str]) -> None:
        self.server, self.clients, self.seeds = server, Clients(session, models), random.Random(0)
        self.holds = True
        # The highest that any sample had, of the metrics and of `resident_mib`.
        self.peaks: dict[str, float] = {}

    def check(self, figure: str, *, holds: bool) -> None:
        print("ok    " if holds else "FAILED", figure, flush=True)
        self.holds &= holds

    def start_clients(self) -> asyncio.Future[list[None]]:
        self.clients.go_on = True
        return asyncio.gather(*(self.clients.run(random.Random(self.seeds.random())) for _ in range(CLIENTS)))

    async def load(self, seconds: int) -> None:
        running, start = self.start_clients(), time.monotonic()
        filled = float("inf")
        memory: dict[int, list[float]] = {}
        while (elapsed := time.monotonic() - start) < seconds and not running.done():
            # An answer is pre-empted only when no page is left.
            sample = self.server.metrics() | {"resident_mib": resident_mib(self.server)}
            self.peaks |= {name: max(value, self.peaks.get(name, 0)) for name, value in sample.items()}
            if sample["preemptions_total"]:
                filled = min(filled, elapsed)
            # Requests in flight move single samples by several percent, so medians are compared.
            if elapsed >= SETTLED - WINDOW:
                memory.setdefault(int(elapsed / WINDOW), []).append(sample["resident_mib"])
            await asyncio.sleep(0.25)
        self.clients.go_on = False
        await running
        self.check(f"the pool was full after {filled:.1f} s", holds=filled <= 60)
        if seconds > SETTLED:
            self.check_memory(memory)

    def check_memory(self, memory: dict[int, list[float]]) -> None:
        first, *later = map(statistics.median, memory.values())
        print("resident MiB, in turn:", *(f"{median:.0f}" for median in [first, *later]))
        growth, peak = max(later) / first - 1, max(map(max, memory.values()))
        self.check(
            f"resident memory: {first:.1f} MiB at {SETTLED} s, then at most {growth:+.1%} "
            f"(medians of {WINDOW} s; the highest sample was {peak:.1f} MiB)",
            holds=growth < GROWTH,
        )

    async def rest(self, pool: int) -> None:
        # A client that has just left is noticed within a step.
        deadline = time.monotonic() + 10
        while (now := pages(self.server))["used"] and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        self.check(f"pages at rest, of {pool}: {now}", holds=now["cached"] + now["free"] == pool)
        metrics = self.server.metrics()
        left = metrics["requests_processing"] + metrics["requests_deferred"]
        self.check(f"{left:.0f} answers left in the server", holds=left == 0)
        # These include the replies to clients that did not wait for them.
        errors = sum(count for name, count in metrics.items() if 'status="5' in name)
        self.check(f"{errors:.0f} responses of 5xx before shutdown", holds=errors == 0)
        for name in ["prompt_tokens", "prompt_tokens_cached", "tokens_predicted", "preemptions"]:
            count = metrics[f"{name}_total"]
            self.check(f"{name}: {count:.0f}", holds=count > 0)

    async def stop(self) -> None:
        running = self.start_clients()
        await asyncio.sleep(2)
        self.clients.is_stopping, start = True, time.monotonic()
        self.server.process.terminate()
        status = await asyncio.to_thread(self.server.process.wait, SILENCE)
        elapsed = time.monotonic() - start
        self.clients.go_on = False
        await running
        self.check(
            f"status {status}, {elapsed:.1f} s after SIGTERM", holds=status == 0 and elapsed < DRAIN + 5
        )

    def count(self, *also: str) -> None:
        outcomes, faults = self.clients.outcomes, self.clients.faults
        # A run in which one of these never happened has not tried the server.
        needed = ["completed", "disconnected", "refused as bad", *also]
        for outcome in needed + sorted(outcomes.keys() - {*needed, "failed"}):
            self.check(f"{outcome}: {outcomes[outcome]}", holds=outcomes[outcome] > 0)
        self.check(f"lost, cut short or wrongly answered: {faults.total()}", holds=not faults)
        for fault, count in faults.most_common(10):
            print(f"{count:10} of {fault}")
        print(f"The slowest request took {self.clients.longest_wait:.1f} s, with its retries.")


async def soak(model: Argument, seconds: int) -> bool:
    with serve(model, *FLAGS) as server:
        async with aiohttp.ClientSession(server.url, timeout=TIMEOUT) as session:
            run = Soak(server, session, ["any"])
            pool = sum(pages(server).values())
            await run.load(seconds)
            await run.rest(pool)
            await run.stop()
            run.count("retried after 429")
            return run.holds


@contextmanager
def model_or_toy(model: Argument | None) -> Iterator[Argument]:
    with tempfile.TemporaryDirectory() as folder:
        if model is None:
            model = Path(folder, "toy.gguf")
            tool("synth_gguf", "toy", "Q8_0", model)
        yield model


def main(seconds: str, model: Argument | None = None) -> int:
    with model_or_toy(model) as chosen:
        return 0 if asyncio.run(soak(chosen, int(seconds))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
