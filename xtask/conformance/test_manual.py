"""The manual's examples run as written, and its links lead somewhere. Needs curl and a C compiler."""

import os
import pty
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import pytest

import manual
from manual import PAGES, Block
from pictures import photograph
from programs import ENVIRONMENT, KVERN, ROOT, data, kvern, python_package, run
from servers import serve

RUN = ("sh", "console", "python")
DOC_TESTS = ROOT / "docs/library.md"
# The pages use the default port, which may be another program's here.
ADDRESS = "http://127.0.0.1:8080"
# Without this, curl takes a refusal for a success.
SHELL = 'set -o pipefail; curl() { command curl --silent --show-error --fail-with-body "$@"; }; '

BLOCKS = [block for page in PAGES for block in manual.blocks(page)]


def runnable(page: Path) -> list[Block]:
    return [block for block in manual.blocks(page) if block.language in RUN and not block.is_marked]


def name(page: Path) -> str:
    return page.name


def place(block: Block) -> str:
    return block.place


class Reader:
    """Follows a page from the top. A server lasts until the next one starts, as if in a second terminal."""

    def __init__(self, server: ExitStack) -> None:
        self.server, self.url = server, ""

    def follow(self, block: Block) -> None:
        if block.language == "python":
            assert self.enter(block, sys.executable, "-c", block.code).strip(), block.place
        for line, output in block.commands():
            if line.startswith("kvern serve "):
                self.server.close()
                self.url = self.server.enter_context(serve(*shlex.split(line, comments=True)[2:])).url
            else:
                printed = self.enter(block, "bash", "-c", SHELL + line)
                assert output in (None, printed), block.place

    def enter(self, block: Block, *command: str) -> str:
        """Run a command at a terminal, where a short chat has been typed ahead."""
        command = tuple(word.replace(ADDRESS, self.url) for word in command)
        keyboard, terminal = pty.openpty()
        with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
            keys.write(b"Hello\n/exit\n")
            result = subprocess.run(
                command,
                stdin=stdin,
                capture_output=True,
                text=True,
                env=ENVIRONMENT,
                timeout=300,
                check=False,
            )
        assert result.returncode == 0, (
            f"{block.place}: {command[-1].removeprefix(SHELL)}\n{result.stdout}{result.stderr}"
        )
        return result.stdout


@pytest.fixture(scope="module")
def model(smollm_folder: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("manual") / "model.gguf"
    kvern("quantize", smollm_folder, path, "Q4_0")
    return path


@pytest.fixture
def reader(model: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Reader]:
    """A reader in a folder that has the files which the pages take for granted."""
    text = " ".join((ROOT / "LICENSE-APACHE").read_text().split())
    (tmp_path / "book.txt").write_text(text)
    (tmp_path / "notes.txt").write_text(text[:800])
    (tmp_path / "model.gguf").symlink_to(model)
    (tmp_path / "speech.wav").symlink_to(data("speech.wav"))
    photograph().save(tmp_path / "photo.jpg")
    (tmp_path / "kvern").symlink_to(KVERN.resolve())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ENVIRONMENT, "PATH", f"{tmp_path}:{ENVIRONMENT['PATH']}")
    monkeypatch.setitem(ENVIRONMENT, "LLAMA_ARG_N_PREDICT", "8")
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", str(python_package()))
    # A line editor would throw away what was typed ahead.
    monkeypatch.setitem(ENVIRONMENT, "TERM", "dumb")
    with ExitStack() as server:
        yield Reader(server)


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=name)
def test_the_examples_run(page: Path, reader: Reader) -> None:
    for block in runnable(page):
        reader.follow(block)


def test_the_commands_that_are_not_run_have_real_flags() -> None:
    lines = [command.line for block in BLOCKS if block.is_marked for command in block.commands()]
    calls = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("kvern ")]
    assert calls
    for words in calls:
        # Flags and their values are parsed in order, so a wrong one fails before this is reached.
        kvern(*takewhile(lambda word: word not in ("&", "|", "<", ">"), words), "--help")


@pytest.mark.parametrize(
    "block", [block for block in BLOCKS if block.language not in RUN and not block.is_marked], ids=place
)
def test_every_other_block_is_checked_or_is_plain_text(block: Block) -> None:
    match block.language:
        case "c":
            source = f"#include <stdio.h>\n#include <kvern.h>\n{block.code}"
            flags = ["-xc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
            run("cc", *flags, "-I", ROOT / "api/c/include", "-", stdin=source.encode())
        case "rust":
            assert block.code in [test.code for test in manual.blocks(DOC_TESTS)], "it is no doc test"
        case "toml":
            assert tomllib.loads(block.code)
        case language:
            assert language == "text", "nothing runs this language: mark the block, or call it sh"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_source_paths_lead_somewhere(page: Path) -> None:
    def is_whole(link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in manual.anchors(target))

    assert [link for link in manual.links(page) if not is_whole(link)] == []
    assert [path for path in manual.source_paths(page) if not (ROOT / path).exists()] == []
