"""The Python package: its answers are the command's, and it behaves as a Python library should."""

# The package is built while the checks run, so they cannot import its types.
# ruff: noqa: ANN401

import asyncio
import importlib
import json
import logging
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import pytest

import programs
import servers
from adapters import write_lines
from pictures import data_url, photograph, saved
from programs import KVERN, QUESTION, ROOT, data, python_package, run
from seers import SEERS

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
GREEDY: Any = {"temperature": 0, "max_tokens": 32}
ENDLESS: Any = {"ignore_eos": True, "max_tokens": 8000}


class Place(pydantic.BaseModel):
    city: str


@pytest.fixture(scope="module")
def kvern() -> Any:
    sys.path.insert(0, str(python_package()))
    return importlib.import_module("kvern")


@pytest.fixture(scope="module")
def model(kvern: Any, smollm_folder: Path) -> Iterator[Any]:
    with kvern.Model(smollm_folder, device="cpu") as loaded:
        yield loaded


def test_every_way_to_chat_gives_the_commands_answer(model: Any, smollm_folder: Path) -> None:
    expected = programs.answer(smollm_folder)
    answer = model.chat(QUESTION, logprobs=2, **GREEDY)
    assert (answer.text, answer.finish_reason, answer.prompt_tokens) == (
        expected,
        "stop",
        len(model.tokenize_chat(QUESTION)),
    )
    assert [it.top[0][0] for it in answer.logprobs] == answer.tokens
    assert (
        "".join(event.text for event in model.stream([{"role": "user", "content": QUESTION}], **GREEDY))
        == expected
    )
    assert model.complete(model.tokenize_chat(QUESTION), **GREEDY).text == expected
    assert model.detokenize(model.tokenize("Rye <|im_end|>")) == "Rye <|im_end|>"
    alone = [model.chat(question, **GREEDY).text for question in [QUESTION, "Name a grain."]]
    assert [it.text for it in model.chat_batch([QUESTION, "Name a grain."] * 10, **GREEDY)] == alone * 10

    async def many() -> list[Any]:
        return await asyncio.gather(*(model.achat(QUESTION, **GREEDY) for _ in range(20)))

    with ThreadPoolExecutor() as pool:
        assert {it.text for it in pool.submit(asyncio.run, many()).result()} == {expected}


def test_a_schema_is_filled_and_a_tool_is_called(model: Any) -> None:
    assert model.chat(QUESTION, schema=Place, **GREEDY).parsed == Place(city="Paris")
    assert model.chat(QUESTION, schema={"enum": [7]}).parsed == 7
    with pytest.raises(ValueError, match="length"):
        _ = model.chat(QUESTION, schema=Place, max_tokens=1).parsed

    tools = [{"type": "function", "function": {"name": "weather", "parameters": Place.model_json_schema()}}]
    messages: list[Any] = [{"role": "user", "content": "What is the weather in Oslo?"}]
    events = list(
        model.stream(messages, tools=tools, tool_choice=tools[0], parallel_tool_calls=False, temperature=0)
    )
    (call,) = (event.tool_call for event in events if event.tool_call)
    assert (call.name, Place.model_validate_json(call.arguments).city) == ("weather", "Oslo")
    assert events[-1].answer.finish_reason == "tool_calls"
    messages += [events[-1].answer.message, {"role": "tool", "tool_call_id": call.id, "content": "Sleet"}]
    assert "Sleet" in model.detokenize(model.tokenize_chat(messages, tools=tools))


@pytest.mark.parametrize("name", ["auto", "none", "required"])
def test_a_dict_chooses_a_tool_that_is_named_like_a_mode(model: Any, name: str) -> None:
    schema = Place.model_json_schema()
    tools = [{"type": "function", "function": {"name": it, "parameters": schema}} for it in ["weather", name]]
    options: Any = {"parallel_tool_calls": False, "temperature": 0, "max_tokens": 200}
    answer = model.chat("What is the weather in Oslo?", tools=tools, tool_choice=tools[1], **options)
    assert [call.name for call in answer.tool_calls] == [name]


