"""Each block format decodes to the numbers that llama.cpp's gguf package gives."""

import numpy as np

import llama_source
from programs import XTASK, run


def test_random_blocks(weight_type: str) -> None:
    """Random bytes reach what an encoder never writes, such as negative, tiny and infinite scales."""
    quants = llama_source.quants()
    kind = quants.GGMLQuantizationType[weight_type]
    _, block_bytes = quants.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).bytes(4096 * block_bytes)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = quants.dequantize(np.frombuffer(blocks, np.uint8), kind)
    decoded = run(XTASK, "decode", weight_type, stdin=blocks).stdout
    np.testing.assert_array_equal(np.frombuffer(decoded, "<f4"), expected, strict=True)
