"""Each family's tiny model gives transformers' logits for pictures, from every kind of file that can hold it.

Each program starts from the picture itself, so their resizing, tiling and markup are compared too.
"""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

import gpus
import llama_source
import ollama_files
import tiny
from clients import MODEL, openai_client
from pictures import openai_turn, photograph, transformers_turn
from programs import Argument, Record, kvern, percentages, run
from samples import sampled
from seers import SEERS
from servers import serve

TOP, STEPS = 100, 3
Parts = list[str | Image.Image]
SAMPLE = ["idefics3", "qwen3vl", "gemma4-large", "mistral3"]


class Expected(NamedTuple):
    prompt_tokens: int
    # For each step of a greedy answer, the logits of the likeliest tokens in order.
    logits: np.ndarray


class Written(NamedTuple):
    folder: Path
    expected: dict[str, Expected]


Write = Callable[[str], Written]


def questions() -> dict[str, Parts]:
    wide, tall = photograph("coffee.png", (301, 90)), photograph("astronaut.png", (53, 170))
    return {
        "wide": [wide, "What is this?"],
        "tall": [tall, "What is this?"],
        "tiny": [photograph(size=(11, 5)), "What is this?"],
        "several": ["Is", photograph(size=(64, 48)), "like", tall, wide, "at all?"],
    }


def expect(model: Any, processor: Any, parts: Parts) -> Expected:  # noqa: ANN401
    settings = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = processor.apply_chat_template(transformers_turn(*parts), **settings)
    steps = {"max_new_tokens": STEPS, "do_sample": False, "eos_token_id": None}
    answer = model.generate(**inputs, **steps, output_logits=True, return_dict_in_generate=True)
    return Expected(inputs["input_ids"].shape[1], torch.cat(answer.logits).topk(TOP).values.numpy())


@pytest.fixture(scope="module")
def write(tmp_path_factory: pytest.TempPathFactory) -> Write:
    @cache
    def written(name: str) -> Written:
        folder = tmp_path_factory.mktemp(name)
        model, processor = SEERS[name].write(folder)
        return Written(folder, {kind: expect(model, processor, parts) for kind, parts in questions().items()})

    return written


def distances(written: Written, model: Path, *flags: Argument) -> dict[str, float]:
    """For each question, the relative error of the top logits, less the offset that logprobs lack."""
    found = {}
    with serve(model, *tiny.EXACT, "--ignore-eos", *flags) as server:
        create = openai_client(server.url).chat.completions.create
        for kind, parts in questions().items():
            expected = written.expected[kind]
            limits: dict[str, Any] = {
                "temperature": 0,
                "max_tokens": STEPS,
                "logprobs": True,
                "top_logprobs": TOP,
            }
            reply = create(model=MODEL, messages=openai_turn(*parts), **limits).model_dump()
            assert reply["usage"]["prompt_tokens"] == expected.prompt_tokens, kind
            steps = reply["choices"][0]["logprobs"]["content"]
            errors = (
                np.array([[top["logprob"] for top in step["top_logprobs"]] for step in steps])
                - expected.logits
            )
            errors -= errors.mean(axis=1, keepdims=True)
            found[kind] = float(np.linalg.norm(errors) / np.linalg.norm(expected.logits))
    return found


def check(found: dict[str, float], record: Record) -> None:
    record("distance from transformers:", percentages(found))
    assert max(found.values()) < tiny.BAND


@pytest.mark.parametrize("name", sampled(SEERS, SAMPLE))
def test_a_folder(name: str, write: Write, record_property: Record) -> None:
    check(distances(write(name), write(name).folder), record_property)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SEERS)
def test_the_files_that_kvern_writes(
    name: str, write: Write, tmp_path: Path, record_property: Record
) -> None:
    model, projector = tmp_path / "model.gguf", tmp_path / "mmproj.gguf"
    kvern("convert", write(name).folder, model, "--type", "f32")
    kvern("convert", write(name).folder, projector, "--type", "f32", "--mmproj")
    check(distances(write(name), model, "--mmproj", projector), record_property)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SEERS)
def test_the_files_of_llama_cpps_converter(
    name: str, write: Write, tmp_path: Path, record_property: Record
) -> None:
    folder, model, projector = write(name).folder, tmp_path / "model.gguf", tmp_path / "mmproj.gguf"
    convert: list[Argument] = [
        sys.executable,
        Path(__file__).with_name("llama_converter.py"),
        llama_source.tree(),
        folder,
    ]
    run(*convert, "--outfile", str(model), "--outtype", "f32", *(["--no-mtp"] if name == "qwen35" else []))
    run(*convert, "--outfile", str(projector), "--outtype", "f32", "--mmproj")
    flags: list[Argument] = ["--mmproj", projector, "--chat-template-file", folder / "chat_template.jinja"]
    check(distances(write(name), model, *flags, *SEERS[name].flags), record_property)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ollama_files.VARIANTS)
def test_ollamas_one_file(name: str, write: Write, tmp_path: Path, record_property: Record) -> None:
    text, both = tmp_path / "text.gguf", tmp_path / "both.gguf"
    kvern("convert", write(name).folder, text, "--type", "f32")
    ollama_files.VARIANTS[name].join(text, write(name).folder, both)
    check(distances(write(name), both, *SEERS[name].flags), record_property)


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["vulkan", "cuda"])
@pytest.mark.parametrize("name", ["qwen3vl", "gemma4-large", "mistral3", "idefics3"])
def test_on_a_gpu(
    name: str, device: str, write: Write, simulator: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    gpus.provide(device, simulator, monkeypatch)
    assert max(distances(write(name), write(name).folder, "--device", device).values()) < tiny.BAND


def test_a_smaller_picture_would_fail(write: Write) -> None:
    with pytest.raises(AssertionError, match="wide"):
        distances(write("qwen3vl"), write("qwen3vl").folder, "--image-max-tokens", "80")


def test_other_colours_would_fail(write: Write, tmp_path: Path) -> None:
    written = write("mistral3")
    for file in written.folder.iterdir():
        content = file.read_bytes()
        (tmp_path / file.name).write_bytes(
            content.replace(b"0.48145466", b"0.4") if file.suffix == ".json" else content
        )
    assert min(distances(written, tmp_path).values()) > 2 * tiny.BAND