def test_threads_are_batched_and_hold_no_lock(model: Any) -> None:
    """No answer can pass its tenth token unless all eight are under way."""
    barrier = threading.Barrier(8, timeout=60)

    def read(number: int) -> int:
        for event in model.stream(f"Count from {number}.", **ENDLESS):
            if len(event.answer.tokens) >= 10:
                return barrier.wait()
        return -1

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(read, range(8))) == list(range(8))


def test_ctrl_c_stops_an_answer_and_the_model_goes_on(kvern: Any, smollm_folder: Path) -> None:
    """With one place, the next answer would wait for a long time unless the last was cancelled."""
    model = kvern.Model(smollm_folder, parallel=1)
    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.chat(QUESTION, **ENDLESS)

    async def impatient() -> None:
        await asyncio.wait_for(model.achat(QUESTION, **ENDLESS), 0.5)

    with ThreadPoolExecutor() as pool, pytest.raises(TimeoutError):
        pool.submit(asyncio.run, impatient()).result()
    started = time.monotonic()
    next(model.stream(QUESTION, **ENDLESS))
    assert "Paris" in model.chat(QUESTION, **GREEDY).text
    assert time.monotonic() - started < 30


def test_mistakes_raise_ordinary_exceptions(kvern: Any, model: Any) -> None:
    link = {"type": "image_url", "image_url": {"url": "/etc/passwd"}}
    mistakes: list[Any] = [
        (OSError, "absent.gguf", lambda: kvern.Model("absent.gguf")),
        (TypeError, "temprature", lambda: model.chat("a", temprature=1)),
        (TypeError, "top_k cannot be -1", lambda: model.chat("a", top_k=-1)),
        (ValueError, "top_p is 7", lambda: model.chat("a", top_p=7)),
        (ValueError, "wizard", lambda: model.chat([{"role": "wizard", "content": "a"}])),
        (ValueError, "data: URL", lambda: model.chat([{"role": "user", "content": [link]}])),
        (ValueError, "0 adapters", lambda: model.chat("a", adapter_scales=[1])),
        (kvern.ContextExceededError, "8192", lambda: model.chat("7" * 9000)),
    ]
    for kind, cause, call in mistakes:
        with pytest.raises(kind, match=cause):
            call()


def test_every_option_that_is_typed_is_known(kvern: Any, model: Any, smollm_folder: Path) -> None:
    assert model.tokenize_chat("a", **dict.fromkeys(kvern.Options.__annotations__))
    assert kvern._native.purpose(smollm_folder, dict.fromkeys(kvern.ModelOptions.__annotations__))  # noqa: SLF001


def test_messages_go_to_logging(kvern: Any, smollm_folder: Path, caplog: pytest.LogCaptureFixture) -> None:
    kvern.Model(smollm_folder, context=9000)
    assert any(
        it.name == "kvern" and it.levelno == logging.WARNING and "8192" in it.message for it in caplog.records
    )


def test_embeddings_ranks_and_speech_are_the_commands(kvern: Any) -> None:
    vectors = kvern.Model(EMBEDDER).embed(["rye", "barley"] * 200)
    assert (vectors.shape, vectors.dtype) == ((400, 384), np.float32)
    printed = programs.kvern("embed", EMBEDDER, "-p", "barley", "--embd-output-format", "array")
    np.testing.assert_allclose(vectors[-1], json.loads(printed)[0], atol=1e-6)
    assert kvern.Model(RERANKER).rerank("What is rye?", ["A town.", "Rye is a grain."]).argmax() == 1
    heard = kvern.Model("openai/whisper-tiny").transcribe(data("speech.wav"))
    assert (heard.text, heard.language) == (
        programs.kvern("transcribe", "openai/whisper-tiny", data("speech.wav")).strip(),
        "en",
    )


def test_a_bad_input_is_numbered_within_the_whole_list(kvern: Any) -> None:
    texts = ["rye"] * 299 + ["rye " * 1000]
    with pytest.raises(kvern.ContextExceededError, match=r"^input 300: "):
        kvern.Model(EMBEDDER).embed(texts)
    with pytest.raises(kvern.ContextExceededError, match=r"^input 300: "):
        kvern.Model(RERANKER).rerank("What is rye?", texts)


