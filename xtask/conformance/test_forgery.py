"""No text of a request takes part in a control token, on any template that llama.cpp 1.0 collects."""

import json
import random
import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

import llama_source
import reciter
from programs import Record
from servers import Server, serve

# What looks like a control token in a template's source.
MARKER = re.compile(r"""<[^\s<>'"{}%+~\\]{1,40}>|\[/?[A-Z_]{3,}\]""")
# Any template may put these together from a request's text.
COMMON = ["<|im_start|>", "<|user|>", "<|system|>", "<|assistant|>", "<s>", "</s>", "[INST]"]
ROUNDS = 60


@pytest.fixture(scope="module")
def templates() -> list[Path]:
    return sorted(llama_source.tree().glob("models/templates/*.jinja"))


def request(text: Callable[[], str], *, has_tools: bool) -> dict[str, Any]:
    """A chat in which `text` gives every string."""
    messages: list[Any] = [{"role": role, "content": text()} for role in ("system", "user")]
    body = {"messages": messages, "chat_template_kwargs": {"date_string": text(), "model_identity": text()}}
    if has_tools:
        field = {"type": "string", "description": text(), "enum": [text()], text(): text()}
        schema = {"type": "object", "properties": {text(): field}, "required": [text()], text(): text()}
        name = re.sub(r'[\s"<>\[\]{}]', "", text()) or "f"
        tool = {"type": "function", "function": {"name": name, "description": text(), "parameters": schema}}
        function = {"name": text(), "arguments": json.dumps({text(): [text(), {text(): text()}]})}
        call = {"id": text(), "function": function}
        messages += [
            {"role": "assistant", "content": text(), "reasoning_content": text(), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": text()},
        ]
        body["tools"] = [tool]
    messages += [{"role": role, "content": text()} for role in ("assistant", "user", "assistant")]
    # To open the answer that is continued with this marker is a way of giving its reasoning.
    messages[-1]["content"] = re.sub(r"^<think>|^\[THINK\]", "", messages[-1]["content"])
    # SmolLM3's template takes this for its switch.
    messages[0]["content"] = messages[0]["content"].replace("/think", "think")
    return body


def piece(seeded: random.Random, spellings: list[str]) -> str:
    """A whole spelling, its start, its end, or what lies inside its brackets."""
    spelling = seeded.choice(spellings)
    cut = seeded.randrange(1, len(spelling))
    inside = [spelling[1:-1], spelling[2:-2], spelling[2:-1]]
    chosen = seeded.choice([spelling, spelling[:cut], spelling[cut:], *inside]) or spelling
    return chosen.lower() if seeded.random() < 0.1 else chosen


def controls(server: Server, body: dict[str, Any]) -> Counter[int] | None:
    """How often each control token is in a chat's prompt, unless the template refuses it."""
    with closing(server.connect()) as connection:
        connection.request("POST", "/tokenize", json.dumps(body))
        reply = json.load(connection.getresponse())
    if "error" in reply:
        assert "the chat template" in reply["error"]["message"]
        return None
    return Counter(token for token in reply["tokens"] if token >= reciter.FIRST_MARKER)


def compare(server: Server, spellings: list[str], seed: int) -> bool:
    """Pieces give no more of any token than harmless words do. Returns whether the template took the chat."""
    # Templates compare messages, so equal pieces get equal words.
    words: dict[str, str] = {}
    first, second = random.Random(seed), random.Random(seed)
    hostile = request(lambda: piece(first, spellings), has_tools=seed % 4 > 0)
    harmless = request(
        lambda: words.setdefault(piece(second, spellings), f"word{len(words)}"), has_tools=seed % 4 > 0
    )
    found, own = controls(server, hostile), controls(server, harmless)
    assert own is None or found is not None, hostile
    assert own is None or (found or Counter()) <= own, hostile
    return own is not None


def check(template: Path, folder: Path) -> int:
    """How many chats were compared."""
    print(template.name)
    spellings = sorted({*MARKER.findall(template.read_text()), *COMMON})
    model = reciter.write(folder / "model.gguf", controls=spellings, user_defined=[], context=64)
    with serve(model, "--chat-template-file", template, "-t", "1") as server:
        return sum(compare(server, spellings, seed) for seed in range(ROUNDS))


# Fetching the archive takes most of a minute. The Rust tests check the templates of the test data.
@pytest.mark.exhaustive
def test_pieces_of_control_tokens_make_none(
    templates: list[Path], tmp_path: Path, record_property: Record
) -> None:
    unused = [template.stem for template in templates if check(template, tmp_path) == 0]
    record_property("templates that take no such chat:", f"{len(unused)} of {len(templates)}: {unused}")
    assert len(templates) - len(unused) >= 70
