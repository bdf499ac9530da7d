#!/usr/bin/env python3
"""Check and time kvern on this machine, and write a Markdown report that names no user or home folder.

It needs Python 3.10 and NumPy, and exits with 1 if anything failed.
"""

import argparse
import gzip
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection
from pathlib import Path
from tempfile import TemporaryDirectory

from hardware import PACK, accuracy, check, commands, machine, profiles, sanitizer, scaling, speed, sweep
from hardware.document import Report
from hardware.models import Models
from hardware.part import Part, Setup

# In order, each with its weight in sharing out the time. The sweep can use any amount, so it comes last.
PARTS: dict[str, tuple[Callable[[Part], None], int]] = {
    "machine": (machine.run, 3),
    "models": (Part.make_all_models, 6),
    "check": (check.run, 18),
    "accuracy": (accuracy.run, 16),
    "speed": (speed.run, 20),
    "profile": (profiles.run, 5),
    "sanitizer": (sanitizer.run, 9),
    "scaling": (scaling.run, 14),
    "sweep": (sweep.run, 14),
}
# Most parts end early, so each may take this many times its share of what is left.
SLACK = 1.5
DEVICES = ("cpu", "cuda", "vulkan", "metal")


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"expected some of {','.join(choices)}")
        return [choice for choice in choices if choice in names]

    return parse


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=some_of(PARTS), default=list(PARTS), metavar="PARTS", help=f"of {','.join(PARTS)}")
    add("--devices", type=some_of(DEVICES), help=f"of {','.join(DEVICES)} [default: all real ones here]")
    add("--minutes", type=float, default=9, help="the time for all the parts [default: 9]")
    add("--out", type=Path, default=Path("hardware-report.md"), metavar="FILE", help="[default: %(default)s]")
    add("--models", type=Path, metavar="DIR", help="keep the large models and the unpacked kvern here")
    add("--kvern", type=Path, metavar="PATH", help="use this binary, and not the packed one")
    add("--small", action="store_true", help="use tiny models and sizes, to try the script itself")
    return parser.parse_args()


def unpack_kvern(folder: Path) -> Path:
    binary = folder / "kvern"
    # A file that is running cannot be written over.
    binary.unlink(missing_ok=True)
    with gzip.open(PACK / "kvern.gz") as packed, binary.open("wb") as unpacked:
        shutil.copyfileobj(packed, unpacked)
    binary.chmod(0o755)
    return binary


def run_parts(names: list[str], setup: Setup, report: Report, deadline: float) -> None:
    for index, name in enumerate(names):
        run, weight = PARTS[name]
        share = min(1, SLACK * weight / sum(PARTS[later][1] for later in names[index:]))
        started = time.monotonic()
        part = Part(setup, report.section(name), started + (deadline - started) * share)
        try:
            run(part)
        except Exception:  # noqa: BLE001 - A fault in one part must not cost the others.
            part.section.fail("The script failed", traceback.format_exc())
        part.section.finish(time.monotonic() - started)


def stop(number: int, _frame: object) -> None:
    commands.stop_all()
    sys.exit(128 + number)


def main() -> int:
    options = arguments()
    deadline = time.monotonic() + 60 * options.minutes
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    with TemporaryDirectory(prefix="kvern-report-") as temporary:
        scratch = Path(temporary).resolve()
        kept = (options.models or scratch).resolve()
        for folder in (kept, options.out.parent):
            folder.mkdir(parents=True, exist_ok=True)
        kvern = options.kvern.resolve() if options.kvern else unpack_kvern(kept)
        aliases = {kvern: "kvern", scratch: "$TMP", kept: "$MODELS", PACK: "."}
        report = Report(options.out, options.only, aliases)
        setup = Setup(kvern, Models(kept), scratch, options.devices, options.small)
        run_parts(options.only, setup, report, deadline)
    print(f"\n{report.summary()}\n\nThe report is {options.out}")
    return int(report.has_failures())


if __name__ == "__main__":
    sys.exit(main())
