"""Reads conversations in the form of OpenAI's chat completions."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Protocol


class Drawn(Protocol):
    """A picture from Pillow."""

    def save(self, fp: Any, format: str) -> None: ...  # noqa: A002, ANN401


Picture = str | PathLike[str] | bytes | Drawn
Messages = str | Sequence[Mapping[str, Any]]


@dataclass
class Turn:
    role: str
    content: str = ""
    images: list[str | PathLike[str] | bytes] = field(default_factory=list)
    reasoning: str = ""
    calls: list[tuple[str, str, str]] = field(default_factory=list)
    call_id: str | None = None


def read_messages(messages: Messages, images: Sequence[Picture] = ()) -> list[Turn]:
    """A string is one turn of the user's. `images` go with the last turn."""
    if isinstance(images, str | bytes):
        raise TypeError("images must be a list")
    turns = [Turn("user", messages)] if isinstance(messages, str) else [read_message(it) for it in messages]
    if not turns:
        raise ValueError("the conversation has no messages")
    turns[-1].images += map(picture_file, images)
    return turns


def read_message(message: Mapping[str, Any]) -> Turn:
    if not isinstance(message, Mapping) or "role" not in message:
        raise TypeError(f"a message is a dict with a role and content, not {message!r:.80}")
    turn = Turn(
        message["role"], reasoning=message.get("reasoning_content") or "", call_id=message.get("tool_call_id")
    )
    content = message.get("content") or ""
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match part:
            case {"type": "text", "text": str(text)}:
                turn.content += text
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                turn.images.append(data_of(url))
            case _:
                raise ValueError(f"a part of a message is text or an image_url, not {part!r:.80}")
    for call in message.get("tool_calls") or []:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        turn.calls.append(
            (call.get("id") or "", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
        )
    return turn


def data_of(url: str) -> bytes:
    """Messages often come from someone else, so none can name a file or a host."""
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise ValueError("an image_url must be a data: URL in base64; give a file in `images`")
    return base64.b64decode(data)


def picture_file(picture: Picture) -> str | PathLike[str] | bytes:
    if isinstance(picture, str | PathLike | bytes):
        return picture
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
