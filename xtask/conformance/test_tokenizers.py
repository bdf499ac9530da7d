"""kvern gives the ids that each vocabulary's maker does, from tokenizer.json and from GGUF."""

import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path

import pytest
import tiktoken
from dashscope.tokenizers import qwen_tokenizer
from gguf import GGUFWriter
from huggingface_hub import hf_hub_download
from llama_models.llama3.tokenizer import Tokenizer as Llama3
from llama_models.llama4.tokenizer import Tokenizer as Llama4
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tiktoken.load import load_tiktoken_bpe
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import LlamaTokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.integrations.mistral.tokenizer import MistralConverter

import llama_source
import smollm_gguf
import tiny
from programs import data, kvern
from tokenizer_cases import check, llama_cpp_ids, published_texts, texts, tokenize


@dataclass(frozen=True)
class Vocabulary:
    encode: Callable[[str], list[int]]
    converted: Tokenizer
    separator: str
    """A control token."""
    pre_tokenizer: str | None
    """Its name in GGUF, if it is to be read from such a file too."""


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


def tekken_thousands() -> Vocabulary:
    """Tekken's newer pattern, on a vocabulary with tokens of several digits."""
    pattern = json.loads((files("mistral_common") / "data/tekken_240911.json").read_bytes())["config"][
        "pattern"
    ]
    pattern = pattern.replace(r"|\p{N}|", r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|")
    tokenizer = Tokenizer(models.BPE())
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = byte_level
    tokenizer.train_from_iterator([text for text in texts() if len(text) < 1000], tiny.trainer(2000))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), "isolated"), byte_level]
    )
    return hugging_face(tokenizer, tiny.CONTROL, None)


def gpt_2() -> Vocabulary:
    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    return hugging_face(tokenizer, "<|endoftext|>", "gpt-2")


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
    "tekken-num3": lambda _: tekken_thousands(),
    "gpt2": lambda _: gpt_2(),
    "smollm": lambda _: smollm(),
    "mistral": mistral,
}


@pytest.mark.parametrize("name", ["gpt-2", "deepseek-coder", "llama-spm", "phi-3", "bert-bge"])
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


@pytest.mark.parametrize("name", VOCABULARIES)
def test_the_makers_ids(name: str, tmp_path: Path) -> None:
    vocabulary = VOCABULARIES[name](tmp_path)
    vocabulary.converted.save(str(tmp_path / "tokenizer.json"))
    cases = texts()
    expected = list(map(vocabulary.encode, cases))
    check(tmp_path, vocabulary.separator, cases, expected)
    if vocabulary.pre_tokenizer:
        check(write_gguf(tmp_path, vocabulary.pre_tokenizer), vocabulary.separator, cases, expected)


@pytest.mark.parametrize("date", ["240911", pytest.param("240718", marks=pytest.mark.exhaustive)])
def test_tekken_json(date: str, tmp_path: Path) -> None:
    path = tmp_path / "tekken.json"
    path.write_bytes((files("mistral_common") / f"data/tekken_{date}.json").read_bytes())
    maker, cases = Tekkenizer.from_file(path), texts()
    check(tmp_path, "[INST]", cases, [maker.encode(text, bos=False, eos=False) for text in cases])
    specials = list(range(maker.num_special_tokens))
    assert tokenize(tmp_path, "".join(map(maker.id_to_piece, specials))) == specials
    assert json.loads(kvern("tokenize", tmp_path, "--ids", "-p", "Hi")) == maker.encode(
        "Hi", bos=True, eos=False
    )


@pytest.mark.exhaustive
def test_tiktoken_model(tmp_path: Path) -> None:
    """No package holds Kimi's ranks. Qwen's, which have much Chinese, go with its pattern here."""
    path = tmp_path / "tiktoken.model"
    path.write_bytes((files("dashscope") / "resources/qwen.tiktoken").read_bytes())
    ranks = load_tiktoken_bpe(str(path))
    added = {len(ranks): {"content": "[BOS]", "special": True}}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    upper, lower = (
        rf"[{kinds}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for kinds in [r"\p{Lu}\p{Lt}", r"\p{Ll}"]
    )
    lead, ending = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    words = [r"[\p{Han}]+", f"{lead}{upper}*{lower}+{ending}", f"{lead}{upper}+{lower}*{ending}"]
    pattern = "|".join([*words, r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"])
    maker = tiktoken.Encoding("kimi", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    check(tmp_path, "[BOS]", texts(), list(map(maker.encode, texts())))


# llama.cpp's other vocabularies: a control token of each, and whether kvern knows it by its tokens.
COLLECTED = {
    "command-r": ("<BOS_TOKEN>", False),
    "deepseek-coder": ("<\uff5cbegin\u2581of\u2581sentence\uff5c>", True),
    "deepseek-llm": ("<\uff5cbegin\u2581of\u2581sentence\uff5c>", True),
    "gpt-2": ("<|endoftext|>", True),
    "llama-bpe": ("<|eot_id|>", True),
    "mpt": ("<|endoftext|>", True),
    "qwen2": ("<|endoftext|>", True),
    "qwen35": ("<|endoftext|>", True),
    "refact": ("<|endoftext|>", True),
    "starcoder": ("<|endoftext|>", True),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", COLLECTED)
def test_collected_cases_with_and_without_the_name(name: str) -> None:
    (separator, is_known), model = COLLECTED[name], llama_source.tree() / f"models/ggml-vocab-{name}.gguf"
    cases = Path(f"{model}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in Path(f"{model}.out").read_text().splitlines()]
    # llama.cpp does not normalise.
    flags = ["--override-kv", "tokenizer.ggml.normalizer.nfc=bool:false"]
    check(model, separator, cases, expected, *flags)
    if is_known:
        check(model, separator, cases, expected, *flags, "--override-kv", "tokenizer.ggml.pre=str:default")


OTHERS = ["default", "glm4", "granite-docling", "hunyuan", "lfm2", "modern-bert", "olmo", "bailingmoe2"]


@pytest.mark.parametrize(
    "family",
    [
        *("dbrx", "deepseek-llm", "deepseek-v3", "qwen35", "starcoder"),
        *(pytest.param(name, marks=pytest.mark.exhaustive) for name in OTHERS),
    ],
)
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
    model = write_gguf(tmp_path, family)
    check(model, separator, cases, llama_cpp_ids(model, separator, cases))
