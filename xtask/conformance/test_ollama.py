"""Ollama's own client and LangChain's, on one server that has every model. Also its retrieval example."""

import json
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import ollama
import pytest
import trustme
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM

import manual
import reciter
from clients import Place, user
from pictures import data_url, photograph, saved
from programs import KVERN, QUESTION, ROOT, attempt, data, kvern, run
from servers import Server, serve

CHAT, SEER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"
EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
CALLER = "caller"
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
GREEDY: Any = {"temperature": 0, "num_predict": 24, "num_ctx": 2048}
CAT = saved(photograph())


def weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"It rains in {city}."


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    kvern("pull", CHAT, SEER, EMBEDDER, RERANKER)
    with serve("--image-max-tokens", "64") as running:
        yield running


@pytest.fixture
def client(server: Server) -> ollama.Client:
    return ollama.Client(server.url)


@pytest.fixture
def caller(tmp_path: Path) -> Iterator[Any]:
    """A server's address, and what makes its model answer a prompt of so many tokens with a call."""
    model, template = tmp_path / f"{CALLER}.gguf", data("templates/Qwen-Qwen2.5-7B-Instruct.jinja")
    reciter.write(model)
    with serve("--models-dir", tmp_path, "--chat-template-file", template, "--temp", "0") as running:

        def prepare(prompt_tokens: int) -> None:
            ollama.Client(running.url).generate(CALLER, keep_alive=0)
            reciter.write(model, CALL, prompt_tokens)

        yield running.url, prepare


def test_chat_stream_and_generate(client: ollama.Client) -> None:
    whole = client.chat(CHAT, user(), options=GREEDY)
    assert "Paris" in (whole.message.content or "")
    *pieces, last = client.chat(f"{CHAT}:latest", user(), options=GREEDY, stream=True, logprobs=True)
    assert "".join(piece.message.content or "" for piece in pieces) == whole.message.content
    assert all(piece.logprobs and not piece.done for piece in pieces)
    assert (last.done_reason, last.eval_count) == (whole.done_reason, whole.eval_count)
    assert 0 < (last.eval_duration or 0) < (last.total_duration or 0)
    assert client.generate(CHAT, QUESTION, options=GREEDY).response == whole.message.content


def test_a_schema_is_filled(client: ollama.Client) -> None:
    reply = client.chat(CHAT, user(), format=Place.model_json_schema(), options=GREEDY)
    assert Place.model_validate_json(reply.message.content or "").city == "Paris"


def test_a_tool_is_called_and_its_result_is_read(caller: Any) -> None:  # noqa: ANN401
    url, prepare = caller
    client, short = ollama.Client(url), {"num_predict": 1}
    prepare(client.chat(CALLER, user(), tools=[weather], options=short).prompt_eval_count)
    whole = client.chat(CALLER, user(), tools=[weather])
    streamed = [
        call
        for part in client.chat(CALLER, user(), tools=[weather], stream=True)
        for call in part.message.tool_calls or []
    ]
    assert [(call.function.name, call.function.arguments) for call in streamed] == [
        ("weather", {"city": "Paris"})
    ]
    assert whole.message.tool_calls == streamed
    history = [*user(), whole.message, {"role": "tool", "tool_name": "weather", "content": weather("Paris")}]
    later = client.chat(CALLER, history, tools=[weather], options=short)
    assert (later.prompt_eval_count or 0) > (whole.prompt_eval_count or 0) + len(weather("Paris"))


def test_a_picture_is_seen(client: ollama.Client) -> None:
    reply = client.chat(
        SEER, [{"role": "user", "content": "What animal is this?", "images": [CAT]}], options=GREEDY
    )
    assert "cat" in (reply.message.content or "").lower()
    with pytest.raises(ollama.ResponseError, match="cannot be given an image"):
        client.generate(CHAT, "What is this?", images=[CAT])


def test_embeddings_are_those_of_the_command(client: ollama.Client) -> None:
    expected = json.loads(kvern("embed", EMBEDDER, "-p", "rye", "--embd-output-format", "array"))
    np.testing.assert_allclose(client.embed(EMBEDDER, ["rye"]).embeddings, expected, atol=1e-6)
    older = np.array(client.embeddings(EMBEDDER, "rye").embedding)
    np.testing.assert_allclose(older / np.linalg.norm(older), expected[0], atol=1e-6)


