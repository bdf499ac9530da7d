"""An adapter changes a model as it does in PEFT: from PEFT's folder, as llama.cpp converts it, and merged."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gpus
import llama_source
import tiny
from adapters import adapted
from families import FAMILIES
from programs import KVERN, Argument, Record, attempt, data, kvern, percentages, run
from servers import serve
from tiny import BAND

# One for each way in which GGUF names, joins or reorders matrices.
SAMPLE = ["mistral-sliding", "phi3-short", "gpt2", "qwen35"]
OTHERS = ["qwen3", "qwen2", "gemma2", "gemma3", "granite", "smollm3", "olmo2", "lfm2", "nemotron_h"]
NAMES = [*SAMPLE, *(pytest.param(name, marks=pytest.mark.exhaustive) for name in OTHERS)]


def with_flags(*flags: Argument) -> Callable[..., str]:
    return lambda *arguments: kvern(*arguments, *flags)


def adapted_family(name: str, folder: Path, **options: object) -> dict[int, float]:
    """Write `model` and `adapter`, and give PEFT's perplexities."""
    (folder / "model").mkdir()
    model = adapted(FAMILIES[name].write(folder / "model"), folder / "adapter", 0.05, **options)
    return tiny.perplexities(model, folder / "model", 2)


@pytest.mark.parametrize("name", NAMES)
def test_each_family(name: str, tmp_path: Path, record_property: Record) -> None:
    expected, folder = adapted_family(name, tmp_path), tmp_path / "model"
    kvern("convert", folder, tmp_path / "F32.gguf", "--type", "f32")
    kvern("quantize", folder, tmp_path / "merged.gguf", "F32", "--lora", tmp_path / "adapter")
    applying = with_flags("--lora", tmp_path / "adapter")
    sides = {
        "folder": (applying, folder),
        "GGUF": (applying, tmp_path / "F32.gguf"),
        "merged": (kvern, tmp_path / "merged.gguf"),
    }
    found = {side: tiny.distance(program, model, expected) for side, (program, model) in sides.items()}
    record_property("distance from PEFT:", percentages(found))
    assert max(found.values()) < BAND < tiny.distance(kvern, folder, expected)


def test_the_options_that_change_scales_and_ranks(tmp_path: Path) -> None:
    options: dict[str, Any] = {
        "r": 5,
        "use_rslora": True,
        "target_modules": ["q_proj", "v_proj", "down_proj", "lm_head"],
    }
    options |= {"rank_pattern": {"v_proj": 3}, "alpha_pattern": {"layers.1.mlp.down_proj": 2}}
    expected = adapted_family("mistral-sliding", tmp_path, **options)
    halves = ",".join([f"{tmp_path}/adapter:0.25", f"{tmp_path}/adapter/adapter_config.json:0.75"])
    assert tiny.distance(with_flags("--lora-scaled", halves), tmp_path / "model", expected) < BAND


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"target_modules": ["embed_tokens"]}, "lora_embedding_A"),
    ],
)
def test_what_kvern_lacks_is_refused_by_name(options: dict[str, object], cause: str, tmp_path: Path) -> None:
    adapted(FAMILIES["qwen3"].write(tmp_path), tmp_path / "adapter", 0.05, **options)
    result = attempt(KVERN, "run", tmp_path, "--lora", tmp_path / "adapter", "-p", "a")
    assert (result.returncode, cause in result.stderr.decode()) == (1, True), result.stderr


@pytest.mark.parametrize("device", ["vulkan", pytest.param("cuda", marks=pytest.mark.exhaustive)])
def test_on_a_gpu(device: str, tmp_path: Path, simulator: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    expected = adapted_family("qwen3", tmp_path)
    gpus.provide(device, simulator, monkeypatch)
    program = with_flags("--lora", tmp_path / "adapter", "--device", device)
    assert tiny.distance(program, tmp_path / "model", {1: expected[1]}) < BAND


def test_smollm_gives_pefts_logits(
    smollm_folder: Path, smollm: Callable[[str], Path], tmp_path: Path, record_property: Record
) -> None:
    model = adapted(AutoModelForCausalLM.from_pretrained(smollm_folder, dtype=torch.float32), tmp_path, 0.02)
    tokens = AutoTokenizer.from_pretrained(smollm_folder).encode(data("perplexity.txt").read_text()[400:700])
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0].log_softmax(-1).numpy()
    converter = llama_source.tree() / "convert_lora_to_gguf.py"
    run(
        sys.executable,
        converter,
        tmp_path,
        "--base",
        smollm_folder,
        "--outfile",
        tmp_path / "a.gguf",
        "--outtype",
        "f32",
    )

    def distance(server: Any, adapter: int, scale: float) -> float:  # noqa: ANN401
        """Of the likeliest tokens' logprobs, after each of some prefixes."""
        ours, theirs = [], []
        for end in range(8, len(tokens), 8):
            body = {
                "prompt": tokens[:end],
                "n_predict": 1,
                "n_probs": 20,
                "lora": [{"id": adapter, "scale": scale}],
            }
            for likely in server.post("/completion", body)["completion_probabilities"][0]["top_logprobs"]:
                ours.append(likely["logprob"])
                theirs.append(expected[end - 1, likely["id"]])
        return float(np.linalg.norm(np.subtract(ours, theirs)) / np.linalg.norm(theirs))

    with serve(smollm("F16"), "--lora", tmp_path, "--lora", tmp_path / "a.gguf") as server:
        found = {"folder": distance(server, 0, 1), "converted": distance(server, 1, 1)}
        record_property("distance from PEFT:", percentages(found))
        assert max(found.values()) < BAND < distance(server, 0, 0.9)
