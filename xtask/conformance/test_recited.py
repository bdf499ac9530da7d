"""Each format of reasoning and calls, as large models write it, through every front end.

A tiny model recites each answer, under the real template, sampler, grammar and parser.
"""

import json
import os
import pty
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import ollama
import pytest

import llama_source
import reciter
from clients import MODEL, anthropic_client, openai_client, user
from programs import ENVIRONMENT, KVERN, QUESTION, ROOT, Argument, data, example, python_package, run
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


def invoking(prefix: str, attribute: str = "") -> str:
    parameter = f'<{prefix}parameter name="text"{attribute}>hi</{prefix}parameter>'
    return f'<{prefix}invoke name="write">\n{parameter}\n</{prefix}invoke>'


def deepseek(text: str) -> str:
    """DeepSeek's markers have wide bars, and blocks for their spaces."""
    return text.replace("|", "\uff5c").replace("~", "\u2581")


DSML, AS_STRING = deepseek("|DSML|"), ' string="true"'
KIMI = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.write:0<|tool_call_argument_begin|>"
    '{"text": "hi"}<|tool_call_end|><|tool_calls_section_end|>'
)
LFM = '<|tool_call_start|>[write(text="hi")]<|tool_call_end|>'
# These templates are in llama.cpp's collection.
COLLECTED = [
    Format(
        "muse-glimmer",
        f" to=write<|message|><atem:function_calls>\n{invoking('atem:')}\n</atem:function_calls>",
        " to=self<|message|>Hm.<|eom|><|start|>assistant",
        " to=user<|message|>Seven.",
    ),
    Format(
        "deepseek-ai-DeepSeek-V3.2",
        f"\n\n<{DSML}function_calls>\n{invoking(DSML, AS_STRING)}\n</{DSML}function_calls>",
        "Hm.</think>",
    ),
    Format(
        "deepseek-ai-DeepSeek-V3.1",
        deepseek('<|tool~calls~begin|><|tool~call~begin|>write<|tool~sep|>{"text": "hi"}')
        + deepseek("<|tool~call~end|><|tool~calls~end|>"),
        "Hm.</think>",
    ),
    Format("moonshotai-Kimi-K2", KIMI),
    Format("Kimi-K2-Instruct", KIMI),
    Format("Kimi-K2-Thinking", KIMI, "<think>Hm.</think>"),
    Format(
        "GLM-4.6",
        "\n<tool_call>write\n<arg_key>text</arg_key>\n<arg_value>hi</arg_value>\n</tool_call>",
        "\n<think>Hm.</think>",
    ),
    Format("MiniMax-M2", f"\n<minimax:tool_call>\n{invoking('')}\n</minimax:tool_call>", "Hm.\n</think>\n\n"),
    Format("LFM2-8B-A1B", LFM),
    Format("LFM2.5-Instruct", LFM),
    Format("LFM2.5-8B-A1B", LFM.replace('"', "'"), "<think>Hm.</think>"),
    Format("LFM3", XML, "Hm.</think>"),
    Format("NVIDIA-Nemotron-Nano-v2", f"<TOOLCALL>[{JSON}]</TOOLCALL>", "Hm.\n</think>\n\n"),
    Format("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", XML, "Hm.\n</think>\n"),
    Format("ibm-granite-granite-3.3-2B-Instruct", f"<|tool_call|>[{JSON}]"),
    Format("ibm-granite-granite-4.0", HERMES),
    Format("ibm-granite-granite-4.1", HERMES),
    Format("HuggingFaceTB-SmolLM3-3B", HERMES, "<think>\nHm.\n</think>\n"),
]
SAMPLE = COLLECTED[:2]
# kvern writes the calls, or lists the tools, for these.
INCOMPLETE = ["V3.1", "LFM2-8B", "LFM2.5-Instruct", "granite-3.3", "SmolLM3"]


