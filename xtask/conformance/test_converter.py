"""The file that llama.cpp 1.0's own converter writes scores in kvern as its folder does in transformers."""

import sys
from pathlib import Path

import pytest

import llama_source
import tiny
from families import FAMILIES
from family import LONG_HEADS, YARN, Family, change_config, with_rope
from programs import Record, kvern, run
from samples import sampled

# The converter drops their windows, so its file is of another model.
WINDOWLESS = ["qwen2-sliding", "mistral-sliding"]
CASES = {name: family for name, family in FAMILIES.items() if name not in WINDOWLESS} | {
    # The published configuration has this key, which the converter needs.
    "gpt2": Family("GPT2LMHeadModel", {"n_ctx": 1024}, []),
    "llama3": Family("LlamaForCausalLM", {"rope_parameters": tiny.ROPE}, []),
    # As in DeepSeek-R1-0528-Qwen3-8B. The converter writes this setting, which transformers ignores.
    "qwen3-attn-factor": Family(
        "Qwen3ForCausalLM", LONG_HEADS | with_rope(1e6, "yarn", **YARN, attn_factor=0.878), []
    ),
    # transformers obeys this one. It gets the same key in GGUF, and only `truncate` hints at it.
    "qwen3-attention-factor": Family(
        "Qwen3ForCausalLM",
        LONG_HEADS | with_rope(1e6, "yarn", **YARN, attention_factor=0.878, truncate=True),
        [],
    ),
}
WITH_DRAFT_LAYERS = ["qwen35", "qwen35moe", "qwen3next", "qwen4exp"]
SAMPLE = ["qwen3-attn-factor"]


@pytest.fixture(scope="session")
def converter() -> Path:
    return llama_source.tree()


@pytest.mark.parametrize("name", sampled(CASES, SAMPLE))
def test_a_converted_family(name: str, converter: Path, tmp_path: Path, record_property: Record) -> None:
    expected = tiny.perplexities(CASES[name].write(tmp_path), tmp_path, chunks=2)
    CASES[name].publish(tmp_path)
    file, config = tmp_path / "F32.gguf", tmp_path / "config.json"
    # The converter knows this class only by its published name, and expects draft layers in some Qwens.
    config.write_text(config.read_text().replace("UnifiedForCausalLM", "UnifiedForConditionalGeneration"))
    if name == "nemotron_h":
        # transformers fills in a number of experts for this type, so the converter writes a broken file.
        change_config(tmp_path, {"model_type": "unknown"})
    flags = ["--outfile", str(file), "--outtype", "f32", *(["--no-mtp"] if name in WITH_DRAFT_LAYERS else [])]
    run(sys.executable, Path(__file__).with_name("llama_converter.py"), converter, tmp_path, *flags)
    distance = tiny.distance(kvern, file, expected)
    record_property("distance from transformers:", f"{distance:.4%}")
    assert distance < tiny.BAND
