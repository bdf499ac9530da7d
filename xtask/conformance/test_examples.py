"""The examples of both libraries do what they say. Needs pkg-config, valgrind and dataset-fashion-mnist."""

import gzip
import json
import re
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import safetensors.numpy

from pictures import photograph
from programs import ENVIRONMENT, QUESTION, ROOT, Record, answer, data, example, figure, kvern, run
from seers import SEERS

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
C_PRODUCT = "y = [3, 4, 7]\n"


def test_matrix_product() -> None:
    product = np.arange(1.0, 7).reshape(2, 3) @ np.arange(7.0, 13).reshape(3, 2)
    assert example("matrix_product").splitlines() == [str(row) for row in product.tolist()]


def test_chat_answers_as_the_command_does(smollm_folder: Path) -> None:
    first, second = example("chat", smollm_folder, QUESTION, "And of Germany?").split("\n", 1)
    assert first.startswith(answer(smollm_folder))
    assert "Berlin" in second


def test_the_classifier_reaches_87_percent(tmp_path: Path, record_property: Record) -> None:
    file = tmp_path / "clothes.safetensors"
    output = example("fashion_mnist", FASHION_MNIST, file)
    accuracy = figure("test accuracy:", output)
    record_property("accuracy", accuracy)
    assert accuracy >= 0.87

    saved = safetensors.numpy.load_file(file)
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header)
        for name, header in [("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8)]
    )
    hidden = np.maximum(images.reshape(-1, 784) / 255 @ saved["hidden.weight"] + saved["hidden.bias"], 0)
    guesses = (hidden @ saved["classes.weight"] + saved["classes.bias"]).argmax(axis=1)
    assert np.mean(guesses == labels) == pytest.approx(accuracy, abs=3e-4)


def test_a_tool_is_called(smollm_folder: Path) -> None:
    call, reply = example("tool_call", smollm_folder).removeprefix("weather ").split("}\n", 1)
    assert json.loads(call + "}") == {"city": "Paris"}
    assert reply.strip()


def test_a_schema_is_filled(smollm_folder: Path) -> None:
    france, italy = documents(example("json_schema", smollm_folder, "France", "Italy"))
    assert france["capital"] == "Paris" != italy["capital"]
    assert isinstance(italy["in_europe"], bool)


def cosine_from_the_command() -> float:
    rye, barley = json.loads(kvern("embed", EMBEDDER, "-p", "rye\nbarley", "--embd-output-format", "array"))
    return float(np.dot(rye, barley))


def test_texts_are_embedded_and_ranked() -> None:
    def scores(*arguments: str) -> list[float]:
        return [float(line.split()[0]) for line in example("embeddings", *arguments).splitlines()]

    barley, oslo = scores(EMBEDDER, "rye", "barley", "Oslo")
    assert barley == pytest.approx(cosine_from_the_command(), abs=1e-4)
    assert barley > oslo
    town, grain = scores(RERANKER, "What is rye?", "Oslo is a town.", "Rye is a grain.")
    assert town < 0 < grain


def documents(text: str) -> list[Any]:
    """The JSON objects in a text, none of which holds another."""
    return [json.loads(found) for found in re.findall(r"\{[^}]*\}", text)]


@pytest.fixture
def build(libkvern: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Path]:
    """Builds a C example through a package. The static one gets no way to find the shared library."""

    def built(name: str, package: str = "kvern", *first_flags: str) -> Path:
        monkeypatch.setitem(ENVIRONMENT, "PKG_CONFIG_PATH", str(libkvern / "lib/pkgconfig"))
        if package == "kvern":
            monkeypatch.setitem(ENVIRONMENT, "LD_LIBRARY_PATH", str(libkvern / "lib"))
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", package).stdout.decode())
        source, program = ROOT / f"api/c/examples/{name}.c", tmp_path / name
        run("cc", "-std=c99", "-Wall", "-Wextra", "-Werror", source, *first_flags, *flags, "-o", program)
        assert (b"libkvern.so" in run("ldd", program).stdout) == (package == "kvern")
        return program

    return built


@pytest.fixture(params=["kvern", "kvern-static"])
def embed(request: pytest.FixtureRequest, build: Callable[..., Path]) -> Path:
    return build("embed", request.param)


def test_c_calls_a_tool_fills_a_schema_and_embeds(build: Callable[..., Path], smollm_folder: Path) -> None:
    output = run(build("assistant"), smollm_folder, EMBEDDER).stdout.decode()
    assert output.startswith("weather {")
    assert documents(output) == [{"city": "Paris"}, {"city": "Rome"}]
    assert figure("cosine", output) == pytest.approx(cosine_from_the_command(), abs=1e-4)


def test_c_sees_and_transcribes(build: Callable[..., Path], tmp_path: Path) -> None:
    folder, picture = tmp_path / "seer", tmp_path / "cat.png"
    SEERS["idefics3"].write(folder)
    photograph(size=(60, 40)).save(picture)
    output = run(build("media"), folder, picture, "openai/whisper-tiny", data("speech.wav")).stdout.decode()
    shown, said = output.split("    0.00 en ")
    assert shown == example("picture", folder, picture)
    assert said.startswith("And so my fellow Americans")


def test_c_works_with_the_first_releases_header(build: Callable[..., Path], smollm_folder: Path) -> None:
    program = build("embed", "kvern", f"-I{Path(__file__).with_name('first_release')}")
    assert run(program, smollm_folder, QUESTION).stdout.decode() == f"{C_PRODUCT}{answer(smollm_folder)}\n"


def test_c_answers_as_the_command_does(embed: Path, smollm: Callable[[str], Path]) -> None:
    result = run(embed, smollm("Q4_0"), QUESTION)
    assert (result.stdout.decode(), result.stderr) == (f"{C_PRODUCT}{answer(smollm('Q4_0'))}\n", b"")


def test_c_is_clean_under_valgrind(embed: Path, tiny_folder: Path, tmp_path: Path) -> None:
    model = shutil.copytree(tiny_folder, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")
    # Without fair scheduling, a thread that spins can keep the others waiting.
    valgrind = ["valgrind", "--fair-sched=yes", "--leak-check=full", "--num-callers=24", "--error-exitcode=1"]
    result = run(*valgrind, f"--suppressions={ROOT}/api/c/valgrind.supp", embed, model, QUESTION)
    assert result.stdout.decode().removeprefix(C_PRODUCT).strip()
    assert b"ERROR SUMMARY: 0 errors" in result.stderr


def test_the_header_is_also_cpp(libkvern: Path) -> None:
    run("c++", "-xc++", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", libkvern / "include/kvern.h")
