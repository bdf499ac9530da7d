"""Adds a vision encoder to a model's GGUF file, with the names and keys of Ollama's published files."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFReader, GGUFValueType, GGUFWriter
from safetensors.numpy import load_file

COUNTS = {
    "num_hidden_layers": "block_count",
    "depth": "block_count",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_heads": "attention.head_count",
    "image_size": "image_size",
    "patch_size": "patch_size",
    "spatial_merge_size": "spatial_merge_size",
}


class Variant(NamedTuple):
    """Pairs of words: a part of a name in transformers, and what it becomes."""

    names: str

    def rename(self, name: str) -> str:
        words, name = self.names.split(), name.removeprefix("model.")
        for old, new in zip(words[::2], words[1::2], strict=True):
            name = name.replace(old, new)
        return name

    def join(self, text: Path, folder: Path, out: Path) -> None:
        model, config = GGUFReader(text), json.loads((folder / "config.json").read_bytes())
        architecture = model.fields["general.architecture"].contents()
        writer = GGUFWriter(out, architecture)
        for key, field in model.fields.items():
            if not key.startswith("GGUF.") and key != "general.architecture":
                inner = field.types[-1] if field.types[0] == GGUFValueType.ARRAY else None
                writer.add_key_value(key, field.contents(), field.types[0], inner)
        for tensor in model.tensors:
            writer.add_tensor(tensor.name, tensor.data)

        describe(writer, architecture, config)
        for name, weights in load_file(folder / "model.safetensors").items():
            if self.rename(name).startswith(("v.", "mm.")):
                add(writer, self.rename(name), weights, config["vision_config"]["patch_size"])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def describe(writer: GGUFWriter, architecture: str, config: dict[str, Any]) -> None:
    vision = config["vision_config"]
    for theirs, key in COUNTS.items():
        if theirs in vision:
            writer.add_uint32(f"{architecture}.vision.{key}", vision[theirs])
    writer.add_float32(
        f"{architecture}.vision.attention.layer_norm_epsilon",
        1e-5 if architecture == "mistral3" else 1e-6,
    )
    if "deepstack_visual_indexes" in vision:
        writer.add_array(
            f"{architecture}.vision.deepstack_visual_indexes", vision["deepstack_visual_indexes"]
        )
    if "spatial_merge_size" in config:
        writer.add_uint32(f"{architecture}.spatial_merge_size", config["spatial_merge_size"])
    if architecture == "gemma3":
        # The published model has the usual factor, and Ollama no key for it.
        writer.add_uint32("gemma3.vision.projector.scale_factor", 2)


def add(writer: GGUFWriter, name: str, weights: np.ndarray, patch: int) -> None:
    if "attn_qkv" in name:
        for letter, part in zip("qkv", np.split(weights, 3), strict=True):
            writer.add_tensor(name.replace("qkv", letter), part)
    elif name == "v.patch_embed.weight":
        writer.add_tensor(name, weights.reshape(-1, *weights.shape[2:]))
    elif name == "v.patch_embd.weight":
        writer.add_tensor(name, weights.reshape(-1, patch, patch, 3).transpose(0, 3, 1, 2).copy())
    else:
        writer.add_tensor(name, np.atleast_1d(weights + 1 if "soft_emb_norm" in name else weights))


PROJECTIONS = "q_proj attn_q k_proj attn_k v_proj attn_v gate_proj ffn_gate up_proj ffn_up down_proj ffn_down"
QWEN = Variant(
    "visual v patch_embed.proj patch_embed blocks blk attn.qkv attn_qkv attn.proj attn_out merger_list merger"
)
GEMMA_4 = Variant(
    f"""vision_tower v .linear. . encoder.layers blk .self_attn. . .mlp. . {PROJECTIONS} o_proj attn_out
    q_norm attn_q_norm k_norm attn_k_norm input_layernorm ln1 post_attention_layernorm attn_post_norm
    pre_feedforward_layernorm ln2 post_feedforward_layernorm ffn_post_norm
    patch_embedder.input_proj patch_embd patch_embedder.position_embedding_table position_embd.weight
    embed_vision.embedding_projection mm.input_projection"""
)
VARIANTS = {
    "qwen3vl": QWEN,
    "qwen35": QWEN,
    "gemma3": Variant(
        f"""vision_tower v .vision_model. . .embeddings. . encoder.layers blk .self_attn. . {PROJECTIONS}
        out_proj attn_output projection_weight projection.weight multi_modal_projector mm"""
    ),
    "gemma4-small": GEMMA_4,
    "mistral3": Variant(
        f"""vision_tower v transformer.layers blk ln_pre encoder_norm attention_norm attn_norm .attention. .
        .feed_forward. . {PROJECTIONS} o_proj attn_output multi_modal_projector mm"""
    ),
}
