"""Each family scores as it does in transformers: from safetensors, and as GGUF in kvern and in llama.cpp."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import tiny
from families import ESTABLISHED, FAMILIES
from family import Family, Settings, change_config
from programs import Record, kvern, llama, percentages
from recent_families import RECENT
from tiny import BAND

CHUNKS = 2


@dataclass
class Sample:
    name: str
    family: Family
    folder: Path
    expected: dict[int, float]


@pytest.fixture(scope="module", params=FAMILIES)
def sample(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Sample:
    family, folder = FAMILIES[request.param], tmp_path_factory.mktemp("family")
    return Sample(request.param, family, folder, tiny.perplexities(family.write(folder), folder, CHUNKS))


def distances(folder: Path, file: Path, expected: dict[int, float], *, peer: bool) -> dict[str, float]:
    kvern("convert", folder, file, "--type", "f32")
    sides = {"safetensors": (kvern, folder), "GGUF": (kvern, file)} | (
        {"llama.cpp": (llama, file)} if peer else {}
    )
    return {name: tiny.distance(program, model, expected) for name, (program, model) in sides.items()}


def changed(source: Path, copy: Path, changes: Settings) -> Path:
    shutil.copytree(source, copy, dirs_exist_ok=True)
    change_config(copy, changes)
    return copy


def test_both_sides(sample: Sample, tmp_path: Path, record_property: Record) -> None:
    peer = sample.family.in_llama_cpp and sample.name in ESTABLISHED
    found = distances(sample.folder, tmp_path / "F32.gguf", sample.expected, peer=peer)
    if sample.family.published or sample.family.transposed:
        published = shutil.copytree(sample.folder, tmp_path / "published")
        sample.family.publish(published)
        found["as published"] = tiny.distance(kvern, published, sample.expected)
    record_property("distance from transformers:", percentages(found))
    assert max(found.values()) < BAND


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name, family in RECENT.items() if family.in_llama_cpp])
def test_llama_cpp_1_scores_a_recent_family(name: str, tmp_path: Path, record_property: Record) -> None:
    """This needs `KVERN_LLAMA_CPP` to name a build of it."""
    expected = tiny.perplexities(RECENT[name].write(tmp_path), tmp_path, CHUNKS)
    kvern("convert", tmp_path, tmp_path / "F32.gguf", "--type", "f32")
    found = tiny.distance(llama, tmp_path / "F32.gguf", expected)
    record_property("distance from transformers:", f"{found:.4%}")
    assert found < BAND


def test_a_wrong_setting_fails(sample: Sample, tmp_path: Path) -> None:
    for mistake in sample.family.mistakes:
        wrong = changed(sample.folder, tmp_path, mistake)
        assert tiny.distance(kvern, wrong, sample.expected) > BAND, mistake


def test_gpt_oss_with_its_experts_in_mxfp4(tmp_path: Path, record_property: Record) -> None:
    """Both programs round what they multiply such blocks by, so the band is that of quantised types."""
    model, folder = FAMILIES["gpt-oss"].write(tmp_path), tmp_path / "packed"
    tensors = dict(model.state_dict())
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = tensors[name].shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 125, blocks.shape[:-1], dtype=torch.uint8)
        tensors.pop(name).copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    model.config.quantization_config = {"quant_method": "mxfp4"}
    model.config.save_pretrained(folder)
    tiny.write_tokenizer(folder)
    save_file(tensors, folder / "model.safetensors")
    found = distances(folder, tmp_path / "MXFP4.gguf", tiny.perplexities(model, folder, CHUNKS), peer=True)
    record_property("distance from transformers:", percentages(found))
    assert max(found.values()) < 0.015


def test_the_real_gpt2(tmp_path: Path, record_property: Record) -> None:
    folder = Path(snapshot_download("openai-community/gpt2", allow_patterns=["*.json", "model.safetensors"]))
    expected = tiny.perplexities(AutoModelForCausalLM.from_pretrained(folder), folder, 1)
    found = distances(folder, tmp_path / "F32.gguf", expected, peer=True)
    record_property("distance from transformers:", percentages(found))
    assert max(found.values()) < BAND
