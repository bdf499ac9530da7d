"""WordPiece, Unigram and SentencePiece's BPE, from each kind of file, and in llama.cpp once converted."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
from gguf import GGUFWriter, SpecialVocab, TokenType
from huggingface_hub import snapshot_download
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from transformers import AutoTokenizer, GemmaTokenizer, LlamaConfig, LlamaForCausalLM
from transformers.convert_slow_tokenizer import import_protobuf

import smollm_gguf
from programs import data, kvern
from tokenizer_cases import check, llama_cpp_ids, published_texts, texts

XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"


def download(repo: str, folder: Path) -> None:
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "sentencepiece.bpe.model"]
    for file in Path(snapshot_download(repo, allow_patterns=names)).iterdir():
        if file.name in names:
            shutil.copy(file, folder)


def add_word_piece(writer: GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    controls = {token["content"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([t if t in controls else f"▁{t}".removeprefix("▁##") for t in tokens])
    writer.add_token_types([TokenType.CONTROL if t in controls else TokenType.NORMAL for t in tokens])


def add_unigram(writer: GGUFWriter, folder: Path) -> None:
    """XLM-RoBERTa has four special tokens where its SentencePiece model has three."""
    model = import_protobuf().ModelProto.FromString((folder / "sentencepiece.bpe.model").read_bytes())
    pieces = model.pieces[3:]
    writer.add_tokenizer_model("t5")
    writer.add_token_list(["<s>", "<pad>", "</s>", "<unk>", *(piece.piece for piece in pieces)])
    writer.add_token_scores([0.0] * 4 + [piece.score for piece in pieces])
    writer.add_token_types([TokenType.CONTROL] * 3 + [TokenType.UNKNOWN] + [piece.type for piece in pieces])
    writer.add_add_space_prefix(model.normalizer_spec.add_dummy_prefix)
    writer.add_remove_extra_whitespaces(model.normalizer_spec.remove_extra_whitespaces)
    writer.add_precompiled_charsmap(model.normalizer_spec.precompiled_charsmap)


def check_conversion(folder: Path, size: int, separator: str, expected: dict[str, list[int]]) -> None:
    """Add a model with `size` embeddings. Both programs must find the ids in kvern's GGUF file."""
    config = LlamaConfig(
        vocab_size=size,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        tie_word_embeddings=True,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    converted = folder / "converted.gguf"
    kvern("convert", folder, converted)
    check(converted, separator, list(expected), list(expected.values()))
    # On rarer texts llama.cpp parts from the makers. A last, empty one takes the end that it may add.
    cases = published_texts("gpt-2")
    assert llama_cpp_ids(converted, separator, [*cases, ""])[:-1] == [expected[text] for text in cases]


@pytest.mark.parametrize(
    "repo",
    [
        MINI_LM,
        XLM_ROBERTA,
        "google-bert/bert-base-cased",
        pytest.param("google-bert/bert-base-multilingual-cased", marks=pytest.mark.exhaustive),
    ],
)
def test_an_encoder_has_the_ids_of_transformers(repo: str, tmp_path: Path) -> None:
    download(repo, tmp_path)
    tokenizer, cases = AutoTokenizer.from_pretrained(tmp_path), texts()
    expected = tokenizer(cases, add_special_tokens=False).input_ids

    gguf = tmp_path / "vocabulary.gguf"
    writer = GGUFWriter(gguf, "bert")
    (add_unigram if repo == XLM_ROBERTA else add_word_piece)(writer, tmp_path)
    SpecialVocab(tmp_path).add_to_gguf(writer)
    smollm_gguf.finish(writer)
    for model in tmp_path, gguf:
        check(model, tokenizer.pad_token, cases, expected)
        assert json.loads(kvern("tokenize", model, "--ids", stdin="Héllo")) == tokenizer("Héllo").input_ids

    # conda's llama.cpp takes every WordPiece vocabulary to be uncased.
    if repo in {MINI_LM, XLM_ROBERTA}:
        check_conversion(
            tmp_path, len(tokenizer), tokenizer.pad_token, dict(zip(cases, expected, strict=True))
        )


def train_as_gemma(folder: Path, markers: list[str]) -> None:
    """No package holds Gemma's vocabulary, so this is a small one with the same settings."""
    with (folder / "tokenizer.model").open("wb") as model:
        SentencePieceTrainer.train(
            input=data("perplexity.txt"),
            model_writer=model,
            model_type="bpe",
            vocab_size=1000,
            pad_id=0,
            eos_id=1,
            bos_id=2,
            unk_id=3,
            eos_piece="<eos>",
            bos_piece="<bos>",
            control_symbols=markers,
            user_defined_symbols=["<b>", "\n", "\n\n", *("▁" * count for count in range(2, 32))],
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            byte_fallback=True,
            split_digits=True,
            minloglevel=2,
        )


def sentence_piece_ids(folder: Path) -> dict[str, list[int]]:
    cases = texts()
    return dict(
        zip(cases, SentencePieceProcessor(str(folder / "tokenizer.model")).encode(cases), strict=True)
    )


def test_mistrals_tokenizer_model_has_the_ids_of_sentencepiece(tmp_path: Path) -> None:
    model = files("mistral_common") / "data/mistral_instruct_tokenizer_240323.model.v3"
    (tmp_path / "tokenizer.model").write_bytes(model.read_bytes())
    check_conversion(tmp_path, 32_800, "[INST]", sentence_piece_ids(tmp_path))


def test_gemmas_files_have_the_ids_of_sentencepiece(tmp_path: Path) -> None:
    train_as_gemma(tmp_path, ["<start_of_turn>", "<end_of_turn>"])
    expected = sentence_piece_ids(tmp_path)
    check_conversion(tmp_path, 1024, "<pad>", expected)
    GemmaTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert (tmp_path / "tokenizer.json").exists()
    check_conversion(tmp_path, 1024, "<pad>", expected)
