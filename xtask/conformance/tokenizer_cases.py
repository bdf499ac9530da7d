"""The texts on which tokenizers are judged, and how many of them are tokenized in one run."""

import json
import random
from itertools import pairwise
from pathlib import Path

from programs import data, kvern, llama

# Where patterns differ: case, contractions, kinds of digit and space, marks, and scripts with no spaces.
FRAGMENTS = [
    *"aZ'1.,/-_$ \t\r\n",
    *["the", "The", "HTTPServer", "'s", "'LL", "'\u017f", "123", "4567", "  ", "\r\n", "\n\n", "...", "://"],
    *["é", "e\u0301", "\u0301", "ǅ", "ʰ", "ß", "İ", "½", "²", "Ⅷ", "٣", "\u212b", "\u1100\u1161"],
    *["\u00a0", "\u0085", "\u2028", "\u3000", "\u200b", "\u200d", "\ufeff", "\x0b", "\x1f", "\x7f"],
    *["歪", "中文", "。", "ぁカー", "한글", "Привет", "مرحبا", "हिन्दी", "ไทย", "🦀", "👍🏽", "\U000e0041"],
]


def published_texts(name: str) -> list[str]:
    cases = data(f"vocab/ggml-vocab-{name}.gguf.inp").read_bytes().decode()
    return cases.split("\n__ggml_vocab_test__\n")[:-1]


def texts() -> list[str]:
    """The published cases, prose, long runs, and seeded mixtures of the fragments."""
    seeded = random.Random(0)
    mixtures = ["".join(seeded.choices(FRAGMENTS, k=seeded.randint(1, 12))) for _ in range(5000)]
    runs = [character * 3001 for character in "A 1\n"]
    return [*published_texts("gpt-2"), data("perplexity.txt").read_text(), *runs, *mixtures]


def tokenize(model: Path, text: str, *flags: str) -> list[int]:
    ids: list[int] = json.loads(kvern("tokenize", model, "--ids", "--no-bos", *flags, stdin=text))
    return ids


def apart(ids: list[int]) -> list[list[int]]:
    """The ids of each text, where a control token stands before every one. Nothing merges across it."""
    starts = [place for place, token in enumerate(ids) if token == ids[0]]
    return [ids[start + 1 : end] for start, end in pairwise([*starts, len(ids)])]


def check(model: Path, separator: str, cases: list[str], expected: list[list[int]], *flags: str) -> None:
    ids = apart(tokenize(model, separator.join(["", *cases]), *flags))
    for text, ours, theirs in zip(cases, ids, expected, strict=True):
        assert ours == theirs, f"{model.name}: {text[:200]!a}"


def llama_cpp_ids(model: Path, separator: str, cases: list[str]) -> list[list[int]]:
    text = model.with_name("text")
    text.write_bytes(separator.join(["", *cases]).encode())
    output = llama("tokenize", "-m", model, "-f", text, "--ids", "--no-bos", "--no-escape", "--log-disable")
    return apart(json.loads(output.splitlines()[0]))
