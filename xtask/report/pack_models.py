"""Fills the hardware report's models/ folder: a tiny model of each family, and recipes for the large ones.

`cargo xtask hardware-report` runs this, and hardware/models.py follows the recipes.
"""

import math
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import transformers
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

import synth_gguf
import tiny
from families import FAMILIES
from programs import data, kvern
from synth_gguf import SHAPES, Shape

# The smallest whose rows take K quants.
TOY = Shape(width=256, layers=2, heads=4, kv_heads=2, ffn=256, vocab=512, tied=False)
RECIPES = {
    "1b-Q4_K_M": SHAPES["llama-1b"],
    "8b-Q4_K_M": SHAPES["llama-8b"],
    "8b-Q8_0": SHAPES["llama-8b"],
    "toy-Q4_K_M": TOY,
    "toy-Q8_0": TOY,
}
POOL_BLOCKS = 4096


def write_tiny(write: Callable[[Path], object], output: Path) -> None:
    with TemporaryDirectory() as folder:
        write(Path(folder))
        floats = Path(folder, output.name)
        kvern("convert", folder, floats, "--type", "f32", "--model-name", output.stem)
        kvern("quantize", floats, output, "Q4_K_M")


def pool(kind: GGMLQuantizationType) -> np.ndarray:
    """The blocks that tensors of this type are drawn from, one to a row."""
    if kind == GGMLQuantizationType.F32:
        return np.ones((1, 1), "<f4").view(np.uint8)
    return synth_gguf.likely_blocks(kind)[:POOL_BLOCKS]


def write_recipe(shape: Shape, mix: str, output: Path) -> None:
    kinds, sizes = [], []
    with TemporaryDirectory() as folder:
        header = Path(folder, "header")
        writer = synth_gguf.describe(shape, str(header))
        for name, dimensions, kind in synth_gguf.tensors(shape, mix, pure=False):
            block_len, block_bytes = GGML_QUANT_SIZES[kind]
            kinds.append(kind)
            sizes.append(math.prod(dimensions) // block_len * block_bytes)
            writer.add_tensor_info(name, dimensions, np.dtype(np.float32), sizes[-1], raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        arrays: dict[str, Any] = {
            "header": np.fromfile(header, np.uint8),
            "kinds": [kind.name for kind in kinds],
            "sizes": sizes,
            # Decoding reads one row of the embeddings, which come first, unless they also give the logits.
            "bytes_per_token": sum(sizes if shape.tied else sizes[1:]),
        }
    arrays |= {kind.name: pool(kind) for kind in set(kinds)}
    np.savez_compressed(output, **arrays)


def main(folder: Path) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    shutil.copyfile(data("perplexity.txt"), folder / "text.txt")
    write_tiny(tiny.write_folder, folder / "llama3.gguf")
    for name, family in FAMILIES.items():
        write_tiny(family.write, folder / f"{name}.gguf")
    for name, shape in RECIPES.items():
        write_recipe(shape, name.partition("-")[2], folder / f"{name}.npz")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
