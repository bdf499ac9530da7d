"""Drafts leave a real model's text as it was, and are mostly right where they should be."""

import re
from collections.abc import Callable
from pathlib import Path

from programs import KVERN, Argument, Record, data, run

NONE, DRAFT = ["--spec-type", "none"], ["--spec-type", "draft"]


def with_and_without(drafting: list[str], *flags: Argument) -> tuple[int, int]:
    """The tokens that were accepted and drafted, of an answer that must not depend on them."""
    plain, drafted = (run(KVERN, "run", *flags, "-n", "128", *more) for more in (NONE, drafting))
    assert drafted.stdout == plain.stdout
    counts = re.search(r"drafts: (\d+) of (\d+) accepted", drafted.stderr.decode())
    return (int(counts[1]), int(counts[2])) if counts else (0, 0)


def test_ngrams(smollm: Callable[[str], Path], record_property: Record) -> None:
    def counts(prompt: str, *sampling: str) -> tuple[int, int]:
        return with_and_without([], smollm("Q8_0"), "-p", prompt, *sampling)

    # Asked to repeat a text, so small a model rewords it. It does go on with a copy that has begun.
    text = data("perplexity.txt").read_text()[300:1500]
    accepted, drafted = counts(f"{text}\n\n{text[:200]}", "--raw", "--temp", "0")
    record_property("copying", f"{accepted} of {drafted} accepted")
    assert accepted > max(64, drafted / 2)
    # Free prose seldom repeats itself, so few drafts are tried.
    assert counts("Write a story about a lighthouse keeper.", "-s", "1")[1] < 32


def test_distilgpt2_drafts_for_gpt2(floats: Callable[[str], Path], record_property: Record) -> None:
    for sampling in (["--temp", "0"], ["-s", "1"]):
        flags = ["-p", "The history of the printing press begins", "--ignore-eos", *sampling]
        accepted, drafted = with_and_without([*DRAFT, "-md", "distilbert/distilgpt2"], floats("gpt2"), *flags)
        record_property(" ".join(sampling), f"{accepted} of {drafted} accepted")
        assert accepted > 0
