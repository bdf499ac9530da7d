"""Each format of reasoning and calls, as large models write it, through each protocol, `run` and the library.

A tiny model recites each answer, under the real template, sampler, grammar and parser.
"""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pytest

import reciter
from clients import MODEL, anthropic_client, openai_client, user
from programs import QUESTION, ROOT, data, kvern, run
from servers import serve

SCHEMA: Any = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
FUNCTION: Any = {"name": "write", "description": "Writes.", "parameters": SCHEMA}
TOOLS: Any = [{"type": "function", "function": FUNCTION}]

JSON = '{"name": "write", "arguments": {"text": "hi"}}'
HERMES = f"<tool_call>\n{JSON}\n</tool_call>"
XML = "<tool_call>\n<function=write>\n<parameter=text>\nhi\n</parameter>\n</function>\n</tool_call>"
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


class Format(NamedTuple):
    template: str
    call: str
    reasoning: str = ""
    content: str = "Seven."


FORMATS = [
    Format("Qwen-Qwen2.5-7B-Instruct", HERMES),
    Format("Qwen-Qwen2.5-7B-Instruct", JSON),
    Format("Qwen-Qwen3-0.6B", HERMES, "<think>\nHm.\n</think>\n\n"),
    Format("Qwen3-Coder", XML.replace("</parameter>\n", "")),
    Format("Qwen3.5-4B", XML, "Hm.\n</think>\n\n"),
    Format("Qwen3.5-4B", f"Hm.\n{XML}"),
    Format(
        "GLM-4.7-Flash",
        "<tool_call>write<arg_key>text</arg_key><arg_value>hi</arg_value></tool_call>",
        "Hm.</think>",
    ),
    Format("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", HERMES, "Hm.\n</think>\n\n"),
    Format("meta-llama-Llama-3.1-8B-Instruct", JSON.replace("arguments", "parameters")),
    Format("mistralai-Mistral-Nemo-Instruct-2407", f"[TOOL_CALLS] [{JSON}]"),
    Format(
        "mistralai-Ministral-3-14B-Reasoning-2512",
        '[TOOL_CALLS]write[ARGS]{"text": "hi"}',
        "[THINK]Hm.[/THINK]",
    ),
    Format(
        "google-gemma-4-31B-it",
        '<|tool_call>call:write{text:<|"|>hi<|"|>}<tool_call|>',
        "<|channel>thought\nHm.\n<channel|>",
    ),
    Format(
        "openai-gpt-oss-120b",
        '<|channel|>commentary to=functions.write <|constrain|>json<|message|>{"text": "hi"}',
        ANALYSIS,
        "<|channel|>final<|message|>Seven.",
    ),
]
REASONERS = [case for case in FORMATS if case.reasoning]


def flags(template: str) -> list[Any]:
    return ["--chat-template-file", data(f"templates/{template}.jinja"), "--reasoning", "on", "-t", "1"]


def reciting(folder: Path, template: str, text: str, tools: list[Any]) -> Path:
    """A model that answers the question with `text`."""
    path = folder / "model.gguf"
    with serve(reciter.write(path), *flags(template)) as server, closing(server.connect()) as connection:
        connection.request("POST", "/tokenize", json.dumps({"messages": user(), "tools": tools}))
        start = len(json.load(connection.getresponse())["tokens"])
    return reciter.write(path, text, start)


@contextmanager
def serving(folder: Path, template: str, text: str, tools: list[Any]) -> Iterator[str]:
    with serve(
        reciting(folder, template, text, tools), *flags(template), "--temp", "0", "-n", "300"
    ) as server:
        yield server.url


@pytest.mark.parametrize("case", FORMATS, ids=lambda case: case.template)
def test_a_call_in_each_protocol(case: Format, tmp_path: Path) -> None:
    text = case.reasoning + case.call
    thoughts = ["Hm."] if "Hm." in text else []
    with serving(tmp_path, case.template, text, TOOLS) as url:
        chat = openai_client(url).chat.completions.create(model=MODEL, messages=user(), tools=TOOLS)
        tool: Any = {"type": "function", "strict": False, **FUNCTION}
        response = openai_client(url).responses.create(model=MODEL, input=QUESTION, tools=[tool])
        tool = {"name": "write", "description": "Writes.", "input_schema": SCHEMA}
        reply = anthropic_client(url).messages.create(
            model=MODEL, messages=user(), tools=[tool], max_tokens=300
        )

    message = chat.choices[0].message.to_dict()
    calls: Any = message["tool_calls"]
    assert (chat.choices[0].finish_reason, message["content"]) == ("tool_calls", None)
    assert [json.loads(call["function"]["arguments"]) for call in calls] == [{"text": "hi"}]
    assert message.get("reasoning_content", "") == "".join(thoughts)

    *before, call = response.output
    assert [item.type for item in before] == ["reasoning"] * len(thoughts)
    assert call.type == "function_call"
    assert json.loads(call.arguments) == {"text": "hi"}

    *blocks, use = reply.content
    assert [block.to_dict()["thinking"] for block in blocks] == thoughts
    assert use.type == "tool_use"
    assert use.input == {"text": "hi"}


@pytest.mark.parametrize("case", REASONERS, ids=lambda case: case.template)
def test_run_prints_only_the_answer(case: Format, tmp_path: Path) -> None:
    model = reciting(tmp_path, case.template, case.reasoning + case.content, [])
    assert kvern("run", model, *flags(case.template), "-p", QUESTION, "--temp", "0") == "Seven.\n"


def test_the_library_keeps_reasoning_apart(libkvern: Path, tmp_path: Path) -> None:
    program, library = tmp_path / "chat", libkvern / "lib"
    source = ROOT / "xtask/conformance/recited.c"
    run(
        "cc",
        source,
        f"-I{libkvern}/include",
        f"-L{library}",
        f"-Wl,-rpath,{library}",
        "-lkvern",
        "-o",
        program,
    )
    for case in REASONERS:
        model = reciting(tmp_path, case.template, case.reasoning + case.content, [])
        printed = run(program, model, data(f"templates/{case.template}.jinja").read_text(), QUESTION)
        assert (printed.stderr, printed.stdout) == (b"Hm.", b"Seven."), case.template
