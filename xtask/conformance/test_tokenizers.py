"""kvern gives the ids that each vocabulary's maker does, from tokenizer.json and from GGUF."""

import json
import random
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

import pytest
from dashscope.tokenizers import qwen_tokenizer
from gguf import GGUFWriter
from llama_models.llama3.tokenizer import Tokenizer as Llama3
from llama_models.llama4.tokenizer import Tokenizer as Llama4
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import LlamaTokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.integrations.mistral.tokenizer import MistralConverter

import smollm_gguf
import tiny
from programs import data, kvern, llama

# Where patterns differ: case, contractions, kinds of digit and space, marks, and scripts with no spaces.
FRAGMENTS = [
    *"aZ'1.,/-_$ \t\r\n",
    *["the", "The", "HTTPServer", "'s", "'LL", "'\u017f", "123", "4567", "  ", "\r\n", "\n\n", "...", "://"],
    *["é", "e\u0301", "\u0301", "ǅ", "ʰ", "ß", "İ", "½", "²", "Ⅷ", "٣", "\u212b", "\u1100\u1161"],
    *["\u00a0", "\u0085", "\u2028", "\u3000", "\u200b", "\u200d", "\ufeff", "\x0b", "\x1f", "\x7f"],
    *["歪", "中文", "。", "ぁカー", "한글", "Привет", "مرحبا", "हिन्दी", "ไทย", "🦀", "👍🏽", "\U000e0041"],
]


@dataclass(frozen=True)
class Vocabulary:
    encode: Callable[[str], list[int]]
    converted: Tokenizer
    separator: str
    """A control token."""
    pre_tokenizer: str | None
    """Its name in GGUF, if it is byte-level."""


def meta(maker: type[Llama3 | Llama4], folder: str, pattern: str, pre_tokenizer: str) -> Vocabulary:
    path = Path(str(files("llama_models") / folder / "tokenizer.model"))
    tokenizer = maker(path)
    converted = TikTokenConverter(
        str(path), pattern, extra_special_tokens=tokenizer.special_tokens
    ).converted()
    encode = partial(tokenizer.encode, bos=False, eos=False)
    return Vocabulary(encode, converted, "<|begin_of_text|>", pre_tokenizer)


def qwen() -> Vocabulary:
    path = str(files("dashscope") / "resources/qwen.tiktoken")
    controls = [token for _, token in qwen_tokenizer.SPECIAL_TOKENS]
    converted = TikTokenConverter(path, qwen_tokenizer.PAT_STR, extra_special_tokens=controls).converted()
    converted.normalizer = normalizers.NFC()
    return Vocabulary(qwen_tokenizer.QwenTokenizer(path).encode, converted, "<|im_start|>", "qwen2")


def tekken() -> Vocabulary:
    path = str(files("mistral_common") / "data/tekken_240911.json")
    encode = partial(Tekkenizer.from_file(path).encode, bos=False, eos=False)
    return Vocabulary(encode, MistralConverter(path).converted(), "[INST]", "tekken")


def hugging_face(tokenizer: Tokenizer, separator: str, pre_tokenizer: str | None) -> Vocabulary:
    """A vocabulary that is published as tokenizer.json, each text as it is encoded after a control token."""
    return Vocabulary(
        lambda text: tokenizer.encode(separator + text, add_special_tokens=False).ids[1:],
        tokenizer,
        separator,
        pre_tokenizer,
    )


def smollm() -> Vocabulary:
    tokenizer = Tokenizer.from_file(str(smollm_gguf.download() / "tokenizer.json"))
    return hugging_face(tokenizer, "<|im_start|>", "smollm")


def mistral(folder: Path) -> Vocabulary:
    (folder / "tokenizer.model").write_bytes(
        (files("mistral_common") / "data/tokenizer.model.v1").read_bytes()
    )
    return hugging_face(LlamaTokenizer.from_pretrained(folder).backend_tokenizer, "</s>", None)


VOCABULARIES: dict[str, Callable[[Path], Vocabulary]] = {
    "llama3": lambda _: meta(Llama3, "llama3", Llama3.pat_str, "llama-bpe"),
    "llama4": lambda _: meta(Llama4, "llama4", Llama4.O200K_PATTERN, "llama4"),
    "qwen": lambda _: qwen(),
    "tekken": lambda _: tekken(),
    "smollm": lambda _: smollm(),
    "mistral": mistral,
}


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


@pytest.mark.parametrize("name", ["gpt-2", "deepseek-coder", "llama-spm", "phi-3"])
def test_published_cases(name: str) -> None:
    model = data(f"vocab/ggml-vocab-{name}.gguf")
    lines = data(f"vocab/ggml-vocab-{name}.gguf.out").read_text().splitlines()
    assert lines
    for text, line in zip(published_texts(name), lines, strict=True):
        assert tokenize(model, text, "--no-parse-special") == list(map(int, line.split())), text


def write_gguf(folder: Path, pre_tokenizer: str) -> Path:
    path = folder / "vocabulary.gguf"
    writer = GGUFWriter(path, "llama")
    smollm_gguf.add_vocabulary(writer, folder, pre_tokenizer)
    smollm_gguf.finish(writer)
    return path


def apart(ids: list[int]) -> list[list[int]]:
    """The ids of each text, where a control token stands before every one. Nothing merges across it."""
    starts = [place for place, token in enumerate(ids) if token == ids[0]]
    return [ids[start + 1 : end] for start, end in pairwise([*starts, len(ids)])]


def check(model: Path, separator: str, cases: list[str], expected: list[list[int]]) -> None:
    ids = apart(tokenize(model, separator.join(["", *cases])))
    for text, ours, theirs in zip(cases, ids, expected, strict=True):
        assert ours == theirs, f"{model.name}: {text[:200]!a}"


@pytest.mark.parametrize("name", VOCABULARIES)
def test_the_makers_ids(name: str, tmp_path: Path) -> None:
    vocabulary = VOCABULARIES[name](tmp_path)
    vocabulary.converted.save(str(tmp_path / "tokenizer.json"))
    cases = texts()
    expected = list(map(vocabulary.encode, cases))
    check(tmp_path, vocabulary.separator, cases, expected)
    if vocabulary.pre_tokenizer:
        check(write_gguf(tmp_path, vocabulary.pre_tokenizer), vocabulary.separator, cases, expected)


@pytest.mark.parametrize("family", ["dbrx", "deepseek-llm", "deepseek-v3", "qwen35", "starcoder"])
def test_other_families_cut_words_as_llama_cpp_does(family: str, tmp_path: Path) -> None:
    """No package holds these vocabularies. One whose merges cross every kind of word shows each cut."""
    # Unlike the makers, llama.cpp does not normalise, nor read a long s as a contraction's.
    cases = [
        unicodedata.normalize("NFC", text) for text in texts() if len(text) < 1000 and "\u017f" not in text
    ]
    if family == "deepseek-llm":
        # Here it also leaves numbers whole, and takes the white space out of DeepSeek's range for CJK.
        cases = [text for text in cases if not re.search("[0-9½²Ⅷ٣]{2}|[\u2028\u3000]", text)]
    separator = tiny.CONTROL
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.train_from_iterator(cases, tiny.trainer(4000))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    model, text = write_gguf(tmp_path, family), tmp_path / "text"
    text.write_bytes(separator.join(["", *cases]).encode())
    output = llama("tokenize", "-m", model, "-f", text, "--ids", "--no-escape", "--log-disable")
    check(model, separator, cases, apart(json.loads(output.splitlines()[0])))
