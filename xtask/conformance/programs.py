"""Runs kvern and llama.cpp, and reads their figures."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

Argument = str | Path
# pytest's `record_property`, whose figures are listed at the end.
Record = Callable[[str, object], None]

KVERN = Path(os.environ["KVERN_BINARY"])
XTASK = Path(os.environ["KVERN_XTASK"])
# conda-forge's programs are beside this Python. A native build does the long sweeps many times sooner.
LLAMA_CPP = Path(os.environ.get("KVERN_LLAMA_CPP", Path(sys.executable).parent))
IS_NATIVE = "KVERN_LLAMA_CPP" in os.environ
ROOT = Path(__file__).parents[2]
TOOLS = ROOT / "xtask/tools"
QUESTION = "What is the capital of France?"
CONTEXT, CHUNKS = 512, 4
# The scored chunks end before this character, so no importance comes from them.
HELD_OUT = 12_000
# On a busy machine these programs can exit before their logging thread has written the result.
RESULTS = {"perplexity": "Final estimate|Maximum KLD", "embedding": r"(?m)\]\]$"}

# Both programs take settings from variables, which would change what is judged.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}
# The CPU is what is judged, unless a check takes this variable away.
NO_DRIVER = "VK_ICD_FILENAMES"
ENVIRONMENT[NO_DRIVER] = os.devnull
ENVIRONMENT["OLLAMA_MODELS"] = ENVIRONMENT["XDG_DATA_HOME"] = os.devnull


def data(name: str) -> Path:
    if "KVERN_TEST_DATA" not in os.environ:
        raise LookupError(f"set KVERN_TEST_DATA to the folder that holds {name}")
    return Path(os.environ["KVERN_TEST_DATA"], name).resolve()


def attempt(*command: Argument, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, input=stdin, capture_output=True, env=ENVIRONMENT, check=False)


def run(*command: Argument, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Run a command that must succeed."""
    result = attempt(*command, stdin=stdin)
    if result.returncode != 0:
        messages = result.stderr[-2000:].decode(errors="replace")
        raise RuntimeError(f"{' '.join(map(str, command))} ended with {result.returncode}:\n{messages}")
    return result


def kvern(*arguments: Argument, stdin: str = "") -> str:
    return run(KVERN, *arguments, stdin=stdin.encode()).stdout.decode()


def llama(program: str, *arguments: Argument) -> str:
    """All that one of llama.cpp's programs prints."""
    for _ in range(8):
        result = run(LLAMA_CPP / f"llama-{program}", *arguments)
        output = (result.stdout + result.stderr).decode(errors="replace")
        if re.search(RESULTS.get(program, ""), output):
            return output
    raise RuntimeError(f"llama-{program} never printed its result:\n{output[-2000:]}")


@cache
def built_example(name: str) -> str:
    # As `cargo test --workspace` builds it, which spares compiling the kernels again.
    cargo: list[Argument] = ["cargo", "build", "--manifest-path", ROOT / "Cargo.toml", "--workspace"]
    built = run(*cargo, "--example", name, "--message-format=json")
    return str(json.loads(built.stdout.splitlines()[-2])["executable"])


@cache
def python_package() -> Path:
    """A folder with the `kvern` package, built as the tests are. A wheel takes minutes more."""
    cargo: list[Argument] = ["cargo", "build", "--manifest-path", ROOT / "Cargo.toml", "--workspace"]
    run(*cargo, "--lib", "--example", "sampled")
    folder = XTASK.parents[1] / "python"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "api/python/python", folder)
    shutil.copy(XTASK.parents[1] / "debug/libkvern_python.so", folder / "kvern/_native.abi3.so")
    return folder


def example(name: str, *arguments: Argument) -> str:
    """What one of the workspace's Rust examples prints."""
    return run(built_example(name), *arguments).stdout.decode()


def tool(name: str, *arguments: Argument) -> str:
    return run(sys.executable, TOOLS / f"{name}.py", *arguments).stdout.decode()


def answer(model: Argument, *flags: Argument, prompt: str = QUESTION) -> str:
    """The greedy answer, without the line end that follows it."""
    return kvern("run", model, "-p", prompt, "--temp", "0", "-n", "32", *flags).removesuffix("\n")


def scoring(model: Path, chunks: int = CHUNKS) -> list[Argument]:
    """The flags with which both programs score the test text."""
    return ["-m", model, "-f", data("perplexity.txt"), "-c", str(CONTEXT), "--chunks", str(chunks)]


@cache
def imatrix(model: Path, program: Callable[..., str], chunks: int) -> list[Argument]:
    """The flags for the importance matrix that a program collects."""
    text, matrix = model.with_suffix(".txt"), model.with_suffix(f".{program.__name__}-{chunks}.gguf")
    text.write_text(data("perplexity.txt").read_text()[HELD_OUT:])
    program("imatrix", "-m", model, "-f", text, "-o", matrix, "--chunks", str(chunks), "--no-ppl")
    return ["--imatrix", matrix]


def figure(label: str, output: str) -> float:
    """The number after a label, which is a pattern."""
    found = re.search(label + r"\s*(-?\d+\.\d+)", output)
    if not found:
        raise ValueError(f"no figure for {label!r} in:\n{output[-2000:]}")
    return float(found[1])


def perplexity(output: str) -> float:
    return figure("Final estimate: PPL =", output)


def divergence(output: str) -> float:
    return figure("Mean +KLD:", output)


def percentages(fractions: dict[str, float]) -> str:
    return ", ".join(f"{name} {fraction:.4%}" for name, fraction in fractions.items())
