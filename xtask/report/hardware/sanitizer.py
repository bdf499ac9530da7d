"""NVIDIA's compute-sanitizer, on a sample of the CUDA checks."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from hardware.check import SMALL_SAMPLE, cases
from hardware.commands import Argument, Result
from hardware.part import Part

TOOLS = ("memcheck", "racecheck")
# Each is a process, so that a fault or a slow case spoils only its own.
SAMPLES = (
    ("linear Q4_K",),
    ("linear Q6_K", "gather Q6_K"),
    ("linear Q8_0", "linear F16, 27"),
    ("paged_attention F16",),
    ("paged_attention Q8_0",),
    ("norm", "rope", "softmax", "glu"),
    ("delta_rule", "causal_conv", "top_k", "route"),
)
FLAGS = ("--error-exitcode", "9", "--print-limit", "4", "--show-backtrace", "no")
PREFIX = "========= "


def find() -> str | None:
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def run(part: Part) -> None:
    setup, section, program = part.setup, part.section, find()
    if "cuda" not in setup.devices or not program:
        section.omit(
            "compute-sanitizer", "CUDA is not among the devices" if program else "it is not installed"
        )
        return
    jobs = list(product(TOOLS, [SMALL_SAMPLE] if setup.small else SAMPLES))

    def sanitize(job: tuple[str, tuple[str, ...]]) -> Result:
        tool, sample = job
        check: list[Argument] = [setup.kvern, "check", "--device", "cuda", "-t", 1]
        # kvern probes the driver with calls that may fail.
        quiet = ["--report-api-errors", "no"] if tool == "memcheck" else []
        only = [f"--only={text}" for text in sample]
        return part.attempt([program, "--tool", tool, *FLAGS, *quiet, *check, *only], 300)

    add = section.table("Tool", "Cases", "Passed", "Verdict")
    with ThreadPoolExecutor(min(setup.cores, len(SAMPLES))) as pool:
        for (tool, sample), result in zip(jobs, pool.map(sanitize, jobs), strict=True):
            names, found = "; ".join(sample), cases(result.stdout)
            said = [line for line in (result.stdout + result.stderr).splitlines() if line.startswith(PREFIX)]
            summary = re.search(r"SUMMARY: (.*)", "\n".join(said))
            passed = f"{sum(case.passed for case in found)} of {len(found)}"
            add(tool, names, passed, summary[1] if summary else result.failure or "none was given")
            if result.failure and len(said) > 2:
                # The first finding is the cause, and the last lines are only its effects.
                detail = "\n".join([f"$ {result.command}", *said[:40]])
                section.fail(f"{tool} of {names} {result.failure}", detail)
            else:
                part.succeeded(f"{tool} of {names}", result)
