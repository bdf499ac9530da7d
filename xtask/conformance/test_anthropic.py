"""Anthropic's own client drives the Messages protocol."""

from collections.abc import Callable
from typing import Any, cast

import anthropic
import pytest
from anthropic.types import Message

from clients import CONTEXT, MODEL, TOO_LONG, Place, anthropic_client, user

Send = Callable[..., Message]
TOOLS: list[Any] = [
    {"name": name, "input_schema": Place.model_json_schema(), "strict": True}
    for name in ["weather", "population"]
]


@pytest.fixture
def client(smollm_url: str) -> anthropic.Anthropic:
    return anthropic_client(smollm_url)


@pytest.fixture(params=["whole", "streamed"])
def send(request: pytest.FixtureRequest, client: anthropic.Anthropic) -> Send:
    """Gets a message at once, or as the client puts it together from a stream."""

    def ask(client: anthropic.Anthropic = client, **changes: object) -> Message:
        fields: dict[str, Any] = {"model": MODEL, "messages": user(), "max_tokens": 96, **changes}
        if request.param == "whole":
            return cast("Message", client.messages.create(**fields))
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return ask


def text_and_reason(message: Message) -> tuple[str, str | None]:
    [block] = message.content
    assert block.type == "text"
    return block.text, message.stop_reason


def prompt_tokens(message: Message) -> int:
    return message.usage.input_tokens + (message.usage.cache_read_input_tokens or 0)


def test_an_answer_and_its_usage(send: Send, client: anthropic.Anthropic) -> None:
    assert text_and_reason(send()) == ("The capital of France is Paris.", "end_turn")
    again = send()
    assert again.usage.cache_read_input_tokens
    assert again.usage.output_tokens == 8
    assert (
        prompt_tokens(again) == client.messages.count_tokens(model=MODEL, messages=user()).input_tokens == 37
    )


def test_an_answer_is_cut_short(send: Send) -> None:
    stopped = send(stop_sequences=["never", "ance i"])
    assert text_and_reason(stopped) == ("The capital of Fr", "stop_sequence")
    assert stopped.stop_sequence == "ance i"
    assert text_and_reason(send(max_tokens=2)) == ("The capital", "max_tokens")


def test_an_answer_is_continued(send: Send) -> None:
    messages = [*user(), {"role": "assistant", "content": "The capital of France is"}]
    assert text_and_reason(send(messages=messages)) == (" Paris.", "end_turn")


def test_parse(client: anthropic.Anthropic) -> None:
    message = client.messages.parse(model=MODEL, messages=user(), max_tokens=96, output_format=Place)
    assert isinstance(message.parsed_output, Place)


@pytest.mark.parametrize("name", [None, "population"])
def test_a_call_and_its_result(send: Send, client: anthropic.Anthropic, name: str | None) -> None:
    choice = {"type": "tool", "name": name} if name else {"type": "any"}
    asked = send(tools=TOOLS, tool_choice=choice | {"disable_parallel_tool_use": True})
    [call] = asked.content
    assert asked.stop_reason == "tool_use"
    assert call.type == "tool_use"
    assert call.name in ([name] if name else ["weather", "population"])
    Place.model_validate(call.input)

    def history(result: str) -> list[Any]:
        block = {"type": "tool_result", "tool_use_id": call.id, "content": result}
        return [*user(), {"role": "assistant", "content": [call]}, {"role": "user", "content": [block]}]

    counted = client.messages.count_tokens(model=MODEL, messages=history("1"), tools=TOOLS).input_tokens
    assert prompt_tokens(send(messages=history("12345"), tools=TOOLS, max_tokens=1)) == counted + 4


def test_thinking_comes_only_when_asked_for(send: Send, thinker_url: str) -> None:
    client = anthropic_client(thinker_url)
    [block] = send(client, thinking={"type": "enabled", "budget_tokens": 1024}, max_tokens=8).content
    assert block.type == "thinking"
    assert block.thinking
    assert block.signature
    assert all(block.type == "text" for block in send(client, max_tokens=8).content)


def test_models(client: anthropic.Anthropic) -> None:
    assert [model.id for model in client.models.list()] == [client.models.retrieve(MODEL).id] == [MODEL]


def test_errors(send: Send, smollm_url: str) -> None:
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        send(anthropic_client(smollm_url, key="wrong"))
    with pytest.raises(anthropic.BadRequestError, match="at least one message"):
        send(messages=[])
    with pytest.raises(
        anthropic.BadRequestError, match=rf"prompt is too long: \d+ tokens > {CONTEXT} maximum"
    ):
        send(messages=user(TOO_LONG))