def cases(formats: Iterable[Format]) -> pytest.MarkDecorator:
    def marks(case: Format) -> list[pytest.MarkDecorator]:
        return [] if case in FORMATS + SAMPLE else [pytest.mark.exhaustive]

    return pytest.mark.parametrize(
        "case", [pytest.param(it, id=it.template, marks=marks(it)) for it in formats]
    )


def source(template: str) -> Path:
    path = data(f"templates/{template}.jinja")
    return path if path.exists() else llama_source.tree() / "models/templates" / path.name


def flags(template: str) -> list[Any]:
    return ["--chat-template-file", source(template), "--reasoning", "on", "-t", "1"]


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


def rendered(template: str, messages: list[Any]) -> str:
    """The prompt as Jinja itself writes it."""
    environment = jinja2.Environment(  # noqa: S701
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters |= {"tojson": lambda value, **_: json.dumps(value), "from_json": json.loads}
    text = re.sub(r"\{%-? (end)?generation -?%\}", "", source(template).read_text())
    variables = {
        "bos_token": "<|im_start|>",
        "add_generation_prompt": True,
        "enable_thinking": True,
        "thinking": True,
    }
    return environment.from_string(text).render(messages=messages, tools=TOOLS, **variables)


@cases(COLLECTED)
def test_a_recited_call_is_what_its_template_writes(case: Format, tmp_path: Path) -> None:
    def conversation(arguments: object) -> list[Any]:
        call = {
            "id": "functions.write:0",
            "type": "function",
            "function": {"name": "write", "arguments": arguments},
        }
        return [
            {"role": "system", "content": "Be brief."},
            *user(),
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "name": "write", "content": "Done."},
        ]

    model = reciter.write(tmp_path / "model.gguf")
    with serve(model, *flags(case.template)) as server, closing(server.connect()) as connection:
        body = {"messages": conversation('{"text": "hi"}'), "tools": TOOLS}
        connection.request("POST", "/apply-template", json.dumps(body))
        prompt = json.load(connection.getresponse())["prompt"]
    published = rendered(case.template, conversation({"text": "hi"}))
    assert (prompt == published) != any(name in case.template for name in INCOMPLETE), (prompt, published)
    assert any("".join(case.call.split()) in "".join(text.split()) for text in [prompt, published])


@cases(FORMATS + COLLECTED)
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


Events = list[tuple[str, str]]


def joined(events: Iterable[tuple[str, str | None]]) -> Events:
    """Pieces of one kind in a row become one. The kinds are reasoning, text, call and arguments."""
    runs = groupby(((kind, text) for kind, text in events if text), key=itemgetter(0))
    texts = [(kind, "".join(text for _, text in pieces)) for kind, pieces in runs]
    # Ollama's protocol gives arguments as an object, and so loses their spacing.
    return [(kind, json.dumps(json.loads(text)) if kind == "a" else text) for kind, text in texts]


def chat_events(url: str, *, tools: bool) -> Iterator[tuple[str, str | None]]:
    offer: Any = {"tools": TOOLS} if tools else {}
    for chunk in openai_client(url).chat.completions.create(
        model=MODEL, messages=user(), stream=True, **offer
    ):
        delta = chunk.choices[0].delta.to_dict()
        yield from (("r", delta.get("reasoning_content")), ("t", delta.get("content")))
        for call in delta.get("tool_calls", []):
            yield from (("c", call["function"].get("name")), ("a", call["function"].get("arguments")))


def responses_events(url: str, *, tools: bool) -> Iterator[tuple[str, str | None]]:
    offer: Any = {"tools": [{"type": "function", "strict": False, **FUNCTION}]} if tools else {}
    kinds = {"reasoning_text": "r", "output_text": "t", "function_call_arguments": "a"}
    for event in openai_client(url).responses.create(model=MODEL, input=QUESTION, stream=True, **offer):
        _, part, *stage = event.type.split(".")
        if stage == ["delta"] and part in kinds:
            yield kinds[part], event.delta
        elif event.type == "response.output_item.added" and event.item.type == "function_call":
            yield "c", event.item.name


