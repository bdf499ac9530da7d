"""NVIDIA's compiler takes every kernel, and its machine code for the hot ones is sound and lean."""

import math
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES

import synth_gguf
from machine_code import disassembled, parsed
from programs import ENVIRONMENT, KVERN, ROOT, Argument, Record, attempt

# Between them, these launch every kernel but those that differ only in an expression or a type.
SAMPLE = [
    *("linear Q4_K, 40 rows, normed", "linear F16, 130 rows, long", "linear IQ2_XS, 26 rows, gated"),
    *("expert_linear MXFP4, 29", "gather Q5_1, packed", "linear F32, 2 rows, gated", "matmul, strided"),
    *("F16, a soft cap", "Q4_0, a window", "F32, a prompt", "wide and added", "iota", "sigmoid, strided"),
    *("im2col, sparse", "softmax, strided", "causal_conv", "delta_rule", "sparse_attention F16"),
]
# A lane's share of the first operand of mma.m16n8k16.
WEIGHTS_IN_AN_MMA = 8
# From the loop of an F16 matmul that was off by up to half on an H100, though right on the simulator.
WRONG_ON_A_CARD = """
.text.matmul_prefill:
.L_x_5:
/*12b0*/       WARPGROUP.ARRIVE ;
/*12e0*/       HGMMA.64x32x16.F32 R24, R48, gdesc[UR8], R24 ;
/*1370*/       HGMMA.64x32x16.F32 R24, R52, gdesc[UR8], R24, gsb0 ;
/*13e0*/       WARPGROUP.DEPBAR.LE gsb0, 0x1 ;
/*13f0*/   @P1 BRA `(.L_x_3) ;
/*14b0*/       LDG.E.NA.128.CONSTANT R48, desc[UR20][R48.64] ;
/*1530*/       LDG.E.NA.128.CONSTANT R8, desc[UR20][R8.64] ;
.L_x_3:
/*1ce0*/       WARPGROUP.ARRIVE ;
/*1d30*/       HGMMA.64x32x16.F32 R24, R40, gdesc[UR8], R24 ;
/*1db0*/       HGMMA.64x32x16.F32 R24, R44, gdesc[UR4], R24, gsb0 ;
/*1e00*/       WARPGROUP.DEPBAR.LE gsb0, 0x1 ;
/*1e10*/       IMAD.MOV.U32 R47, RZ, RZ, R75 ;
/*1e20*/       MOV R64, R12 ;
/*1ea0*/  @!P1 BRA `(.L_x_5) ;
"""


def compiled(simulator: Path, cache: Path, capability: int, *command: Argument) -> list[Path]:
    """The machine code that a command has compiled before it finds that the simulator cannot load it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "PYTHONPATH"):
            patch.delitem(ENVIRONMENT, name, raising=False)
        settings = {
            "LD_LIBRARY_PATH": simulator / "cuda",
            "XDG_CACHE_HOME": cache,
            "CONDA_PREFIX": sys.prefix,
        }
        card = {
            "SIMULATED_CAPABILITY": capability,
            "SIMULATED_MULTIPROCESSORS": 132,
            "SIMULATED_MEMORY": 80 << 30,
        }
        for name, value in (settings | card).items():
            patch.setitem(ENVIRONMENT, name, str(value))
        result = attempt(KVERN, *command, "--device", "cuda")
    # So the compiler has warned of nothing.
    complaints = {line for line in result.stderr.decode().splitlines() if "cases failed" not in line}
    assert complaints == {"error: the cuda device failed (load the kernels): CUDA_ERROR_INVALID_IMAGE"}
    assert b"cannot compile" not in result.stdout
    return sorted(cache.glob("kvern/cuda/*"))


def write_hollow(mix: str, path: Path) -> None:
    """Llama 8B's first layers, whose weights are a hole in the file."""
    shape = replace(synth_gguf.SHAPES["llama-8b"], layers=8)
    writer, size = synth_gguf.describe(shape, str(path)), 0
    for name, dimensions, kind in synth_gguf.tensors(shape, mix, pure=False):
        block_len, block_bytes = GGML_QUANT_SIZES[kind]
        own = math.prod(dimensions) // block_len * block_bytes
        writer.add_tensor_info(name, dimensions, np.dtype(np.float32), own, raw_dtype=kind)
        size += own
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size + size + writer.data_alignment)


