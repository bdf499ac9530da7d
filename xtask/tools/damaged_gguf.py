#!/usr/bin/env python3
"""Write damaged and harmlessly varied copies of a llama-architecture GGUF file.

Usage: damaged_gguf.py GOOD.gguf OUTDIR

OUTDIR/bad/   a loader must refuse each file and name the cause, as the file name does.
              Weights are left as sparse holes, so these take little disk.
OUTDIR/good/  each file must give the same output as GOOD.gguf. Most are full copies.
"""

import argparse
import os
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFReader
from gguf import GGUFValueType as Type

FORMATS = {Type.UINT32: "<I", Type.INT32: "<i", Type.UINT64: "<Q", Type.FLOAT32: "<f"}
HEADER_SIZE = 24
HUGE = 1 << 60
VICTIM = "blk.0.attn_q.weight"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 1000000\n" % (b"0" * 64)


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def value(kind: Type, content: str | float) -> bytes:
    """Encode a scalar or string metadata value, type tag included."""
    body = string(content) if isinstance(content, str) else struct.pack(FORMATS[kind], content)
    return struct.pack("<I", kind) + body


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    kind: int
    data: np.ndarray  # raw bytes
    shift: int = 0  # error added to the recorded offset

    def entry(self, offset: int) -> bytes:
        rank = len(self.shape)
        return string(self.name) + struct.pack(
            f"<I{rank}QIQ", rank, *self.shape, self.kind, offset + self.shift
        )


@dataclass(frozen=True)
class Model:
    metadata: dict[str, bytes]  # key -> encoded value
    tensors: list[Tensor]
    version: int = 3
    alignment: int = 32

    def with_key(self, key: str, kind: Type, content: str | float) -> "Model":
        return replace(self, metadata={**self.metadata, key: value(kind, content)})

    def without_key(self, key: str) -> "Model":
        return replace(self, metadata={k: v for k, v in self.metadata.items() if k != key})

    def with_victim(self, **changes: Any) -> "Model":  # noqa: ANN401
        return replace(self, tensors=[replace(t, **changes) if t.name == VICTIM else t for t in self.tensors])

    def padded(self, size: int) -> int:
        return size + -size % self.alignment

    def layout(self) -> tuple[bytes, list[int]]:
        """Return the bytes before the weights, and each tensor's position followed by the file size."""
        head = b"GGUF" + struct.pack("<IQQ", self.version, len(self.tensors), len(self.metadata))
        head += b"".join(string(k) + v for k, v in self.metadata.items())
        offsets = [0]
        for tensor in self.tensors:
            offsets.append(offsets[-1] + self.padded(tensor.data.size))
        head += b"".join(t.entry(offset) for t, offset in zip(self.tensors, offsets[:-1], strict=True))
        return head, [self.padded(len(head)) + offset for offset in offsets]

    def write(self, path: Path, *, weights: bool) -> Path:
        head, positions = self.layout()
        with path.open("wb") as file:
            file.write(head)
            if weights:
                for tensor, position in zip(self.tensors, positions[:-1], strict=True):
                    file.seek(position)
                    file.write(tensor.data.data)
            file.truncate(positions[-1])
        return path


def load(reader: GGUFReader) -> Model:
    # A field's parts are the key's length, the key, then the encoded value.
    fields = [f for f in reader.fields.values() if not f.name.startswith("GGUF.")]
    metadata = {f.name: b"".join(part.tobytes() for part in f.parts[2:]) for f in fields}
    tensors = [
        Tensor(t.name, tuple(map(int, t.shape)), int(t.tensor_type), t.data.reshape(-1).view(np.uint8))
        for t in reader.tensors
    ]
    return Model(metadata, tensors, alignment=int(reader.alignment))


