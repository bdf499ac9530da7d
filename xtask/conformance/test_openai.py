"""OpenAI's own client drives chats and completions."""

import json
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

import openai
import pytest
import torch
from openai.types.chat import ChatCompletion
from tokenizers import Tokenizer

import tiny
from clients import CONTEXT, MODEL, TOO_LONG, Place, openai_client, user
from programs import Record

# The client marks completions as deprecated, but evaluation harnesses use them.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

Chat = Callable[..., ChatCompletion]
TOOLS = [openai.pydantic_function_tool(Place, name=name) for name in ["weather", "population"]]


@pytest.fixture
def client(smollm_url: str) -> openai.OpenAI:
    return openai_client(smollm_url)


@pytest.fixture(params=["whole", "streamed"])
def chat(request: pytest.FixtureRequest, client: openai.OpenAI) -> Chat:
    """Gets a completion at once, or as the client puts it together from a stream."""

    def ask(client: openai.OpenAI = client, **changes: object) -> ChatCompletion:
        fields: dict[str, Any] = {"model": "any name", "messages": user(), **changes}
        if request.param == "whole":
            return cast("ChatCompletion", client.chat.completions.create(**fields))
        with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
            return stream.until_done().current_completion_snapshot

    return ask


def test_an_answer_and_its_usage(chat: Chat) -> None:
    reply = chat()
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("The capital of France is Paris.", "stop")
    assert reply.model == MODEL
    assert reply.usage
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (37, 8)


def test_an_answer_is_cut_short(chat: Chat) -> None:
    [stopped], [limited] = chat(stop=["ance i"]).choices, chat(max_completion_tokens=2).choices
    assert (stopped.message.content, stopped.finish_reason) == ("The capital of Fr", "stop")
    assert (limited.message.content, limited.finish_reason) == ("The capital", "length")


def test_choices_differ_and_a_seed_repeats_them(chat: Chat) -> None:
    def texts() -> list[str | None]:
        reply = chat(messages=user("Invent a name."), n=3, seed=1, temperature=2, max_tokens=8)
        return [choice.message.content for choice in reply.choices]

    first = texts()
    assert len(set(first)) == 3
    assert texts() == first


def test_logprobs_spell_the_answer(chat: Chat) -> None:
    [choice] = chat(logprobs=True, top_logprobs=2).choices
    assert choice.logprobs
    scores = choice.logprobs.content or []
    assert b"".join(bytes(score.bytes or []) for score in scores).decode() == choice.message.content
    for score in scores:
        best, second = score.top_logprobs
        assert second.logprob < best.logprob == score.logprob < 0


def test_a_json_object(chat: Chat) -> None:
    [choice] = chat(
        messages=user("Give France's capital as JSON."), response_format={"type": "json_object"}
    ).choices
    assert isinstance(json.loads(choice.message.content or ""), dict)


def test_parse(client: openai.OpenAI) -> None:
    reply = client.chat.completions.parse(model=MODEL, messages=user(), response_format=Place)
    assert isinstance(reply.choices[0].message.parsed, Place)
    with client.chat.completions.stream(model=MODEL, messages=user(), response_format=Place) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == reply.choices[0].message.parsed


@pytest.mark.parametrize("name", [None, "population"])
def test_a_call_and_its_result(chat: Chat, client: openai.OpenAI, name: str | None) -> None:
    choice = {"type": "function", "function": {"name": name}} if name else "required"
    [asked] = chat(tools=TOOLS, tool_choice=choice, parallel_tool_calls=False).choices
    [call] = asked.message.tool_calls or []
    assert asked.finish_reason == "tool_calls"
    assert call.type == "function"
    assert call.function.name in ([name] if name else ["weather", "population"])
    Place.model_validate_json(call.function.arguments)

    def prompt_tokens(result: str) -> int:
        messages: list[Any] = [
            *user(),
            asked.message,
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
        usage = client.chat.completions.create(
            model=MODEL, messages=messages, tools=TOOLS, max_tokens=1
        ).usage
        assert usage
        return usage.prompt_tokens

    # Each digit is a token.
    assert prompt_tokens("12345") == prompt_tokens("1") + 4


def test_reasoning(chat: Chat, thinker_url: str) -> None:
    message = chat(openai_client(thinker_url), max_tokens=8).choices[0].message
    assert message.to_dict()["reasoning_content"]
    assert not message.content


def test_completions(client: openai.OpenAI, smollm_url: str) -> None:
    fields: dict[str, Any] = {"model": MODEL, "prompt": ["1, 2, 3,", "a b c"], "max_tokens": 3}
    texts = [choice.text for choice in client.completions.create(**fields).choices]
    assert texts == [" 4,", " d e f"]
    # The client's type for a chunk wants a finish_reason, which OpenAI itself sends only in the last.
    streamed = ["", ""]
    for chunk in openai_client(smollm_url, strict=False).completions.create(**fields, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == texts


def test_a_prompt_scores_as_in_transformers(
    smollm_url: str, smollm_folder: Path, record_property: Record
) -> None:
    text = "Evaluation harnesses add up the scores of a continuation, such as: the Seine flows through Paris."
    tokenizer = Tokenizer.from_file(str(smollm_folder / "tokenizer.json"))
    ids = tokenizer.encode(text).ids
    with torch.no_grad():
        expected = tiny.load(smollm_folder)(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)

    # The first token's score is null, as OpenAI's is, though the client's type has no room for that.
    client = openai_client(smollm_url, strict=False)
    # The second prompt would be cached, and no setting of the sampler may change a score.
    for prompt, temperature in [(text, 0), (ids, 2)]:
        fields: dict[str, Any] = {"prompt": prompt, "temperature": temperature, "max_tokens": 0}
        [choice] = client.completions.create(model=MODEL, echo=True, logprobs=3, **fields).choices
        scores = choice.logprobs
        assert choice.text == "".join(scores.tokens) == text
        assert scores.text_offset == [0, *accumulate(map(len, scores.tokens[:-1]))]
        assert scores.token_logprobs[0] is None
        error = (torch.tensor(scores.token_logprobs[1:]) - expected[range(len(ids) - 1), ids[1:]]).abs().max()
        assert error < 0.02
        best = [max(top, key=top.get) for top in scores.top_logprobs[1:]]
        assert best == [tokenizer.decode([token]) for token in expected.argmax(-1).tolist()]
    record_property("largest error of a logprob", f"{error:.4f}")


def test_models(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == [client.models.retrieve(MODEL).id] == [MODEL]


def test_errors(chat: Chat, client: openai.OpenAI, smollm_url: str) -> None:
    with pytest.raises(openai.AuthenticationError):
        chat(openai_client(smollm_url, key="wrong"))
    with pytest.raises(openai.BadRequestError, match="top_p"):
        chat(top_p=7)
    with pytest.raises(openai.BadRequestError, match=f"> {CONTEXT}") as overflow:
        chat(messages=user(TOO_LONG))
    assert overflow.value.type == "exceed_context_size_error"
    with pytest.raises(openai.NotFoundError):
        client.files.list()