@pytest.mark.parametrize(
    "capability", [75, 90, *(pytest.param(it, marks=pytest.mark.exhaustive) for it in [80, 120])]
)
@pytest.mark.parametrize(
    "cases", [SAMPLE, pytest.param([""], marks=pytest.mark.exhaustive)], ids=["sample", "all"]
)
def test_every_kernel_compiles(capability: int, cases: list[str], simulator: Path, tmp_path: Path) -> None:
    files = compiled(simulator, tmp_path, capability, "check", *(f"--only={text}" for text in cases))
    images = b"".join(file.read_bytes() for file in files)
    source = "".join(file.read_text() for file in (ROOT / "tensor/cuda/src/kernels").rglob("*.cu"))
    names = re.findall(r"(?m)^(?:KERNEL|TUNED_KERNEL\(.*?\)) (\w+)\(", source)
    assert len(names) > 30
    assert [name for name in [*names, "fused"] if f".text.{name}\0".encode() not in images] == []
    assert f"sm_{capability}".encode() in images
    if capability == 90:
        kernels = list(disassembled([file for file in files if b"matmul_prefill" in file.read_bytes()]))
        assert all(kernel.count(" HGMMA") for kernel in kernels)
        assert {line for kernel in kernels for line in kernel.overwritten_operands()} == set()


def test_operands_that_change_before_their_wait_are_found() -> None:
    [wrong], [mended] = parsed(WRONG_ON_A_CARD), parsed(WRONG_ON_A_CARD.replace("gsb0, 0x1", "gsb0, 0x0"))
    assert sorted(line[2:6] for line in wrong.overwritten_operands()) == ["14b0", "1e10"]
    assert mended.overwritten_operands() == set()


def test_a_card_newer_than_the_compiler_gets_ptx(simulator: Path, tmp_path: Path) -> None:
    files = compiled(simulator, tmp_path, 990, "check", "--only", "linear Q4_K, 27")
    assert len(files) > 2
    assert all(b"\n.target sm_90\n" in file.read_bytes() for file in files)


@pytest.mark.parametrize("mix", ["Q4_K_M", pytest.param("Q8_0", marks=pytest.mark.exhaustive)])
def test_hopper_s_hot_kernels_are_lean(
    mix: str, simulator: Path, tmp_path: Path, record_property: Record
) -> None:
    write_hollow(mix, tmp_path / "model.gguf")
    kernels = list(
        disassembled(compiled(simulator, tmp_path, 90, "bench", tmp_path / "model.gguf", "-n", "0"))
    )
    matrix_instructions = {
        "matmul_decode": " HMMA",
        "matmul_prefill": " HGMMA",
        "attention_decode": " HMMA",
        "attention_prefill": " HMMA",
    }
    costs = []
    for name, instruction in matrix_instructions.items():
        variants = [kernel for kernel in kernels if kernel.name == name]
        assert variants, name
        for kernel in variants:
            assert kernel.count(r" (LDL|STL)\b") == 0, f"{name} spills"
            assert kernel.overwritten_operands() == set()
            loops = list(kernel.loops(instruction))
            assert loops, f"{name} has no tensor-core instruction in a loop"
            for loop in loops if name.startswith("matmul") else []:
                # Only scales come in narrower loads.
                assert loop.count(r"LDG\.E\.NA\.128") >= 2
                assert loop.count(r"LDG\.E\.[US](8|16)") == 0
            if name == "matmul_decode":
                costs += [loop.count(";$") / (WEIGHTS_IN_AN_MMA * loop.count(instruction)) for loop in loops]
    record_property("instructions a weight in decoding:", f"{min(costs):.2f} to {max(costs):.2f}")
    assert max(costs) <= 4