def test_models_are_listed_shown_and_unloaded(client: ollama.Client) -> None:
    assert {f"{name}:latest" for name in (CHAT, SEER, EMBEDDER)} <= {it.model for it in client.list().models}
    shown = client.show(SEER)
    assert {"completion", "vision"} <= set(shown.capabilities or [])
    assert (shown.modelinfo or {})["llama.context_length"] == 8192
    client.generate(CHAT, keep_alive="1h")
    assert all(it.expires_at for it in client.ps().models)
    client.generate(CHAT, keep_alive=0)
    assert f"{CHAT}:latest" not in [it.model for it in client.ps().models]
    calls: list[Any] = [(client.show, "absent", 404), (client.pull, CHAT, 403)]
    for call, name, status in calls:
        with pytest.raises(ollama.ResponseError) as caught:
            call(name)
        assert caught.value.status_code == status


def test_langchain_chats_streams_fills_a_schema_sees_and_embeds(server: Server) -> None:
    model = ChatOllama(model=CHAT, base_url=server.url, validate_model_on_init=True, **GREEDY)
    reply = model.invoke(QUESTION)
    assert "Paris" in reply.text
    assert reply.usage_metadata
    assert reply.usage_metadata["output_tokens"] > 1
    assert "".join(chunk.text for chunk in model.stream(QUESTION)) == reply.text
    assert OllamaLLM(model=CHAT, base_url=server.url, **GREEDY).invoke(QUESTION) == reply.text
    assert model.with_structured_output(Place).invoke(QUESTION) == Place(city="Paris", is_capital=True)

    parts: Any = [
        {"type": "image_url", "image_url": data_url(CAT)},
        {"type": "text", "text": "What animal is this?"},
    ]
    assert (
        "cat"
        in ChatOllama(model=SEER, base_url=server.url, **GREEDY).invoke([HumanMessage(parts)]).text.lower()
    )
    embedder = OllamaEmbeddings(model=EMBEDDER, base_url=server.url)
    scores = np.array(embedder.embed_documents(["A grain.", "A planet. " * 900])) @ embedder.embed_query(
        "rye"
    )
    assert scores[0] > scores[1]


def test_langchain_calls_a_tool(caller: Any) -> None:  # noqa: ANN401
    url, prepare = caller
    probe = ChatOllama(model=CALLER, base_url=url, num_predict=1).bind_tools([weather])
    prepare(probe.invoke(QUESTION).response_metadata["prompt_eval_count"])
    reply = ChatOllama(model=CALLER, base_url=url).bind_tools([weather]).invoke(QUESTION)
    assert [(call["name"], call["args"]) for call in reply.tool_calls] == [("weather", {"city": "Paris"})]
    result = ToolMessage(weather("Paris"), tool_call_id=reply.tool_calls[0]["id"])
    assert probe.invoke([HumanMessage(QUESTION), reply, result]).response_metadata["done_reason"] in (
        "stop",
        "length",
    )


def test_the_manuals_retrieval_example_uses_three_models_of_one_process(server: Server) -> None:
    [code] = [block.code for block in manual.blocks(ROOT / "docs/serving.md") if "rerank" in block.code]
    passage, answer = (
        run(sys.executable, "-c", code.replace("http://127.0.0.1:8080", server.url))
        .stdout.decode()
        .split("\n", 1)
    )
    assert ("Tuesday" in passage, "Tuesday" in answer) == (True, True)
    assert {f"{name}:latest" for name in (CHAT, EMBEDDER, RERANKER)} <= {
        it.model for it in ollama.Client(server.url).ps().models
    }


def test_https(tmp_path: Path) -> None:
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    certificate, key, other_key = (tmp_path / name for name in ("certificate", "key", "other"))
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(certificate)
    issued.private_key_pem.write_to_path(key)
    authority.private_key_pem.write_to_path(other_key)
    model = reciter.write(tmp_path / "model.gguf")
    with serve(
        model, "--ssl-cert-file", certificate, "--ssl-key-file", key, "--api-prefix", "/llm"
    ) as server:
        assert server.url.startswith("https://")
        with pytest.raises(Exception, match=r"(?i)disconnected|illegal|reset"):
            ollama.Client(server.url.replace("https", "http")).list()
        *_, last = ollama.Client(server.url, verify=context).chat("any", user(), options=GREEDY, stream=True)
        assert last.done
    for files in [(certificate, other_key), (key, certificate)]:
        refusal = attempt(
            KVERN, "serve", model, "--port", "0", "--ssl-cert-file", files[0], "--ssl-key-file", files[1]
        )
        assert (refusal.returncode, b"for TLS" in refusal.stderr) == (1, True)
