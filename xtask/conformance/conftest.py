"""What several checks share, each made once: the C library, and models made by outside programs alone."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

import clients
import gpus
import smollm_gguf
import tiny
from programs import KVERN, XTASK, kvern, llama, run
from servers import serve


@pytest.fixture(scope="session")
def smollm_folder() -> Path:
    return smollm_gguf.download()


@pytest.fixture(scope="session")
def smollm(smollm_folder: Path, tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    """SmolLM2's GGUF file of a given type."""
    folder = tmp_path_factory.mktemp("smollm")

    @cache
    def file(mix: str) -> Path:
        path = folder / f"{mix}.gguf"
        if mix == "F16":
            smollm_gguf.finish(smollm_gguf.convert(smollm_folder, path))
        else:
            llama("quantize", file("F16"), path, mix)
        return path

    return file


@pytest.fixture(scope="session")
def floats(smollm: Callable[[str], Path], tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    """A real model in F16. SmolLM2's rows fall back from most types, and GPT-2's take them all."""
    gpt2 = tmp_path_factory.mktemp("gpt2") / "F16.gguf"

    @cache
    def file(name: str) -> Path:
        if name == "smollm":
            return smollm("F16")
        folder = snapshot_download("openai-community/gpt2", allow_patterns=["*.json", "model.safetensors"])
        kvern("convert", folder, gpt2, "--type", "f16")
        return gpt2

    return file


@pytest.fixture(scope="session")
def smollm_url(smollm: Callable[[str], Path]) -> Iterator[str]:
    with serve(smollm("F16"), *clients.FLAGS, "--api-key", clients.KEY) as server:
        yield server.url


@pytest.fixture(scope="session")
def thinker_url(smollm: Callable[[str], Path], tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """A server whose answers are all reasoning."""
    template = tmp_path_factory.mktemp("thinker") / "template.jinja"
    template.write_text(clients.THINKING_TEMPLATE)
    with serve(smollm("F16"), *clients.FLAGS, "--chat-template-file", template) as server:
        yield server.url


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("tiny")
    tiny.write_folder(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_gguf(tiny_folder: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("tiny") / "F16.gguf"
    tiny.write_gguf(tiny_folder, path)
    return path


@pytest.fixture(scope="session")
def libkvern(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The prefix under which the C library is installed, built as the binary is."""
    prefix = tmp_path_factory.mktemp("libkvern")
    run(XTASK, "library", prefix, *["--as-tested"] * (Path(KVERN).parent.name == "debug"))
    return prefix


@pytest.fixture(scope="session")
def simulator(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder of the libraries that stand in for a CUDA card."""
    folder = tmp_path_factory.mktemp("simulator")
    gpus.build_simulator(folder)
    return folder


@pytest.fixture(params=os.environ["KVERN_WEIGHT_TYPES"].split())
def weight_type(request: pytest.FixtureRequest) -> str:
    """Each type that kvern has, so that a new one is judged at once."""
    return str(request.param)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """List the figures that checks gave to `record_property`."""
    terminalreporter.section("figures")
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, value in report.user_properties:
            terminalreporter.line(f"{report.head_line}: {name} {value}")
