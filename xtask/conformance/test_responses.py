"""OpenAI's own client drives the Responses protocol."""

from collections.abc import Callable
from typing import Any, cast

import openai
import pytest
from openai.types.responses import Response

from clients import MODEL, TOO_LONG, Place, openai_client, user
from programs import QUESTION

Respond = Callable[..., Response]
WEATHER = {"type": "function", "name": "weather", "parameters": Place.model_json_schema(), "strict": True}
CALLING = {"tool_choice": "required", "parallel_tool_calls": False}


@pytest.fixture
def client(smollm_url: str) -> openai.OpenAI:
    return openai_client(smollm_url)


@pytest.fixture(params=["whole", "streamed"])
def respond(request: pytest.FixtureRequest, client: openai.OpenAI) -> Respond:
    """Gets a response at once, or from a stream whose events must add up to it."""

    def ask(client: openai.OpenAI = client, **changes: object) -> Response:
        fields: dict[str, Any] = {"model": MODEL, "input": QUESTION, **changes}
        if request.param == "whole":
            return cast("Response", client.responses.create(**fields))
        events: list[Any] = list(client.responses.create(**fields, stream=True))
        response: Response = events[-1].response
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert (events[0].type, events[-1].type) == ("response.created", f"response.{response.status}")
        items = [event.item for event in events if event.type == "response.output_item.done"]
        assert items == response.output
        for item in items:
            deltas = [
                event.delta for event in events if event.type.endswith(".delta") and event.item_id == item.id
            ]
            whole = item.to_dict()
            assert "".join(deltas) == (whole.get("arguments") or whole.get("input") or item.content[0].text)
        return response

    return ask


def test_an_answer_and_its_usage(respond: Respond) -> None:
    response = respond()
    assert (response.output_text, response.status) == ("The capital of France is Paris.", "completed")
    assert response.usage
    assert (response.usage.input_tokens, response.usage.output_tokens) == (37, 8)


def test_an_answer_is_cut_short(respond: Respond) -> None:
    response = respond(max_output_tokens=2)
    assert (response.output_text, response.status) == ("The capital", "incomplete")
    assert response.incomplete_details
    assert response.incomplete_details.reason == "max_output_tokens"


def test_an_output_is_the_next_input(respond: Respond) -> None:
    history = [*user(), *respond().output, *user("And of Italy?")]
    assert "Rome" in respond(input=history, instructions="Be brief.", max_output_tokens=12).output_text


def test_parse_and_stream(client: openai.OpenAI) -> None:
    place = client.responses.parse(model=MODEL, input=QUESTION, text_format=Place).output_parsed
    assert isinstance(place, Place)
    with client.responses.stream(model=MODEL, input=QUESTION, text_format=Place) as stream:
        assert stream.get_final_response().output_parsed == place


@pytest.mark.parametrize("namespace", [None, "atlas"])
def test_a_call_and_its_result(respond: Respond, namespace: str | None) -> None:
    group = {"type": "namespace", "name": namespace, "description": "About places", "tools": [WEATHER]}
    tools = [group if namespace else WEATHER]
    [call] = respond(tools=tools, **CALLING).output
    assert call.type == "function_call"
    assert (call.namespace, call.name) == (namespace, "weather")
    Place.model_validate_json(call.arguments)

    def input_tokens(output: str) -> int:
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        usage = respond(input=[*user(), call, result], tools=tools, max_output_tokens=1).usage
        assert usage
        return usage.input_tokens

    assert input_tokens("12345") == input_tokens("1") + 4


def test_tools_may_come_as_an_item(respond: Respond) -> None:
    items = [{"type": "additional_tools", "role": "developer", "tools": [WEATHER]}, *user()]
    assert [item.type for item in respond(input=items, **CALLING).output] == ["function_call"]


def test_a_custom_tool_gets_plain_text(respond: Respond) -> None:
    tools = [{"type": "custom", "name": "search", "description": "Finds a city"}]
    choice = {"tool_choice": {"type": "custom", "name": "search"}, "parallel_tool_calls": False}
    # So small a model needs this push to end its text.
    [call] = respond(tools=tools, extra_body={"logit_bias": [['"}', 12]]}, **choice).output
    assert call.type == "custom_tool_call"
    assert call.input
    assert not call.input.startswith("{")
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Paris"}
    assert respond(
        input=[*user(), call, result], tools=tools, tool_choice="none", max_output_tokens=4
    ).output_text


def test_reasoning(respond: Respond, thinker_url: str) -> None:
    response = respond(openai_client(thinker_url), reasoning={"effort": "low"}, max_output_tokens=8)
    [item] = response.output
    assert item.type == "reasoning"
    assert item.content
    assert response.usage
    assert 0 < response.usage.output_tokens_details.reasoning_tokens <= response.usage.output_tokens


def test_a_later_effort_wins(respond: Respond, thinker_url: str) -> None:
    items = [{"type": "configuration_update", "reasoning": {"effort": "low"}}, *user()]
    response = respond(
        openai_client(thinker_url), input=items, reasoning={"effort": "none"}, max_output_tokens=2
    )
    assert [item.type for item in response.output] == ["reasoning"]


def test_errors(respond: Respond) -> None:
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        respond(previous_response_id="resp_1")
    with pytest.raises(openai.APIError, match="too long") as overflow:
        respond(input=TOO_LONG)
    assert overflow.value.code == "context_length_exceeded"
