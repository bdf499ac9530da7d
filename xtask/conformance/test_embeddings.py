"""Embeddings and rankings are those of transformers: from safetensors, and from the converted file.

llama.cpp reads that file too, and kvern the one from llama.cpp's converter, which shows that the conventions
are the published ones.
"""

import json
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import openai
import pytest
from tokenizers import Tokenizer

import gpus
import llama_source
import tiny
from clients import MODEL, openai_client, user
from encoders import ENCODERS, MINILM, MPNET, MS_MARCO, PROMPTS, Encoder, Vectors, published, update_json
from programs import Argument, Record, kvern, llama, percentages, run
from servers import serve
from tiny import BAND

QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin has a population of 3,520,031 registered inhabitants.",
    "New York City is famous for the Metropolitan Museum of Art.",
    "rye",
    "Où est le café? ÉCOLE, naïve; 世界 (ok)",
    " ".join(f"Mill {n} grinds rye for the people." for n in range(12)),
]
EXACT: list[Argument] = [*tiny.EXACT, "--embd-normalize", "-1"]

# llama.cpp lacks MPNet, and gives BERT no dense layers and ModernBERT's norms no biases.
NOT_IN_LLAMA_CPP = ["mpnet", "bert-dense", "modern-bert-cls-ranker"]
SLOW = ["bert-dense", "modern-bert-ranker", "modern-bert-cls-ranker"]

Find = Callable[[str], Encoder]


@pytest.fixture(scope="module")
def find(tmp_path_factory: pytest.TempPathFactory) -> Find:
    return cache(lambda name: ENCODERS[name](tmp_path_factory.mktemp("encoder")))


def inputs(encoder: Encoder) -> list[Argument]:
    lines = [f"{QUERY}\t{text}" if encoder.ranks else text for text in TEXTS]
    return ["-p", "\n".join(lines), "--embd-output-format", "array"]


def ours(encoder: Encoder, model: Path, *flags: Argument) -> Vectors:
    return np.array(json.loads(kvern("embed", model, *inputs(encoder), *flags)))


def theirs(encoder: Encoder, model: Path) -> Vectors:
    # It reads all the texts in one batch.
    flags = [*EXACT, *(["--pooling", "rank"] if encoder.ranks else []), "-c", "2048", "--no-warmup"]
    output = llama("embedding", "-m", model, *inputs(encoder), *flags)
    # On a busy machine its log, which has a thread of its own, can write a number twice.
    output = re.sub(r"(-?\d+\.\d{7})\1", r"\1", output).replace(",,", ",")
    # After a text's scores it prints whatever lies behind them, which need not be JSON.
    rows = re.findall(r"(?m)^\[\[(.*)\]\]$", output)[0].split("],[")
    return np.array([[float(number) for number in row.split(",")] for row in rows])


def distance(found: Vectors, expected: Vectors) -> float:
    """The largest error of a row, as a fraction of a row's usual length. Of labels, the first counts."""
    errors = np.linalg.norm(found[:, : expected.shape[1]] - expected, axis=1)
    return float(errors.max() / np.linalg.norm(expected, axis=1).mean())


def least_cosine(found: Vectors, expected: Vectors) -> float:
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(((found * expected).sum(axis=1) / lengths).min())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.exhaustive) if name in SLOW else name for name in ENCODERS]
)
def test_both_sides(name: str, find: Find, tmp_path: Path, record_property: Record) -> None:
    encoder, file = find(name), tmp_path / "model.gguf"
    kvern("convert", encoder.folder, file, "--type", "f32")
    expected = encoder.expected(QUERY, TEXTS)
    # llama.cpp gives a document the segment of its query.
    unsegmented = encoder.expected(QUERY, TEXTS, segments=False) if encoder.output == "score" else expected
    distances = {
        "safetensors": distance(ours(encoder, encoder.folder, *EXACT), expected),
        "GGUF": distance(ours(encoder, file, *EXACT), expected),
    }
    if name not in NOT_IN_LLAMA_CPP:
        distances["llama.cpp"] = distance(theirs(encoder, file), unsegmented)
    record_property("distance from transformers:", percentages(distances))
    assert max(distances.values()) < BAND


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["nomic-bert", "modern-bert", "modern-bert-ranker", "gemma-embedding"])
def test_llama_cpps_converter(name: str, find: Find, tmp_path: Path, record_property: Record) -> None:
    encoder, file = find(name), tmp_path / "model.gguf"
    flags = [f"--pre={'bert-bge' if name == 'nomic-bert' else 'modern-bert'}", "--outfile", str(file)]
    flags += ["--outtype", "f32", "--sentence-transformers-dense-modules"]
    converter = Path(__file__).with_name("llama_converter.py")
    run(sys.executable, converter, llama_source.tree(), encoder.folder, *flags)
    pooling = ["--reranking"] if encoder.ranks else []
    found = distance(ours(encoder, file, *EXACT, *pooling), encoder.expected(QUERY, TEXTS))
    record_property("distance from transformers:", f"{found:.4%}")
    assert found < BAND


