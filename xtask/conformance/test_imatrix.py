"""kvern's importance matrices hold what llama-imatrix's do, and each program reads the other's."""

from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFReader

from families import FAMILIES
from programs import kvern, llama, scoring
from tiny import EXACT


def tensors(path: Path) -> dict[str, np.ndarray]:
    return {tensor.name: tensor.data for tensor in GGUFReader(path).tensors}


def quantised(model: Path, *flags: str | Path) -> np.ndarray:
    out = model.with_name("Q4_1.gguf")
    kvern("quantize", model, out, "Q4_1", "--leave-output-tensor", *flags)
    return np.concatenate([data.flatten() for name, data in tensors(out).items() if "ffn_up" in name])


@pytest.fixture(scope="module", params=["qwen3", "qwen35moe"])
def model(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A model, with each program's matrices beside it."""
    folder = tmp_path_factory.mktemp("imatrix")
    model = folder / "F32.gguf"
    FAMILIES[request.param].write(folder)
    kvern("convert", folder, model, "--type", "f32")
    flags = [*scoring(model, 2), *EXACT, "--process-output"]
    kvern("imatrix", *flags, "-ub", "200", "-o", folder / "ours.gguf")
    llama("imatrix", *flags, "-o", folder / "theirs.gguf")
    llama("imatrix", *flags, "-o", folder / "theirs.dat", "--output-format", "dat")
    return model


def test_the_sums_and_counts_agree(model: Path) -> None:
    ours, theirs = (tensors(model.with_name(name)) for name in ("ours.gguf", "theirs.gguf"))
    assert ours.keys() == {name for name in theirs if name.endswith((".in_sum2", ".counts"))}
    for name, numbers in ours.items():
        # A token on the edge between two experts may go to either.
        assert np.linalg.norm(numbers - theirs[name]) < 0.01 * np.linalg.norm(numbers), name


def test_kvern_reads_both_of_llama_cpps_formats(model: Path) -> None:
    ours = quantised(model, "--imatrix", model.with_name("ours.gguf"))
    assert np.mean(ours == quantised(model)) < 0.8
    for name in ("theirs.gguf", "theirs.dat"):
        assert np.mean(ours == quantised(model, "--imatrix", model.with_name(name))) > 0.95, name


def test_llama_cpp_reads_kverns(model: Path) -> None:
    def made_with(matrix: str) -> np.ndarray:
        out = model.with_name("Q4_0.gguf")
        llama("quantize", "--imatrix", model.with_name(matrix), model, out, "Q4_0")
        return np.concatenate([data.flatten() for name, data in tensors(out).items() if "ffn_up" in name])

    assert np.mean(made_with("ours.gguf") == made_with("theirs.gguf")) > 0.95
