"""Tensors that the gguf and safetensors packages write come back to them through the C library."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from gguf import GGMLQuantizationType, GGUFReader, GGUFWriter

import llama_source
import smollm_gguf

# Loads one file, gives the tensor called "matrix" a type, and saves another file.
Rewrite = Callable[[Path, GGMLQuantizationType, Path], None]

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.standard_normal((2, 3, 256), np.float32)
OTHERS: dict[str, np.ndarray] = {
    "three halves": RANDOM.standard_normal(3).astype(np.float16),
    "índices": np.arange(-3, 3, dtype=np.int32).reshape(3, 2),
}


@pytest.fixture
def rewrite(libkvern: Path) -> Rewrite:
    kvern = ctypes.CDLL(str(libkvern / "lib/libkvern.so"))
    kvern.kvern_last_error.restype = ctypes.c_char_p

    def through_kvern(source: Path, kind: GGMLQuantizationType, result: Path) -> None:
        weights = ctypes.c_void_p()
        assert kvern.kvern_weights_load(bytes(source), ctypes.byref(weights)) == 0, kvern.kvern_last_error()
        assert kvern.kvern_weights_convert(weights, b"matrix", int(kind)) == 0, kvern.kvern_last_error()
        assert kvern.kvern_weights_save(weights, bytes(result)) == 0, kvern.kvern_last_error()
        kvern.kvern_weights_free(weights)

    return through_kvern


def test_safetensors_in_and_gguf_out(rewrite: Rewrite, weight_type: str, tmp_path: Path) -> None:
    if weight_type not in GGMLQuantizationType.__members__:
        pytest.skip("PyPI's gguf package cannot open a file with this type")
    kind, source, result = GGMLQuantizationType[weight_type], tmp_path / "a.safetensors", tmp_path / "b.gguf"
    safetensors.numpy.save_file({"matrix": MATRIX, **OTHERS}, source)
    rewrite(source, kind, result)

    tensors = {tensor.name: tensor for tensor in GGUFReader(result).tensors}
    matrix = tensors.pop("matrix")
    assert matrix.tensor_type == kind
    values = llama_source.quants().dequantize(matrix.data, kind)
    assert values.shape == MATRIX.shape
    # Four bits leave an error of up to an eighth, and each further bit halves it.
    bits = 8 if "F16" in weight_type or "F32" in weight_type else int(re.findall(r"\d", weight_type)[0])
    assert np.sqrt(np.mean((values - MATRIX) ** 2)) < 0.125 / 2 ** (bits - 4)
    for name, expected in OTHERS.items():
        np.testing.assert_array_equal(tensors[name].data, expected, strict=True)


@pytest.mark.parametrize(("kind", "dtype"), [("F32", "float32"), ("F16", "float16"), ("BF16", "bfloat16")])
def test_gguf_in_and_safetensors_out(rewrite: Rewrite, kind: str, dtype: str, tmp_path: Path) -> None:
    source, result = tmp_path / "a.gguf", tmp_path / "b.safetensors"
    writer = GGUFWriter(source, "none")
    for name, array in {"matrix": MATRIX, **OTHERS}.items():
        writer.add_tensor(name, array)
    smollm_gguf.finish(writer)
    rewrite(source, GGMLQuantizationType[kind], result)

    expected = {name: torch.from_numpy(array) for name, array in OTHERS.items()}
    expected["matrix"] = torch.from_numpy(MATRIX).to(getattr(torch, dtype))
    torch.testing.assert_close(safetensors.torch.load_file(result), expected, rtol=0, atol=0)
