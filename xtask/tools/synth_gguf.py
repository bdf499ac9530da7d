#!/usr/bin/env python3
"""Write a GGUF model with a real model's shapes and type mix, and random weights.

Dense inference speed does not depend on the weights' values, so these files time
like the published ones, in this project and in llama.cpp alike. Their text is noise.

    pip install gguf numpy
    synth_gguf.py llama-1b Q4_K_M llama-1b-Q4_K_M.gguf
    synth_gguf.py llama-1b IQ2_XS short-IQ2_XS.gguf --pure --layers 2

Q1_0, Q2_0 and F8_E4M3 need a newer gguf than PyPI's: put llama.cpp 1.0's gguf-py in PYTHONPATH.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFWriter, TokenType, dequantize, quantize
from gguf import GGMLQuantizationType as T


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    heads: int
    kv_heads: int
    ffn: int
    vocab: int
    tied: bool


SHAPES = {
    "llama-1b": Shape(2048, 16, 32, 8, 8192, 128256, tied=True),  # Llama 3.2 1B
    "llama-8b": Shape(4096, 32, 32, 8, 14336, 128256, tied=False),  # Llama 3.1 8B
    "toy": Shape(128, 2, 4, 2, 256, 2048, tied=False),  # So that a server's own work shows
}
DEVIATION = 0.02
# Published weights of these types fill the range of FP8, and a `.scale` beside each brings it back.
SCALED = ("NVFP4", "F8_E4M3")
# Floats are drawn this many at a time where they take a byte each.
RUN = 64


@cache
def likely_blocks(kind: T) -> np.ndarray:
    """Of many random blocks, those whose values have about the mean and deviation of real weights."""
    block_len, block_bytes = GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(256, size=(2**24 // block_len, block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        values = dequantize(blocks, kind)
        likely = (abs(values.std(1) - DEVIATION) < DEVIATION / 2) & (abs(values.mean(1)) < DEVIATION / 4)
    return np.asarray(blocks[likely])


@cache
def large_runs(kind: T) -> np.ndarray:
    """Random runs of a scaled type, in which each byte that is FP8 stands for 32 to 120, or minus that."""
    block_len, block_bytes = GGML_QUANT_SIZES[kind]
    runs = np.random.default_rng(0).integers(
        256, size=(2**16, RUN // block_len * block_bytes), dtype=np.uint8
    )
    floats, kept = (runs[:, :4], 0x0F) if kind.name == "NVFP4" else (runs, 0x8F)
    floats[:] = floats & kept | 0x60
    return runs


def random_matrix(rng: np.random.Generator, rows: int, cols: int, kind: T) -> np.ndarray:
    block_len, _ = GGML_QUANT_SIZES[kind]
    if kind.name in SCALED:
        return rng.choice(large_runs(kind), rows * cols // RUN).reshape(rows, -1)
    if block_len == 1:
        return quantize(rng.standard_normal((rows, cols), np.float32) * DEVIATION, kind)
    return rng.choice(likely_blocks(kind), rows * cols // block_len).reshape(rows, -1)


def add_vocabulary(writer: GGUFWriter, size: int) -> None:
    pieces = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    kinds = [TokenType.UNKNOWN] + [TokenType.CONTROL] * 2 + [TokenType.BYTE] * 256
    fillers = size - len(pieces)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces + [f"\u2581w{i}" for i in range(fillers)])
    writer.add_token_types(kinds + [TokenType.NORMAL] * fillers)
    writer.add_token_scores([0.0] * size)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def describe(shape: Shape, path: str) -> GGUFWriter:
    """A writer that has the model's keys, and no tensors yet."""
    writer = GGUFWriter(path, "llama")
    writer.add_context_length(32768)
    writer.add_embedding_length(shape.width)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(shape.width // shape.heads)
    writer.add_rope_freq_base(500000.0)
    add_vocabulary(writer, shape.vocab)
    return writer


def tensors(shape: Shape, mix: str, *, pure: bool) -> Iterator[tuple[str, tuple[int, ...], T]]:
    """Each one's name, dimensions and type. Those of one dimension are norms."""
    base = T.Q4_K if mix == "Q4_K_M" else T[mix]
    width, kv_width = shape.width, shape.width // shape.heads * shape.kv_heads
    output_type = base if pure or mix in ("F32", "F16", "BF16", "Q8_0") else T.Q6_K
    embedding_type = output_type if shape.tied else base
    # No scale applies to embeddings.
    yield (
        "token_embd.weight",
        (shape.vocab, width),
        T.Q8_0 if embedding_type.name in SCALED else embedding_type,
    )
    eighth = shape.layers // 8
    for i in range(shape.layers):
        wider = mix == "Q4_K_M" and (i < eighth or i >= 7 * eighth or (i - eighth) % 3 == 2)
        sensitive = T.Q6_K if wider and not pure else base
        yield f"blk.{i}.attn_norm.weight", (width,), T.F32
        yield f"blk.{i}.attn_q.weight", (width, width), base
        yield f"blk.{i}.attn_k.weight", (kv_width, width), base
        yield f"blk.{i}.attn_v.weight", (kv_width, width), sensitive
        yield f"blk.{i}.attn_output.weight", (width, width), base
        yield f"blk.{i}.ffn_norm.weight", (width,), T.F32
        yield f"blk.{i}.ffn_gate.weight", (shape.ffn, width), base
        yield f"blk.{i}.ffn_up.weight", (shape.ffn, width), base
        yield f"blk.{i}.ffn_down.weight", (width, shape.ffn), sensitive
    yield "output_norm.weight", (width,), T.F32
    if not shape.tied:
        yield "output.weight", (shape.vocab, width), output_type


def write(shape: Shape, mix: str, path: str, *, pure: bool) -> None:
    rng = np.random.default_rng(0)
    writer = describe(shape, path)
    for name, dimensions, kind in tensors(shape, mix, pure=pure):
        if len(dimensions) == 1:
            writer.add_tensor(name, np.ones(dimensions, np.float32))
        else:
            rows, cols = dimensions
            writer.add_tensor(name, random_matrix(rng, rows, cols, kind), raw_dtype=kind)
        if kind.name in SCALED:
            scale = DEVIATION / dequantize(large_runs(kind)[:256], kind).std()
            writer.add_tensor(name.replace(".weight", ".scale"), np.array([scale], np.float32))
    finish(writer)


def finish(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=["Q4_K_M", *T.__members__], metavar="mix", help="Q4_K_M, or any type")
    parser.add_argument("output")
    parser.add_argument("--pure", action="store_true", help="use no wider type for the output layer")
    parser.add_argument("--layers", type=int, help="how many, if not the shape's own")
    parser.add_argument("--vocabulary", type=int, help="how many tokens, if not the shape's own")
    args = parser.parse_args()
    shape = SHAPES[args.shape]
    shape = replace(shape, layers=args.layers or shape.layers, vocab=args.vocabulary or shape.vocab)
    write(shape, args.mix, args.output, pure=args.pure)
