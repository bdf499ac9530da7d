"""FP8 folders, and llama.cpp's converter's FP8 and NVFP4 files, score as their weights do in transformers."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, _dequantize_fp8_weight

import llama_source
import tiny
from families import FAMILIES
from family import Family, Settings
from programs import Record, kvern, percentages, run

# What a weight is saved as, by the endings of the names, and the values that those stand for.
Saved = tuple[dict[str, torch.Tensor], torch.Tensor]
Scheme = Callable[[str, torch.Tensor], Saved]

FP8, FP8_MAX = torch.float8_e4m3fn, 448
FP4 = torch.tensor(Fp8Dequantize._FP4_E2M1_LUT)  # noqa: SLF001
# Activations are rounded where they meet Q8_0 or NVFP4.
QUANTISED_BAND = 0.02
# Some axes are whole blocks of this size, and some are not.
BLOCK = [24, 48]
exhaustive = pytest.mark.exhaustive


def in_fp8(ending: str, block: list[int] | None = None, dtype: torch.dtype = torch.bfloat16) -> Scheme:
    """A scale for each block, or else one for all. transformers gives the values, and `dtype` rounds them."""

    def save(_: str, weight: torch.Tensor) -> Saved:
        sizes = zip(weight.shape[-2:], block or [], strict=False)
        grid = [*weight.shape[:-2], *(-(-length // size) for length, size in sizes)] if block else []
        scales = weight.abs().max() / FP8_MAX * (1 + 3 * torch.rand(grid))
        ones = torch.ones_like(weight).to(FP8)
        codes = (weight / _dequantize_fp8_weight(ones, scales, block, torch.float32)).to(FP8)
        values = _dequantize_fp8_weight(codes, scales, block, torch.float32).to(dtype).float()
        return {"": codes, ending: scales}, values

    return save


def in_nvfp4(_: str, weight: torch.Tensor) -> Saved:
    """As Model Optimizer saves it: a scale for the matrix, one in FP8 for each 16, and two values a byte."""
    groups, whole = weight.unflatten(1, (-1, 16)), weight.abs().max() / FP4.max() / FP8_MAX
    scales = (groups.abs().amax(-1) / FP4.max() / whole).to(FP8)
    steps = scales.float()[..., None] * whole
    codes = ((groups / steps)[..., None] - FP4).abs().argmin(-1)
    pairs = codes.flatten(1).to(torch.uint8)
    saved = {"": pairs[:, ::2] | pairs[:, 1::2] << 4, "_scale": scales, "_scale_2": whole}
    return saved, (FP4[codes] * steps).flatten(1)


def mixed(name: str, weight: torch.Tensor) -> Saved:
    """NVFP4 but for attention, as NVIDIA publishes models."""
    return (in_fp8("_scale", dtype=torch.float32) if "self_attn" in name else in_nvfp4)(name, weight)


@dataclass(frozen=True)
class Case:
    family: Family
    scheme: Scheme
    settings: Settings
    # Whether experts are saved as transformers holds them, not one by one.
    stacked: bool = False

    def write(self, folder: Path) -> dict[int, float]:
        """Returns the perplexities of the same weights in F32."""
        wide = folder / "wide"
        wide.mkdir()
        model = self.family.write(wide)
        if self.stacked:
            model.save_pretrained(wide, max_shard_size="500KB", save_original_format=False)
        index = json.loads((wide / "model.safetensors.index.json").read_bytes())["weight_map"]
        narrow = {}
        for shard in sorted(set(index.values())):
            tensors = load_file(wide / shard)
            for name, tensor in tensors.items():
                saved = {"": tensor}
                if tensor.ndim > 1 and any(part in name for part in ("_proj", ".experts.", "lm_head")):
                    saved, tensors[name] = self.scheme(name, tensor)
                    narrow[name.removesuffix(".weight") + ".input_scale"] = torch.tensor(0.5)
                narrow |= {name + ending: part for ending, part in saved.items()}
            save_file(tensors, wide / shard)
        save_file(narrow, folder / "model.safetensors")
        config = json.loads((wide / "config.json").read_bytes()) | {"quantization_config": self.settings}
        (folder / "config.json").write_text(json.dumps(config))
        tiny.write_tokenizer(folder)
        return tiny.perplexities(type(model).from_pretrained(wide, attn_implementation="eager"), folder, 2)


BLOCKS: Settings = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": BLOCK}
CHANNELS: Settings = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "config_groups": {"group_0": {"weights": {"type": "float", "num_bits": 8, "strategy": "channel"}}},
}
FOLDERS = {
    "experts": Case(FAMILIES["qwen3moe"], in_fp8("_scale_inv", BLOCK), BLOCKS),
    "stacked-experts": Case(FAMILIES["qwen3moe"], in_fp8("_scale_inv", BLOCK), BLOCKS, stacked=True),
    # Its rows and its columns are reordered.
    "qwen35": Case(FAMILIES["qwen35"], in_fp8("_scale_inv", BLOCK), BLOCKS),
    "per-tensor": Case(FAMILIES["mistral3"], in_fp8("_scale_inv"), {"quant_method": "fp8"}),
    "per-channel": Case(FAMILIES["mixtral"], in_fp8("_scale", [1, 1000]), CHANNELS),
}

# Every row is whole blocks of NVFP4. All experts are used, so that no rounding changes which.
EVERY_EXPERT: Settings = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
MIXTURE = Family("Qwen3MoeForCausalLM", FAMILIES["qwen3moe"].settings | EVERY_EXPERT, [])
CONVERTED = {
    "NVFP4": Case(MIXTURE, mixed, {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
    "F8_E4M3": Case(MIXTURE, in_fp8("_scale_inv", dtype=torch.float32), {"quant_method": "fp8"}),
}


def types(model: Path) -> set[str]:
    return {tensor["type"] for tensor in json.loads(kvern("inspect", model, "--json"))["tensors"]}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder(name: str, tmp_path: Path, record_property: Record) -> None:
    expected, file = FOLDERS[name].write(tmp_path), tmp_path / "F32.gguf"
    kvern("convert", tmp_path, file, "--type", "f32")
    found = {"GGUF": tiny.distance(kvern, file, expected), "folder": tiny.distance(kvern, tmp_path, expected)}
    record_property("distance from transformers:", percentages(found))
    assert "Q8_0" in types(tmp_path)
    assert found["GGUF"] < tiny.BAND
    assert found["folder"] < QUANTISED_BAND


@pytest.mark.parametrize(
    ("kind", "band"), [("NVFP4", QUANTISED_BAND), pytest.param("F8_E4M3", tiny.BAND, marks=exhaustive)]
)
def test_the_converter_s_file(kind: str, band: float, tmp_path: Path, record_property: Record) -> None:
    expected, file = CONVERTED[kind].write(tmp_path), tmp_path / "model.gguf"
    converter = Path(__file__).with_name("llama_converter.py")
    run(sys.executable, converter, llama_source.tree(), tmp_path, "--outfile", file)
    distance = tiny.distance(kvern, file, expected)
    record_property("distance from transformers:", f"{distance:.4%}")
    assert {kind, "F8_E4M3"} <= types(file)
    assert distance < band
