"""The Markdown report. Each addition rewrites the file, so that a kill loses nothing."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# One fault can fail every command of a part, so only the first few are shown in full.
DETAILED_FAILURES = 8
MOST_WARNINGS = 40
LONGEST_LINE = 400


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(map(_row, [titles, ["---"] * len(titles), *rows]))


def code(text: str) -> str:
    return "\n".join(["```text", *(line[:LONGEST_LINE] for line in text.splitlines()), "```"])


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


@dataclass
class Section:
    """What one part found. Any thread may add to it."""

    name: str
    # Is told what was added.
    changed: Callable[[str], None]
    blocks: list[str] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: float | None = None

    def say(self, text: str) -> None:
        self.blocks.append(text)
        self.changed(text)

    def table(self, *titles: str) -> Callable[..., None]:
        """Start a table, and return the function that adds a row of cells to it."""
        index = len(self.blocks)
        self.say(table(titles, []))

        def add(*cells: str) -> None:
            self.blocks[index] += "\n" + _row(cells)
            self.changed(_row(cells))

        return add

    def fail(self, what: str, detail: str = "") -> None:
        self.failures.append((what, detail))
        self.changed(f"FAILED: {what}")

    def omit(self, what: str, why: str) -> None:
        self.omissions.append(f"{what}: {why}")
        self.changed(f"Not run: {what}: {why}")

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.changed("")

    def finish(self, seconds: float) -> None:
        self.seconds = seconds
        self.changed("")

    def render(self) -> str:
        blocks = [f"## {self.name.capitalize()}", *self.blocks]
        if self.failures:
            blocks.append("### Failures")
        for index, (what, detail) in enumerate(self.failures):
            blocks.append(f"- {what}")
            if detail and index < DETAILED_FAILURES:
                blocks.append(code(detail))
        if self.warnings:
            blocks += ["### Warnings", code("\n".join(self.warnings[:MOST_WARNINGS]))]
        if self.omissions:
            blocks += ["### Not run", "\n".join(f"- {omission}" for omission in self.omissions)]
        return "\n\n".join(blocks)


class Report:
    def __init__(self, file: Path, parts: Sequence[str], aliases: Mapping[Path, str]) -> None:
        """`aliases` gives what to write in place of some paths."""
        self.file, self.parts = file, parts
        self.aliases = {Path.home(): "~", **aliases}
        self.sections: dict[str, Section] = {}
        self.lock = threading.Lock()

    def section(self, name: str) -> Section:
        self.sections[name] = Section(name, self.save)
        self.save(f"\n## {name}")
        return self.sections[name]

    def has_failures(self) -> bool:
        return any(section.failures for section in self.sections.values())

    def summary(self) -> str:
        def row(name: str) -> list[str]:
            if name not in self.sections:
                return [name, "not begun", "", "", ""]
            section = self.sections[name]
            seconds = "unfinished" if section.seconds is None else f"{section.seconds:.0f}"
            lists = (section.failures, section.warnings, section.omissions)
            return [name, seconds, *(str(len(items)) for items in lists)]

        return table(["Part", "Seconds", "Failures", "Warnings", "Not run"], map(row, self.parts))

    def save(self, news: str) -> None:
        with self.lock:
            sections = (section.render() for section in self.sections.values())
            text = "\n\n".join(["# kvern hardware report", self.summary(), *sections])
            self.file.write_text(self.anonymous(text) + "\n", encoding="utf-8")
            if news:
                encoding = sys.stdout.encoding
                print(self.anonymous(news).encode(encoding, "replace").decode(encoding), flush=True)

    def anonymous(self, text: str) -> str:
        for path in sorted(self.aliases, key=lambda path: len(path.parts), reverse=True):
            if path != path.parent:
                text = re.sub(rf"(?<![\w.]){re.escape(str(path))}(?![\w-])", self.aliases[path], text)
        # The binary holds paths of the machine that built it.
        text = re.sub(r"/(home|Users)/[^/\s]+", "~", text)
        user = os.environ.get("USER") or os.environ.get("LOGNAME")
        return re.sub(rf"/{re.escape(user)}\b", "/USER", text) if user else text
