#!/usr/bin/env python3
"""Download SmolLM2-135M-Instruct and write it as an F16 GGUF with the format's own library.

The result is a real model in a file that this project did not write. `llama-quantize`
turns it into every other type.

    pip install gguf numpy huggingface_hub
    smollm_gguf.py smol-F16.gguf
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gguf import MODEL_ARCH, GGUFWriter, LlamaFileType, SpecialVocab, TokenType, get_tensor_name_map
from huggingface_hub import snapshot_download

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def bf16_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    raw = np.memmap(path, np.uint8, "r")
    body = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(raw[8:body].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        bits = raw[body + start : body + end].view("<u2").astype(np.uint32) << 16
        yield name, bits.view(np.float32).reshape(entry["shape"])


def pair_rotary_rows(weight: np.ndarray, heads: int) -> np.ndarray:
    """GGUF's llama rotates adjacent rows of a head; transformers rotates its two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def add_vocabulary(writer: GGUFWriter, folder: Path, pre_tokenizer: str) -> None:
    """Add the byte-level BPE vocabulary in a folder's tokenizer.json."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    control = {token["content"]: token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    ids = tokenizer["model"]["vocab"] | control
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if t in control else TokenType.NORMAL for t in tokens])
    SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(value=False)


def convert(folder: Path, output: Path) -> GGUFWriter:
    """A writer that holds a BF16 llama model with SmolLM's kind of tokenizer, ready for `finish`."""
    config = json.loads((folder / "config.json").read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    writer = GGUFWriter(output, "llama")
    writer.add_file_type(LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_vocabulary(writer, folder, "smollm")

    names = get_tensor_name_map(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, original in bf16_tensors(folder / "model.safetensors"):
        role = name.split(".")[-2]
        weight = pair_rotary_rows(original, heads[role]) if role in heads else original
        stored = weight.astype(np.float16) if weight.ndim == 2 else weight
        writer.add_tensor(names[name.removesuffix(".weight")] + ".weight", stored)
    return writer


def finish(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def download() -> Path:
    return Path(snapshot_download(REPO, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write SmolLM2-135M-Instruct as an F16 GGUF file.")
    parser.add_argument("output", type=Path)
    finish(convert(download(), parser.parse_args().output))
