"""The tiny Llama 3 scores as it does in transformers, and does not once its RoPE is wrong."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest

import tiny
from programs import Record, kvern
from tiny import BAND


@pytest.fixture(scope="module")
def expected(tiny_folder: Path) -> dict[int, float]:
    return tiny.perplexities(tiny.load(tiny_folder), tiny_folder)


@pytest.fixture
def error(expected: dict[int, float], record_property: Record) -> Callable[[Path], float]:
    def worst(model: Path) -> float:
        fraction = tiny.distance(kvern, model, expected)
        record_property("distance from transformers", f"{fraction:.5%}")
        return fraction

    return worst


def with_rope(source: Path, copy: Path, **changes: object) -> Path:
    """A copy of the model whose RoPE is changed, and spelled as before transformers 5."""
    shutil.copytree(source, copy, dirs_exist_ok=True)
    config = json.loads((source / "config.json").read_bytes())
    rope = config.pop("rope_parameters") | changes
    config |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    (copy / "config.json").write_text(json.dumps(config))
    return copy


def test_safetensors(error: Callable[[Path], float], tiny_folder: Path) -> None:
    assert error(tiny_folder) < BAND


def test_an_older_config(error: Callable[[Path], float], tiny_folder: Path, tmp_path: Path) -> None:
    assert error(with_rope(tiny_folder, tmp_path)) < BAND


def test_gguf(error: Callable[[Path], float], tiny_gguf: Path) -> None:
    assert error(tiny_gguf) < BAND


@pytest.mark.parametrize(
    ("key", "value"),
    [("rope_theta", 10_000.0), ("rope_type", "default"), ("factor", 4.0), ("high_freq_factor", 2.0)],
)
def test_a_wrong_rope_fails(
    error: Callable[[Path], float], tiny_folder: Path, tmp_path: Path, key: str, value: object
) -> None:
    assert error(with_rope(tiny_folder, tmp_path, **{key: value})) > BAND
