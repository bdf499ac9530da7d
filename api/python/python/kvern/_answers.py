"""What a model gives back."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from kvern import _native


@dataclass(frozen=True)
class Logprobs:
    """How likely the model found a token, before any sampler."""

    token: int
    logprob: float
    top: list[tuple[int, float]]
    """The likeliest tokens in its place and their logprobs, from the highest."""


@dataclass
class ToolCall:
    """A model's call of a tool. kvern never runs one."""

    id: str
    name: str
    arguments: str = ""
    """A JSON object, which is incomplete if the answer was cut short."""


@dataclass
class Answer:
    """All that a model wrote. As a string, it is its text."""

    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: Literal["stop", "length", "tool_calls"] | None = None
    """`length` if a token limit or the context cut it short. It is `None` while the answer is written."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """How many of the prompt's tokens the model already held."""
    tokens: list[int] = field(default_factory=list, repr=False)
    logprobs: list[Logprobs] = field(default_factory=list, repr=False)
    prompt_logprobs: list[Logprobs] = field(default_factory=list, repr=False)
    _schema: type[Any] | Mapping[str, Any] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return self.text

    @cached_property
    def parsed(self) -> Any:  # noqa: ANN401
        """The text as an instance of the pydantic class that was given as `schema`, or else as JSON."""
        if self.finish_reason != "stop":
            raise ValueError(
                f"the answer has no whole text to parse: its finish_reason is {self.finish_reason}"
            )
        return (
            self._schema.model_validate_json(self.text)
            if isinstance(self._schema, type)
            else json.loads(self.text)
        )

    @property
    def message(self) -> dict[str, Any]:
        """The model's turn, to add to the conversation."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.tool_calls
        ]
        extras = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text} | {name: it for name, it in extras.items() if it}


@dataclass(frozen=True)
class Event:
    """Something new in an answer."""

    type: Literal["text", "reasoning", "tool_call", "finished"]
    answer: Answer
    """The answer so far. It is one object, which grows."""
    text: str = ""
    """More of the answer's text. It is empty in events of other types."""
    reasoning: str = ""
    tool_call: ToolCall | None = None
    """A call, once it is whole."""


@dataclass(frozen=True)
class Segment:
    """A stretch of speech, with its times in seconds."""

    start: float
    end: float
    text: str


@dataclass
class Transcript:
    """What was said. As a string, it is its text."""

    segments: list[Segment] = field(default_factory=list)
    language: str | None = None

    def __str__(self) -> str:
        return self.text

    @property
    def text(self) -> str:
        """All the segments' words."""
        return "".join(segment.text for segment in self.segments).strip()


def events_of(native: _native.Answer, answer: Answer) -> Iterator[Event]:
    """Add each of its events to `answer`. Leaving early cancels it."""
    unsent: list[ToolCall] = []
    try:
        while event := native.next():
            if event[0] in {"text", "tool_call", "finished"} and unsent:
                yield Event("tool_call", answer, tool_call=unsent.pop())
            match event:
                case "text", text:
                    answer.text += text
                    yield Event("text", answer, text=text)
                case "reasoning", text:
                    answer.reasoning += text
                    yield Event("reasoning", answer, reasoning=text)
                case "tool_call", (identity, name):
                    unsent.append(ToolCall(identity, name))
                    answer.tool_calls += unsent
                case "finished", (reason, counts):
                    answer.prompt_tokens, answer.cached_tokens = counts
                    answer.finish_reason = "tool_calls" if answer.tool_calls and reason == "stop" else reason
                    yield Event("finished", answer)
                case kind, value:
                    note(answer, kind, value)
    finally:
        native.cancel()


def note(answer: Answer, kind: str, value: Any) -> None:  # noqa: ANN401
    """Add what has no event of its own."""
    match kind:
        case "token":
            answer.tokens.append(value)
        case "tool_arguments":
            answer.tool_calls[-1].arguments += value
        case "logprobs":
            answer.logprobs.append(Logprobs(*value))
        case "prompt_logprobs":
            answer.prompt_logprobs.append(Logprobs(*value))