def write_bad(model: Model, out: Path) -> None:
    foreign = {
        "empty": b"",
        "lfs_pointer": LFS_POINTER,
        "html_page": b"<!DOCTYPE html>\n<h1>404 Not Found</h1>\n",
    }
    for name, content in foreign.items():
        (out / f"{name}.gguf").write_bytes(content)

    head, positions = model.layout()
    cuts = {
        "header": 10,
        "metadata": len(head) // 2,
        "tensor_table": len(head) - 10,
        "data": positions[-2] + 1,
    }
    for name, size in cuts.items():
        os.truncate(model.write(out / f"truncated_{name}.gguf", weights=False), size)

    huge = struct.pack("<Q", HUGE)
    tokens_key = string("tokenizer.ggml.tokens")
    patches = {
        "wrong_magic": (0, b"GGUX"),
        "old_ggjt_format": (0, b"tjgg"),
        "future_version": (4, struct.pack("<I", 99)),
        "big_endian": (4, struct.pack(">I", 3)),
        "absurd_tensor_count": (8, huge),
        "absurd_key_count": (16, huge),
        "absurd_string_length": (HEADER_SIZE, huge),
        "absurd_array_length": (head.index(tokens_key) + len(tokens_key) + 8, huge),
    }
    for name, (position, content) in patches.items():
        with model.write(out / f"{name}.gguf", weights=False).open("r+b") as file:
            file.seek(position)
            file.write(content)

    victim = next(t for t in model.tensors if t.name == VICTIM)
    columns, rows = victim.shape
    edits = {
        "unknown_tensor_type": model.with_victim(kind=200),
        "offset_past_end": model.with_victim(shift=1 << 40),
        "misaligned_offset": model.with_victim(shift=1),
        "duplicate_tensor": replace(model, tensors=[*model.tensors, victim]),
        "missing_tensor": replace(model, tensors=[t for t in model.tensors if t is not victim]),
        "wrong_shape": model.with_victim(shape=(columns * 2, rows // 2)),
        "missing_key": model.without_key("llama.embedding_length"),
        "missing_tokens": model.without_key("tokenizer.ggml.tokens"),
        "wrong_key_type": model.with_key("llama.block_count", Type.STRING, "many"),
        "zero_heads": model.with_key("llama.attention.head_count", Type.UINT32, 0),
        "zero_layers": model.with_key("llama.block_count", Type.UINT32, 0),
        "absurd_layer_count": model.with_key("llama.block_count", Type.UINT32, 100_000),
        "nan_epsilon": model.with_key("llama.attention.layer_norm_rms_epsilon", Type.FLOAT32, np.nan),
        "zero_alignment": model.with_key("general.alignment", Type.UINT32, 0),
        "unknown_architecture": model.with_key("general.architecture", Type.STRING, "nonesuch"),
        "unknown_pretokenizer": model.with_key("tokenizer.ggml.pre", Type.STRING, "nonesuch"),
        "eos_beyond_vocab": model.with_key("tokenizer.ggml.eos_token_id", Type.UINT32, 10_000_000),
    }
    for name, edited in edits.items():
        edited.write(out / f"{name}.gguf", weights=False)


def write_good(model: Model, layers: int, out: Path) -> None:
    edits = {
        "version_2": replace(model, version=2),
        "alignment_64": replace(model, alignment=64).with_key("general.alignment", Type.UINT32, 64),
        "reversed_tensors": replace(model, tensors=model.tensors[::-1]),
        "reversed_keys": replace(model, metadata=dict(reversed(model.metadata.items()))),
        "extra_keys": model.with_key("vendor.note", Type.STRING, "naïve ✓").with_key(
            "llama.novel", Type.INT32, -1
        ),
        "u32_as_i32": model.with_key("llama.block_count", Type.INT32, layers),
        "u32_as_u64": model.with_key("llama.block_count", Type.UINT64, layers),
    }
    for name, edited in edits.items():
        edited.write(out / f"{name}.gguf", weights=True)

    padded = model.write(out / "trailing_padding.gguf", weights=True)
    os.truncate(padded, padded.stat().st_size + 4096)

    plain = model.write(out / "unchanged.gguf", weights=True)
    for name in ("modèle à espaces 模型.gguf", "UPPER_CASE.GGUF", "no_extension"):
        (out / name).unlink(missing_ok=True)
        os.link(plain, out / name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, metavar="GOOD.gguf")
    parser.add_argument("out", type=Path, metavar="OUTDIR")
    args = parser.parse_args()

    reader = GGUFReader(args.source)
    if "llama.block_count" not in reader.fields:
        parser.error(f"{args.source} is not a llama-architecture model")
    model = load(reader)
    for folder in ("bad", "good"):
        (args.out / folder).mkdir(parents=True, exist_ok=True)
    write_bad(model, args.out / "bad")
    write_good(model, reader.fields["llama.block_count"].contents(), args.out / "good")


if __name__ == "__main__":
    main()
