#!/usr/bin/env python3
"""Write a tiny GGUF model that wants to say one given text.

No small model writes tool calls or reasoning as the large ones do. This one does, slips included,
and it runs under the real sampler, grammars and parsers. It is a GPT-2 whose position table alone
picks the next token. Its vocabulary is the 256 bytes and the markers of the common templates.

    reciter.py out.gguf 'Add them.</think>Seven.' --start 57    # 57 is the prompt's length
"""

import argparse
import re
from pathlib import Path

import gguf
import numpy as np

CONTROL = [
    *("<|im_end|>", "<|im_start|>", "<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>"),
    *("<|call|>", "<|return|>", "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]", "<|eom|>", "<|tool_call|>"),
    *("<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>"),
    *("<|tool_call_end|>", "<|tool_calls_section_end|>", "<|tool_call_start|>", "\uff5cDSML\uff5c"),
]
USER_DEFINED = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|tool_call>", "<tool_call|>", '<|"|>']
# The first control token ends a turn, and the second starts one.
FIRST_MARKER = 257
WIDTH, CONTEXT = 320, 6144


def vocabulary(markers: list[str]) -> list[str]:
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = iter(range(256, 512))
    one_merge = "\u0101\u0102"
    return [chr(b if b in printable else next(spare)) for b in range(256)] + [one_merge, *markers]


def encode(text: str, tokens: list[str]) -> list[int]:
    markers = tokens[FIRST_MARKER:]
    parts = re.split(f"({'|'.join(map(re.escape, markers))})", text)
    return [token for part in parts for token in ([tokens.index(part)] if part in markers else part.encode())]


def write(  # noqa: PLR0913
    path: Path,
    text: str = "",
    start: int = 1,
    *,
    controls: list[str] = CONTROL,
    user_defined: list[str] = USER_DEFINED,
    context: int = CONTEXT,
) -> Path:
    """After a prompt of `start` tokens, the model says `text` and ends."""
    tokens = vocabulary(controls + user_defined)
    positions = np.zeros((context, WIDTH), np.float32)
    # Where a grammar rules its text out, it prefers to end, and next to close what is open.
    positions[:, FIRST_MARKER] = 0.5
    for rank, byte in enumerate(b'"}/<'):
        positions[:, byte] = 0.3 - rank / 100
    for offset, token in enumerate(encode(text, tokens)):
        positions[start - 1 + offset, token] = 1

    out = gguf.GGUFWriter(path, "gpt2")
    sizes = {
        "block_count": 1,
        "context_length": context,
        "embedding_length": WIDTH,
        "feed_forward_length": 32,
    }
    for key, size in (sizes | {"attention.head_count": 5}).items():
        out.add_uint32(f"gpt2.{key}", size)
    out.add_layer_norm_eps(1e-5)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("gpt-2")
    out.add_token_list(tokens)
    out.add_token_types([1] * FIRST_MARKER + [3] * len(controls) + [4] * len(user_defined))
    out.add_token_merges(["\u0101 \u0102"])
    out.add_eos_token_id(FIRST_MARKER)
    out.add_bos_token_id(FIRST_MARKER + 1)
    out.add_add_bos_token(value=False)

    out.add_tensor("token_embd.weight", np.zeros((len(tokens), WIDTH), np.float32))
    out.add_tensor("position_embd.weight", positions)
    out.add_tensor("output.weight", 3 * np.eye(len(tokens), WIDTH, dtype=np.float32))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        out.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
        out.add_tensor(f"{name}.bias", np.zeros(WIDTH, np.float32))
    shapes = {
        "attn_qkv": (3 * WIDTH, WIDTH),
        "attn_output": (WIDTH, WIDTH),
        "ffn_up": (32, WIDTH),
        "ffn_down": (WIDTH, 32),
    }
    for name, shape in shapes.items():
        out.add_tensor(f"blk.0.{name}.weight", np.zeros(shape, np.float32))
        out.add_tensor(f"blk.0.{name}.bias", np.zeros(shape[0], np.float32))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("text")
    parser.add_argument("--start", type=int, default=1, help="tokens in the prompt")
    write(**vars(parser.parse_args()))
