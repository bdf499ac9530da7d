"""Reads the manual's pages: their fenced blocks, links and headings."""

import re
from pathlib import Path
from typing import NamedTuple

from programs import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]

# A mark stands on the line before its block, or anywhere for a whole page, and must give a reason.
BLOCK = re.compile(
    r"^(?P<mark><!-- not run: \S[^\n]* -->\n)? *```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
PAGE_MARK = re.compile(r"(?m)^<!-- no block on this page is run: \S.* -->$")


class Command(NamedTuple):
    line: str
    # What it must print, if the page shows that.
    output: str | None = None


class Block(NamedTuple):
    place: str
    language: str
    code: str
    is_marked: bool

    def commands(self) -> list[Command]:
        code = self.code.replace("\\\n", "")
        if self.language == "console":
            return [Command(*part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", code) if part]
        return [Command(line) for line in code.splitlines() if line] if self.language == "sh" else []


def blocks(page: Path) -> list[Block]:
    text = page.read_text()
    is_marked = bool(PAGE_MARK.search(text))

    def block(found: re.Match[str]) -> Block:
        line = text.count("\n", 0, found.start("code"))
        place = f"{page.relative_to(ROOT)}:{line}"
        return Block(place, found["language"], found["code"], is_marked or bool(found["mark"]))

    return [block(found) for found in BLOCK.finditer(text)]


def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text())


def links(page: Path) -> list[str]:
    """The targets of the links that stay within the repository."""
    return re.findall(r"\]\((?!\w+:)([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page)))


def source_paths(page: Path) -> list[str]:
    """The files and folders of the source that a page names, but for those with a placeholder in capitals."""
    return re.findall(r"`((?:api|apps|docs|llm|tensor|xtask)/[a-z0-9_./-]*)`", prose(page))


def anchors(page: Path) -> set[str]:
    """The names that GitHub gives the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
