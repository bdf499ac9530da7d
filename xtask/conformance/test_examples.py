"""The examples of both libraries do what they say. Needs pkg-config, valgrind and dataset-fashion-mnist."""

import gzip
import json
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from programs import ENVIRONMENT, QUESTION, ROOT, Argument, Record, answer, figure, run

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
C_PRODUCT = "y = [3, 4, 7]\n"


def example(name: str, *arguments: Argument) -> str:
    # As `cargo test --workspace` builds it, which spares compiling the kernels again.
    cargo: list[Argument] = ["cargo", "build", "--manifest-path", ROOT / "Cargo.toml", "--workspace"]
    built = run(*cargo, "--example", name, "--message-format=json")
    program = json.loads(built.stdout.splitlines()[-2])["executable"]
    return run(program, *arguments).stdout.decode()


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


@pytest.fixture(params=["kvern", "kvern-static"])
def embed(
    request: pytest.FixtureRequest, libkvern: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Path:
    """The C example, built through each package. The static one gets no way to find the shared library."""
    monkeypatch.setitem(ENVIRONMENT, "PKG_CONFIG_PATH", str(libkvern / "lib/pkgconfig"))
    if request.param == "kvern":
        monkeypatch.setitem(ENVIRONMENT, "LD_LIBRARY_PATH", str(libkvern / "lib"))
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", request.param).stdout.decode())
    program = tmp_path / "embed"
    run(
        "cc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        ROOT / "api/c/examples/embed.c",
        *flags,
        "-o",
        program,
    )
    assert (b"libkvern.so.0" in run("ldd", program).stdout) == (request.param == "kvern")
    return program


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
