"""How a tiny model of a family is described and made, and the settings that many share."""

import json
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny

Settings = dict[str, Any]

WINDOW = 100
SIZES: Settings = {
    "vocab_size": tiny.VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}


@dataclass(frozen=True)
class Family:
    """A class, its text model's settings, and changes to them that must each be noticed."""

    name: str
    settings: Settings
    mistakes: list[Settings]
    # The settings of an image encoder, in a class that has one.
    vision: Settings | None = None
    # Whether llama.cpp has all the features that the settings use.
    in_llama_cpp: bool = True
    noise: float = tiny.NOISE
    wrapper: Settings = field(default_factory=dict)
    # How published configurations differ from what transformers saves. None removes a key.
    published: Settings = field(default_factory=dict)
    # The endings of tensors whose last two axes are swapped in published checkpoints.
    transposed: tuple[str, ...] = ()

    def write(self, folder: Path) -> transformers.PreTrainedModel:
        tiny.write_tokenizer(folder)
        torch.manual_seed(0)
        kind, text = getattr(transformers, self.name), deepcopy(SIZES | self.settings)
        if self.vision is not None:
            text = {"text_config": text, "vision_config": dict(self.vision), **self.wrapper}
        # Only the plain attention applies a soft cap and sinks.
        model = tiny.sharpened(kind(kind.config_class(**text, attn_implementation="eager")), self.noise)
        model.save_pretrained(folder, max_shard_size="500KB")
        return model

    def publish(self, folder: Path) -> None:
        """Makes a written model like the published ones."""
        change_config(folder, self.published)
        for file in folder.glob("*.safetensors") if self.transposed else ():
            tensors = {
                name: tensor.mT.contiguous() if name.endswith(self.transposed) else tensor.clone()
                for name, tensor in load_file(file).items()
            }
            save_file(tensors, file)


def change_config(folder: Path, changes: Settings) -> None:
    """Changes the text model's settings, and removes those that are given as None."""
    config = json.loads((folder / "config.json").read_bytes())
    text = config.get("text_config", config)
    for key, value in changes.items():
        text[key] = value
        if value is None:
            del text[key]
    (folder / "config.json").write_text(json.dumps(config))


def rope(theta: float, kind: str = "default", **more: object) -> Settings:
    return {"rope_type": kind, "rope_theta": theta, **more}


def with_rope(theta: float, kind: str = "default", **more: object) -> Settings:
    return {"rope_parameters": rope(theta, kind, **more)}


def two_ropes(full: Settings, sliding_theta: float) -> Settings:
    return {"rope_parameters": {"full_attention": full, "sliding_attention": rope(sliding_theta)}}


def layers(other: str, period: int, count: int) -> Settings:
    types = [other if (layer + 1) % period else "full_attention" for layer in range(count)]
    return {"num_hidden_layers": count, "layer_types": types}


LONG_HEADS: Settings = {"head_dim": 32}
SLIDING: Settings = {"sliding_window": WINDOW}
WRONG_WINDOW: Settings = {"sliding_window": WINDOW // 2}
WRONG_BASE = with_rope(500)
FEWER_EXPERTS: Settings = {"num_experts_per_tok": 1}
YARN: Settings = {"factor": 8.0, "original_max_position_embeddings": 128}
EXPERTS: Settings = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
