"""What the checks with OpenAI's and Anthropic's own clients share.

The clients validate every reply and every event against their types, which they otherwise take on trust.
"""

from typing import Any, Literal

from anthropic import Anthropic
from openai import OpenAI
from pydantic import BaseModel, ConfigDict

from programs import QUESTION

KEY, MODEL, CONTEXT = "sesame", "smol", 1024
# Greedy, and bounded so that a model that rambles fails soon.
FLAGS = ["--alias", MODEL, "-c", str(CONTEXT), "--temp", "0", "-n", "96"]
TOO_LONG = "one two " * CONTEXT

# ChatML that opens the model's reasoning. SmolLM2 never closes it.
THINKING_TEMPLATE = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}\
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
<think>
{% endif %}"""


class Place(BaseModel):
    model_config = ConfigDict(extra="forbid")

    city: Literal["Paris", "Rome"]
    is_capital: bool


def user(text: str = QUESTION) -> list[Any]:
    """A conversation of one message, which is the same in every protocol."""
    return [{"role": "user", "content": text}]


def openai_client(url: str, key: str = KEY, *, strict: bool = True) -> OpenAI:
    return OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, _strict_response_validation=strict)


def anthropic_client(url: str, key: str = KEY) -> Anthropic:
    return Anthropic(base_url=url, api_key=key, max_retries=0, _strict_response_validation=True)
