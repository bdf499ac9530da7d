"""kvern gives the ids that each vocabulary's maker does, from tokenizer.json and from GGUF."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path

import pytest
from dashscope.tokenizers import qwen_tokenizer
from gguf import GGUFWriter
from llama_models.llama3.tokenizer import Tokenizer as Llama3
from llama_models.llama4.tokenizer import Tokenizer as Llama4
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer, normalizers
from transformers import LlamaTokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.integrations.mistral.tokenizer import MistralConverter

import smollm_gguf
from programs import data, kvern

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


def llama(maker: type[Llama3 | Llama4], folder: str, pattern: str, pre_tokenizer: str) -> Vocabulary:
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
    "llama3": lambda _: llama(Llama3, "llama3", Llama3.pat_str, "llama-bpe"),
    "llama4": lambda _: llama(Llama4, "llama4", Llama4.O200K_PATTERN, "llama4"),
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


@pytest.mark.parametrize("name", VOCABULARIES)
def test_the_makers_ids(name: str, tmp_path: Path) -> None:
    vocabulary = VOCABULARIES[name](tmp_path)
    vocabulary.converted.save(str(tmp_path / "tokenizer.json"))
    models = [tmp_path]
    if vocabulary.pre_tokenizer:
        models.append(tmp_path / "vocabulary.gguf")
        writer = GGUFWriter(models[-1], "llama")
        smollm_gguf.add_vocabulary(writer, tmp_path, vocabulary.pre_tokenizer)
        smollm_gguf.finish(writer)

    # Nothing merges across a control token, so one run takes all the texts.
    cases = texts()
    separator = vocabulary.converted.token_to_id(vocabulary.separator)
    for model in models:
        ids = tokenize(model, "".join(vocabulary.separator + text for text in cases))
        starts = [place for place, token in enumerate(ids) if token == separator]
        for text, start, end in zip(cases, starts, [*starts[1:], len(ids)], strict=True):
            assert ids[start + 1 : end] == vocabulary.encode(text), f"{model.name}: {text[:200]!a}"