@pytest.mark.exhaustive
def test_the_published_mpnet(record_property: Record) -> None:
    """With the default types."""
    encoder = published(MPNET, "mean_tokens")
    cosine = least_cosine(ours(encoder, encoder.folder), encoder.expected(QUERY, TEXTS))
    record_property("least cosine", f"{cosine:.7f}")
    assert cosine > 0.9999


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["vulkan", "cuda"])
@pytest.mark.parametrize("name", ["mpnet", "nomic-bert", "modern-bert-ranker", "gemma-embedding"])
def test_on_a_gpu(
    name: str, device: str, find: Find, simulator: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    gpus.provide(device, simulator, monkeypatch)
    encoder = find(name)
    file = encoder.folder.with_suffix(f".{device}.gguf")
    # With any other type, CUDA rounds the operands of matmuls.
    kvern("convert", encoder.folder, file, "--type", "f32")
    found = ours(encoder, file, *EXACT, "--device", device)
    assert distance(found, encoder.expected(QUERY, TEXTS)) < BAND


def test_prompts(find: Find, tmp_path: Path) -> None:
    folder, file = tmp_path / "model", tmp_path / "model.gguf"
    encoder = Encoder(shutil.copytree(find("gemma-embedding").folder, folder), "mean_tokens")
    update_json(folder / "config_sentence_transformers.json", default_prompt_name="document")
    kvern("convert", folder, file, "--type", "f32")
    for name, flags in [("document", []), ("query", ["--prompt-name", "query"]), ("", ["--prompt-name="])]:
        expected = encoder.expected(QUERY, [PROMPTS.get(name, "") + text for text in TEXTS])
        assert distance(ours(encoder, file, *EXACT, *flags), expected) < BAND

    # sentence-transformers then leaves out as many tokens as the prompt has alone, but for its last.
    update_json(folder / "1_Pooling/config.json", include_prompt=False)
    unpooled = len(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPTS["document"])) - 1
    expected = encoder.expected(QUERY, [PROMPTS["document"] + text for text in TEXTS], unpooled=unpooled)
    assert distance(ours(encoder, folder, *EXACT), expected) < BAND


def test_wrong_pooling_or_segments_would_fail(find: Find) -> None:
    embedder, ranker = find("bert"), find("bert-ranker")
    first_tokens = ours(embedder, embedder.folder, *EXACT, "--pooling", "cls")
    assert distance(first_tokens, embedder.expected(QUERY, TEXTS)) > 10 * BAND
    assert distance(ours(ranker, ranker.folder), ranker.expected(QUERY, TEXTS, segments=False)) > 10 * BAND


def test_pooling_is_not_guessed_from_a_cache_that_transformers_filled(find: Find, tmp_path: Path) -> None:
    encoder, snapshot = find("minilm"), tmp_path / "models--owner--name/snapshots" / ("0" * 40)
    shutil.copytree(encoder.folder, snapshot, ignore=shutil.ignore_patterns("modules.json", "1_Pooling"))
    with pytest.raises(RuntimeError, match=r"the cache lacks modules\.json"):
        ours(encoder, snapshot)
    assert np.array_equal(ours(encoder, snapshot, "--pooling", "mean"), ours(encoder, encoder.folder))


def test_openais_client(find: Find, tmp_path: Path, record_property: Record) -> None:
    """With the default types: F16 in the converted file and in the cache."""
    encoder, file = find("minilm"), tmp_path / "model.gguf"
    expected = encoder.expected(QUERY, TEXTS)
    kvern("convert", encoder.folder, file, "--type", "f16")
    with serve(MINILM) as server:
        # The client's own types do not allow for the base64 that it asks for.
        client, strict = openai_client(server.url, strict=False), openai_client(server.url)
        reply = client.embeddings.create(model=MODEL, input=TEXTS)
        floats = strict.embeddings.create(model=MODEL, input=TEXTS[1], encoding_format="float")
        short = client.embeddings.create(model=MODEL, input=TEXTS[1], dimensions=64)
        with pytest.raises(openai.BadRequestError, match=r"602 tokens.*512"):
            client.embeddings.create(model=MODEL, input="the " * 600)
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length"):
            client.embeddings.create(model=MODEL, input=[[9906, 1917]])
        with pytest.raises(openai.InternalServerError, match="/v1/embeddings"):
            client.chat.completions.create(model=MODEL, messages=user())

    served = np.array([item.embedding for item in reply.data])
    cosines = [
        least_cosine(found, expected) for found in [served, ours(encoder, file), theirs(encoder, file)]
    ]
    record_property("least cosine of the server, GGUF and llama.cpp", [f"{c:.7f}" for c in cosines])
    assert min(cosines) > 0.9999
    assert np.allclose(np.linalg.norm(served, axis=1), 1)
    assert np.array_equal(np.array(floats.data[0].embedding, np.float32), served[1])
    assert np.allclose(short.data[0].embedding, served[1, :64] / np.linalg.norm(served[1, :64]))
    assert floats.usage.prompt_tokens == 14


def test_the_rerank_route(find: Find) -> None:
    expected = find("ms-marco").expected(QUERY, TEXTS)[:, 0]
    with serve(MS_MARCO) as server, closing(server.connect()) as connection:
        connection.request("POST", "/v1/rerank", json.dumps({"query": QUERY, "documents": TEXTS, "top_n": 3}))
        results = json.load(connection.getresponse())["results"]
    best = list(np.argsort(-expected)[:3])
    assert [result["index"] for result in results] == best
    assert np.allclose([result["relevance_score"] for result in results], expected[best], rtol=BAND)