def test_whisper_has_no_context(kvern: Any) -> None:
    with pytest.raises(ValueError, match="has no context"):
        _ = kvern.Model("openai/whisper-tiny").context


def test_a_picture_is_seen_however_it_is_given(kvern: Any, tmp_path: Path) -> None:
    SEERS["qwen35"].write(tmp_path)
    picture, model = photograph("chelsea.png", (60, 40)), kvern.Model(tmp_path)
    picture.save(tmp_path / "cat.png")
    options: Any = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}
    parts = [
        {"type": "image_url", "image_url": {"url": data_url(saved(picture))}},
        {"type": "text", "text": "What?"},
    ]
    expected = model.chat([{"role": "user", "content": parts}], **options).tokens
    for image in [picture, saved(picture), tmp_path / "cat.png"]:
        assert model.chat("What?", images=[image], **options).tokens == expected
    assert model.chat("What?", **options).tokens != expected


def test_an_answer_chooses_its_adapter(kvern: Any, tiny_folder: Path, tmp_path: Path) -> None:
    lines = write_lines(tmp_path / "lines", [{"text": "The mill grinds rye."}])
    run(KVERN, "finetune", tiny_folder, "-f", lines, "-o", tmp_path / "a.gguf", "-lr", "0.01", "-b", "16")
    model, plain = kvern.Model(tiny_folder, adapters=[tmp_path / "a.gguf"]), kvern.Model(tiny_folder)
    assert model.complete("The", **GREEDY).text == " mill grinds rye."
    assert (
        model.complete("The", adapter_scales=[0], **GREEDY).tokens == plain.complete("The", **GREEDY).tokens
    )


def test_the_stubs_are_those_of_the_library() -> None:
    run(
        "env",
        f"PYTHONPATH={python_package()}",
        f"MYPYPATH={python_package()}",
        sys.executable,
        "-m",
        "mypy.stubtest",
        "kvern._native",
    )


def test_the_command_answers_from_the_package(smollm_folder: Path) -> None:
    command = [sys.executable, "-m", "kvern", "run", str(smollm_folder), "-p", QUESTION, "--temp", "0"]
    assert b"Paris" in run("env", f"PYTHONPATH={python_package()}", *command).stdout


def test_the_command_serves_presets_from_the_package(
    smollm_folder: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    command = shlex.join(["env", f"PYTHONPATH={python_package()}", sys.executable, "-m", "kvern"])
    script, presets = tmp_path / "kvern", tmp_path / "presets.ini"
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o700)
    presets.write_text(f"[smol]\nmodel = {smollm_folder}\ntemp = 0\n")
    monkeypatch.setattr(servers, "KVERN", script)
    request = {"model": "smol", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 32}
    with servers.serve("--models-preset", presets) as server:
        reply = server.post("/v1/chat/completions", request)
    assert "Paris" in reply["choices"][0]["message"]["content"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_a_module_and_a_command(
    source: str, smollm_folder: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs_there = tmp_path / "venv/bin"
    if source == "git":
        run(programs_there / "pip", "install", f"git+{ROOT.as_uri()}")
    else:
        monkeypatch.chdir(ROOT)
        run(sys.executable, "-m", "maturin", "build", "--release", "--out", tmp_path)
        # With no compiler in reach.
        run(
            "env",
            "PATH=",
            programs_there / "pip",
            "install",
            "--only-binary",
            ":all:",
            *tmp_path.glob("*-abi3-*.whl"),
        )
    monkeypatch.chdir(tmp_path)
    script = f"import kvern; print(kvern.Model({str(smollm_folder)!r}).chat({QUESTION!r}, temperature=0))"
    assert b"Paris" in run(programs_there / "python", "-c", script).stdout
    assert (
        b"Paris" in run(programs_there / "kvern", "run", smollm_folder, "-p", QUESTION, "--temp", "0").stdout
    )
