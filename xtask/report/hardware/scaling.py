"""How the CPU's prefill and decode grow from one thread to all."""

import re
from functools import cache

from hardware.models import LLAMA_1B, LLAMA_8B, Recipe
from hardware.part import Part, Rate

# Tokens of prefill and of decode: few, since one thread is slow.
LENGTHS = {LLAMA_1B: (128, 16), LLAMA_8B: (64, 6)}
TARGET = 0.8
EXPLANATION = (
    "Prefill's share is its rate for each thread, over one thread's. Decode's is the bytes of weights "
    "that it reads in a second, over what `kvern devices --perf` reads on as many threads. The target for"
    f" each is {TARGET:.0%}, and a share below it is bold. There is at most one thread for each physical "
    "core. The peak's share is that of a loop of int8 products that touches no memory: what it loses is the "
    "processor's doing, as when its clock falls or two virtual cores share a real one."
)


def thread_counts(cores: int) -> list[int]:
    """1, all, and then the powers of two between from the quickest, in case the time runs out."""
    powers = [1 << power for power in reversed(range(cores.bit_length()))]
    return list(dict.fromkeys([1, cores, *powers]))


def share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= TARGET else f"**{fraction:.0%}**"


def run(part: Part) -> None:
    setup, section = part.setup, part.section
    if "cpu" not in setup.devices:
        section.omit("scaling", "the CPU is not among the devices")
        return

    @cache
    def ceilings(threads: int) -> str:
        result = part.attempt([setup.kvern, "devices", "--perf", "-t", threads], 30)
        part.succeeded(f"Measuring the ceilings of {threads} threads", result)
        return result.stdout

    def ceiling(label: str, threads: int) -> float | None:
        found = re.search(rf"{label}, GB? a second: (\d+\.\d+)", ceilings(threads))
        return float(found[1]) if found else None

    section.say(EXPLANATION)
    for name, model in part.models([LLAMA_1B] if setup.small else LENGTHS).items():
        if not part.fits(model.stem, model, "cpu"):
            continue
        (prompt, steps), gigabytes = LENGTHS[name], Recipe(model.stem).bytes_per_token / 1e9
        titles = [f"pp{prompt}", "Share", f"tg{steps}", "GB/s", "Bandwidth", "Share", "Peak's share"]
        add = section.table(f"Threads on {model.stem}", *titles)
        alone: Rate | None = None
        for threads in thread_counts(setup.cores):
            flags = f"--device cpu -t {threads} -p {prompt} -n {steps} -r {1 if threads < 4 else 3}"
            rates = part.bench(f"{model.stem} with -t {threads}", [model, *flags.split()])
            if not rates:
                continue
            (prefill, decode), limit = rates, ceiling("memory", threads)
            alone, read = prefill if threads == 1 else alone, decode.mean * gigabytes
            kept = share(prefill.mean / threads / alone.mean) if alone else ""
            beside = [f"{limit:.1f}", share(read / limit)] if limit else ["", ""]
            peak, lone_peak = (ceiling("int8 products", count) for count in (threads, 1))
            beside.append(f"{peak / threads / lone_peak:.0%}" if peak and lone_peak else "")
            add(str(threads), f"{prefill.mean:.1f}", kept, f"{decode.mean:.1f}", f"{read:.1f}", *beside)
