"""The keyword arguments of loading and of answering."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

Source = str | PathLike[str]


class ModelOptions(TypedDict, total=False):
    """How to load a model."""

    device: str
    """`auto`, `cpu`, `cuda`, `metal` or `vulkan`."""
    threads: int
    context: int
    """The most tokens in a prompt and its answer. Memory follows the tokens held, not this."""
    parallel: int
    """How many answers, or texts to embed, are computed at once: 16 or 64 by default. More wait."""
    adapters: Sequence[Source]
    """LoRA adapters: GGUF files, PEFT folders or hub names."""
    cache_type: Literal["f16", "bf16", "f32", "q8_0", "q4_0"]
    chat_template: str
    """Jinja text to use in place of the model's."""
    offline: bool
    """Looks a hub name up only among earlier downloads."""
    projector: Source
    """The `mmproj` file with which a GGUF file sees pictures."""
    vision: bool
    image_max_tokens: int
    draft_model: Source
    draft_ngrams: bool
    draft_mtp: bool
    pooling: Literal["mean", "cls", "last", "rank"]


class Options(TypedDict, total=False):
    """How an answer is written. The samplers have the server's names, and the model's defaults."""

    max_tokens: int | None
    stop: str | Sequence[str] | None
    schema: type[Any] | Mapping[str, Any] | None
    """A pydantic class or a JSON Schema that the answer must fit. The model does not see it."""
    grammar: str | None
    """The same for a grammar in llama.cpp's notation."""
    regex: str | None
    choices: Sequence[str] | None
    tools: Sequence[Mapping[str, Any]] | None
    """As in OpenAI's chat completions."""
    tool_choice: str | Mapping[str, Any] | None
    """`auto`, `none`, `required`, a tool's name, or a dict that names a tool, as in OpenAI's."""
    parallel_tool_calls: bool
    thinking: bool | None
    reasoning_effort: str | None
    reasoning_budget: int | None
    template_variables: Mapping[str, Any] | None
    continue_last_message: bool
    logprobs: int | None
    """Gives each token's logprob, and those of this many of the likeliest."""
    prompt_logprobs: bool
    adapter_scales: Sequence[float] | None
    """How much of each of the model's adapters applies. By default it is 1."""
    cache_salt: str | None
    """Only answers with the same one share the prefix cache."""
    logit_bias: Mapping[int, float] | None
    ignore_eos: bool
    samplers: Sequence[str] | None
    dry_sequence_breakers: Sequence[str] | None
    seed: int | None
    top_k: int | None
    repeat_last_n: int | None
    dry_allowed_length: int | None
    dry_penalty_last_n: int | None
    mirostat: int | None
    temperature: float | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    top_n_sigma: float | None
    xtc_probability: float | None
    xtc_threshold: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dynatemp_range: float | None
    dynatemp_exponent: float | None
    adaptive_target: float | None
    adaptive_decay: float | None
    mirostat_tau: float | None
    mirostat_eta: float | None


def native_options(options: Options) -> dict[str, object]:
    """The same, with JSON as text."""
    native: dict[str, object] = dict(options)
    if isinstance(stop := options.get("stop"), str):
        native["stop"] = [stop]
    if (schema := options.get("schema")) is not None:
        native["schema"] = json.dumps(json_schema(schema))
    if (variables := options.get("template_variables")) is not None:
        native["template_variables"] = json.dumps(dict(variables))
    if (biases := options.get("logit_bias")) is not None:
        native["logit_bias"] = {int(token): bias for token, bias in biases.items()}
    if isinstance(choice := options.get("tool_choice"), Mapping):
        native["tool_choice"] = {"name": choice.get("function", choice)["name"]}
    functions = [tool.get("function", tool) for tool in options.get("tools") or []]
    native["tools"] = [
        (
            it["name"],
            it.get("description") or "",
            json.dumps(json_schema(it.get("parameters") or {})),
            bool(it.get("strict")),
        )
        for it in functions
    ]
    return native


def json_schema(schema: type[Any] | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(schema, Mapping):
        return dict(schema)
    if not hasattr(schema, "model_json_schema"):
        raise TypeError(f"a schema is a pydantic class or a dict, not {schema!r}")
    return dict(schema.model_json_schema())
