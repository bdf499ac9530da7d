"""llama.cpp's samplers and built-in chat formats, through its C interface."""

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

from programs import IS_NATIVE, LLAMA_CPP

Distribution = dict[int, float]


class Candidate(ctypes.Structure):
    _fields_ = (("id", c_int32), ("logit", c_float), ("p", c_float))


class Candidates(ctypes.Structure):
    _fields_ = (("data", POINTER(Candidate)), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str((LLAMA_CPP if IS_NATIVE else LLAMA_CPP.parent / "lib") / "libllama.so"))


def sampler(name: str, *arguments: object) -> c_void_p:
    start = getattr(library(), f"llama_sampler_init_{name}")
    start.restype = c_void_p
    return c_void_p(start(*(c_float(it) if isinstance(it, float) else it for it in arguments)))


def chain(case: dict[str, Any], seed: int) -> list[c_void_p]:
    """As llama.cpp's programs build it from their settings."""
    keep, random = c_size_t(0), c_uint32(seed)
    version, tau, eta = case["mirostat"]
    if version:
        first = [len(case["rows"][0]), random, tau, eta, 100]
        return [
            sampler("temp", case["temperature"]),
            sampler("mirostat", *first) if version == 1 else sampler("mirostat_v2", random, tau, eta),
        ]
    stages = {
        "top_n_sigma": ["top_n_sigma", case["top_n_sigma"]],
        "top_k": ["top_k", case["top_k"]],
        "typ_p": ["typical", case["typical_p"], keep],
        "top_p": ["top_p", case["top_p"], keep],
        "min_p": ["min_p", case["min_p"], keep],
        "temperature": ["temp_ext", case["temperature"], *case["dynatemp"]],
    }
    last = ["adaptive_p", *case["adaptive"], random] if "adaptive_p" in case["samplers"] else ["dist", random]
    return [sampler(*it) for it in [*(stages[name] for name in case["samplers"] if name in stages), last]]


def sample(case: dict[str, Any], seed: int) -> Iterator[tuple[int, Distribution]]:
    """For each row of logits, the token that was drawn and the chance that every token had."""
    samplers = chain(case, seed)
    for row in case["rows"]:
        array = (Candidate * len(row))(*(Candidate(token, logit, 0.0) for token, logit in enumerate(row)))
        left = Candidates(array, len(row), -1, sorted=False)
        for one in samplers:
            library().llama_sampler_apply(one, ctypes.byref(left))
        token = left.data[left.selected].id
        for one in samplers:
            library().llama_sampler_accept(one, token)
        yield token, {candidate.id: candidate.p for candidate in left.data[: left.size]}


def apply_template(name: str, turns: Sequence[tuple[str, str]]) -> str:
    messages = (c_char_p * (2 * len(turns)))(*(part.encode() for turn in turns for part in turn))
    text = ctypes.create_string_buffer(1 << 16)
    length = library().llama_chat_apply_template(
        name.encode(), messages, c_size_t(len(turns)), 1, text, len(text)
    )
    assert length >= 0, f"llama.cpp has no template {name}"
    return text.raw[:length].decode()
