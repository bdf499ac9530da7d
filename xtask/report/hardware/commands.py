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
    timed_out: bool = False
    # It was given too little time for that to count against it.
    cut_short: bool = False

    def tail(self, lines: int = 12) -> str:
        """The command, and the end of what it printed."""
        ends = [line for text in (self.stdout, self.stderr) for line in text.splitlines()[-lines:]]
        return "\n".join([f"$ {self.command}", *ends])


def run(command: Sequence[Argument], seconds: float, variables: Mapping[str, str] | None = None) -> Result:
    words, variables = [str(word) for word in command], variables or {}
    shown = shlex.join([*(f"{name}={value}" for name, value in variables.items()), *words])
    if seconds < 1 or _stopping.is_set():
        return Result(shown, failure="had no time", timed_out=True, cut_short=True)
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
        code = _wait(process, seconds)
        stdout.seek(0)
        stderr.seek(0)
        output, messages = (file.read().decode(errors="replace") for file in (stdout, stderr))
    if code is None:
        return Result(shown, output, messages, f"was stopped after {seconds:.0f} s", timed_out=True)
    failure = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
    return Result(shown, output, messages, failure if code else None)


def stop_all() -> None:
    """Kill the running commands, and start no more."""
    _stopping.set()
    for group in list(_running):
        _kill(group)


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """The exit status, or None if the time ran out."""
    _running.add(process.pid)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        _kill(process.pid)
        # One that is stuck in a driver may never end.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
        return None
    finally:
        _running.discard(process.pid)


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
