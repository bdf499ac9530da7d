"""Runs programs under a time limit, and keeps what they printed even if they are killed."""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

Argument = str | int | Path

# kvern takes settings from these, which would change what is measured.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}

_running: set[int] = set()
_stopping = threading.Event()


@dataclass(frozen=True)
class Result:
    command: str
    stdout: str = ""
    stderr: str = ""
    # How it ended, unless that was well.
    failure: str | None = None
    started: bool = True

    def tail(self, lines: int = 12) -> str:
        """The command, and the end of what it printed."""
        ends = [line for text in (self.stdout, self.stderr) for line in text.splitlines()[-lines:]]
        return "\n".join([f"$ {self.command}", *ends])


def run(command: Sequence[Argument], seconds: float, variables: Mapping[str, str] | None = None) -> Result:
    words, variables = [str(word) for word in command], variables or {}
    shown = shlex.join([*(f"{name}={value}" for name, value in variables.items()), *words])
    if seconds < 1 or _stopping.is_set():
        return Result(shown, failure="had no time left", started=False)
    # Files, since a grandchild could hold a pipe open.
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={**ENVIRONMENT, **variables},
                start_new_session=True,
            )
        except OSError as error:
            return Result(shown, failure=f"could not start: {error.strerror}")
        failure = _wait(process, seconds)
        stdout.seek(0)
        stderr.seek(0)
        output, messages = (file.read().decode(errors="replace") for file in (stdout, stderr))
    return Result(shown, output, messages, failure)


def stop_all() -> None:
    """Kill the running commands, and start no more."""
    _stopping.set()
    for group in list(_running):
        _kill(group)


def _wait(process: subprocess.Popen[bytes], seconds: float) -> str | None:
    _running.add(process.pid)
    try:
        code = process.wait(seconds)
    except subprocess.TimeoutExpired:
        _kill(process.pid)
        # One that is stuck in a driver may never end.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
        return f"was stopped after {seconds:.0f} s"
    finally:
        _running.discard(process.pid)
    if code < 0:
        return f"was killed by signal {-code}"
    return f"exited with {code}" if code else None


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
