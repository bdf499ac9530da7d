"""The schemas that pydantic and zod write for everyday types are served. jsonschema judges the answers."""

import datetime as dt
import json
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import openai
import pydantic
import pytest
import torch
from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from pydantic import BaseModel, ConfigDict, Field
from transformers import LlamaConfig, LlamaForCausalLM

import tiny
from clients import openai_client, user
from servers import serve

ANSWERS = 2
# A random model that leans to these marks comes to an end.
LEANINGS = [['"', 6], ["}", 4], ["]", 4], [",", 3]]


class Colour(Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"


class Leaf(BaseModel):
    kind: Literal["leaf"] = "leaf"


class Branch(BaseModel):
    kind: Literal["branch"] = "branch"
    child: Annotated["Leaf | Branch", Field(discriminator="kind")]


class Point(NamedTuple):
    x: float
    y: float


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str


TYPES: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "bytes": bytes,
    "any": Any,
    "optional": int | None,
    "union": int | str | list[bool],
    "literal": Literal["a", 1],
    "enum": Colour,
    "decimal": Decimal,
    "money": Annotated[Decimal, Field(max_digits=6, decimal_places=2)],
    "date": dt.date,
    "time": dt.time,
    "datetime": dt.datetime,
    "timedelta": dt.timedelta,
    "uuid": UUID,
    "uuid4": pydantic.UUID4,
    "url": pydantic.HttpUrl,
    "path": Path,
    "secret": pydantic.SecretStr,
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
    "network": IPv4Network,
    "pattern": Annotated[str, Field(pattern=r"^\d{3}-[a-z]+$", max_length=8)],
    "fraction": Annotated[float, Field(gt=0, le=1)],
    "int64": Annotated[int, Field(ge=-(2**63), lt=2**63)],
    "uint64": Annotated[int, Field(ge=0, lt=2**64)],
    "deprecated": Annotated[int, Field(deprecated=True)],
    "list": Annotated[list[int], Field(min_length=1, max_length=3)],
    "set": set[str],
    "enum set": frozenset[Colour],
    "tuple": tuple[int, str],
    "named tuple": Point,
    "dict": dict[str, float],
    "enum dict": dict[Colour, int],
    "uuid dict": dict[UUID, bool],
    "pattern dict": dict[Annotated[str, Field(pattern="^x")], int],
    "full dict": Annotated[dict[str, int], Field(min_length=1, max_length=2)],
    "tagged": Annotated[Cat | Dog, Field(discriminator="kind")],
    "recursive": Branch,
    "open": Open,
    "json": pydantic.JsonValue,
}
ZOD = json.loads(Path(__file__).with_name("zod_schemas.json").read_text())
SCHEMAS = {f"zod {name}": schema for name, schema in ZOD.items()} | {
    f"pydantic {name}": pydantic.create_model("Answer", value=(kind, ...)).model_json_schema()
    for name, kind in TYPES.items()
}


@pytest.fixture(scope="module")
def client(tmp_path_factory: pytest.TempPathFactory) -> Iterator[openai.OpenAI]:
    """Of a model so small that it finds every token about as likely."""
    folder = tmp_path_factory.mktemp("speck")
    tiny.write_tokenizer(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=tiny.VOCABULARY, bos_token_id=0, eos_token_id=0, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    with serve(folder, "-t", "1", "-n", "200", "--temp", "1", "--top-k", "0", "--min-p", "0") as server:
        yield openai_client(server.url)


@pytest.mark.parametrize("name", SCHEMAS)
def test_it_is_served_and_each_finished_answer_is_valid(client: openai.OpenAI, name: str) -> None:
    schema, answers, refusals = SCHEMAS[name], [], []
    for seed in range(10 * ANSWERS):
        try:
            [choice] = client.chat.completions.create(
                model="any",
                messages=user("Hi"),
                seed=seed,
                response_format={"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
                extra_body={"logit_bias": LEANINGS},
            ).choices
        except openai.BadRequestError as error:
            refusals.append(error.message)
            continue
        if choice.finish_reason == "stop":
            answers.append(json.loads(choice.message.content or ""))
        if len(answers) == ANSWERS:
            break
    assert [refusal for refusal in refusals if "the answer breaks" not in refusal] == []
    assert answers, refusals[:1]
    for answer in answers:
        Draft202012Validator(schema).validate(answer)
        assert list(answer) == ["value"]
