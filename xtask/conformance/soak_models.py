"""The soak on three models with memory for two, for `cargo xtask soak --three`.

Each request is for any of them, so they are loaded and unloaded all the time.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import aiohttp

from programs import Argument
from servers import serve
from soak import FLAGS, TIMEOUT, Soak, model_or_toy, pages, resident_mib

NAMES = ["rye", "oat", "spelt"]
MIB = 1 << 20
# The budget is for models. These are for the program's code, and for the requests of 64 clients.
OWN_MIB = 48


def claim(folder: Path) -> tuple[float, int]:
    """The MiB that one model claims, and the pages of its pool."""
    with serve("--models-dir", folder, *FLAGS) as server:
        server.post("/models/load", {"model": NAMES[0]})
        return server.metrics()["model_bytes"] / MIB, sum(pages(server).values())


async def soak(folder: Path, seconds: int) -> bool:
    one, pool = claim(folder)
    budget = 2.1 * one
    with serve("--models-dir", folder, "--models-memory", f"{budget:f}", *FLAGS) as server:
        async with aiohttp.ClientSession(server.url, timeout=TIMEOUT) as session:
            run, empty = Soak(server, session, NAMES), resident_mib(server)
            await run.load(seconds)
            loads, most = run.peaks["model_loads_total"], run.peaks["models_loaded"]
            run.check(f"{loads:.0f} loads, with {most:.0f} models at most", holds=loads > 3 and most == 2)
            growth = run.peaks["resident_mib"] - empty
            run.check(
                f"at most {growth:.1f} MiB more than with no model, on a budget of {budget:.1f}",
                holds=growth < budget + OWN_MIB,
            )
            await run.rest(2 * pool)
            await run.stop()
            run.count()
            return run.holds


def main(seconds: str, model: Argument | None = None) -> int:
    with model_or_toy(model) as chosen, tempfile.TemporaryDirectory() as folder:
        for name in NAMES:
            Path(folder, f"{name}.gguf").symlink_to(Path(chosen).resolve())
        return 0 if asyncio.run(soak(Path(folder), int(seconds))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