def messages_events(url: str, *, tools: bool) -> Iterator[tuple[str, str | None]]:
    offer: Any = (
        {"tools": [{"name": "write", "description": "Writes.", "input_schema": SCHEMA}]} if tools else {}
    )
    client = anthropic_client(url)
    for event in client.messages.create(model=MODEL, messages=user(), max_tokens=300, stream=True, **offer):
        if event.type == "content_block_start" and event.content_block.type == "tool_use":
            yield "c", event.content_block.name
        elif event.type == "content_block_delta":
            delta = event.delta.to_dict()
            yield from (
                ("r", delta.get("thinking")),
                ("t", delta.get("text")),
                ("a", delta.get("partial_json")),
            )


def ollama_events(url: str, *, tools: bool) -> Iterator[tuple[str, str | None]]:
    for part in ollama.Client(url).chat(MODEL, user(), tools=TOOLS * tools, stream=True):
        yield from (("r", part.message.thinking), ("t", part.message.content))
        for call in part.message.tool_calls or []:
            yield from (("c", call.function.name), ("a", json.dumps(call.function.arguments)))


@pytest.fixture(scope="module")
def c_program(libkvern: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    program, library = tmp_path_factory.mktemp("recited") / "recited", libkvern / "lib"
    link = [f"-L{library}", f"-Wl,-rpath,{library}", "-lkvern"]
    run("cc", ROOT / "xtask/conformance/recited.c", f"-I{libkvern}/include", *link, "-o", program)
    return program


def everywhere(folder: Path, c_program: Path, template: str, text: str, *, tools: bool) -> dict[str, Events]:
    """The events of one request in each protocol and library."""
    with serving(folder, template, text, TOOLS * tools) as url:
        readers = (chat_events, responses_events, messages_events, ollama_events)
        found = {read.__name__: joined(read(url, tools=tools)) for read in readers}
    jinja = source(template).read_text()
    arguments: list[Argument] = [folder / "model.gguf", jinja, QUESTION, *[json.dumps(SCHEMA)] * tools]
    printed = {"Rust": example("recited", *arguments), "C": run(c_program, *arguments).stdout.decode()}
    script = Path(__file__).with_name("recited_in_python.py")
    printed["Python"] = run(
        "env", f"PYTHONPATH={python_package()}", sys.executable, script, *arguments
    ).stdout.decode()
    for name, output in printed.items():
        found[name] = joined((event[:1], event[1:]) for event in output.split("\0"))
    return found


@cases(FORMATS + COLLECTED)
def test_a_call_is_the_same_events_everywhere(case: Format, c_program: Path, tmp_path: Path) -> None:
    text = case.reasoning + case.call
    found = everywhere(tmp_path, c_program, case.template, text, tools=True)
    *before, (kind, arguments) = found["C"]
    assert before == [("r", "Hm.")] * ("Hm." in text) + [("c", "write")]
    assert (kind, json.loads(arguments)) == ("a", {"text": "hi"})
    assert found == dict.fromkeys(found, found["C"])


@cases(case for case in FORMATS + COLLECTED if case.reasoning)
def test_reasoning_is_the_same_events_everywhere(case: Format, c_program: Path, tmp_path: Path) -> None:
    found = everywhere(tmp_path, c_program, case.template, case.reasoning + case.content, tools=False)
    assert found == {name: [("r", "Hm."), ("t", "Seven.")] for name in found}

    # The command shows reasoning only on a terminal.
    screen, terminal = pty.openpty()
    command: list[Argument] = [
        KVERN,
        "run",
        tmp_path / "model.gguf",
        *flags(case.template),
        "-p",
        QUESTION,
        "--temp",
        "0",
    ]
    printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=terminal, env=ENVIRONMENT)
    shown = re.sub(rb"\x1b\[[0-9;]*[A-Za-z]", b"", os.read(screen, 1 << 16))
    os.close(screen)
    os.close(terminal)
    assert (printed, b"Hm." in shown) == (b"Seven.\n", True)
