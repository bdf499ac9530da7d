"""`kvern check` on each device."""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hardware.document import table
from hardware.part import Part

SMALL_SAMPLE = ("linear Q4_K, 1×", "linear Q8_0, 27×", "rms_norm")  # noqa: RUF001 - The cases are named so.


@dataclass(frozen=True)
class Case:
    name: str
    passed: bool
    detail: str


def cases(output: str) -> list[Case]:
    lines = re.findall(r"(?m)^(\S.*?)  +(ok|FAILED)  +(.*)", output)
    return [Case(name, verdict == "ok", detail) for name, verdict, detail in lines]


def run(part: Part) -> None:
    setup, section = part.setup, part.section
    flags = [f"--only={text}" for text in SMALL_SAMPLE] if setup.small else []
    add = section.table("Device", "Passed", "Failed", "Ran to the end")

    def check(device: str) -> None:
        result = part.attempt([setup.kvern, "check", "--device", device, *flags], 600)
        found = cases(result.stdout)
        failed = [case for case in found if not case.passed]
        is_whole = not result.failure or " cases failed on " in result.stderr
        add(device, str(len(found) - len(failed)), str(len(failed)), "yes" if is_whole else "**no**")
        # Even when time was short, since the last case that ended points to a hang.
        if result.failure:
            section.fail(f"The check of {device} {result.failure}", result.tail())
        # After a fault on a card, every later case has the same error.
        by_error = defaultdict(list)
        for case in failed:
            by_error[case.detail].append(case.name)
        if failed:
            rows = [("; ".join(names), error) for error, names in by_error.items()]
            section.say(table([f"Cases that failed on {device}", "Error"], rows))

    # Most of the time goes to the reference interpreter, on one thread.
    with ThreadPoolExecutor() as pool:
        list(pool.map(check, setup.devices))
