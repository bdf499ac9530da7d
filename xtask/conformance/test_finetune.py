"""`kvern finetune` takes PEFT's steps, and others load what it writes."""

import re
import shlex
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import manual
import tiny
from adapters import Example, adapted, losses, write_lines
from families import FAMILIES
from programs import KVERN, ROOT, Argument, Record, attempt, data, kvern, llama, perplexity, run, scoring
from seers import SEERS
from tiny import BAND

STEPS = 20
# Each example is a step, in the order of the file.
IN_ORDER = ["--no-shuffle", "--epochs", "1", "--val-split", "0", "-v"]
SAMPLE = ["mistral-sliding", "gemma2", "mistral3"]
OTHERS = [
    "qwen3",
    "qwen2",
    "gemma3",
    "gemma4",
    "phi3-short",
    "gpt2",
    "granite",
    "smollm3",
    "olmo2",
    "muse-glimmer",
]
SEEING = ["gemma3", "gemma4-small", "idefics3", "qwen3vl"]


def trained(model: Path, *flags: Argument) -> list[float]:
    log = run(KVERN, "finetune", model, *IN_ORDER, *flags).stderr.decode()
    return [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", log)]


def worst(ours: list[float], theirs: list[float]) -> float:
    assert len(ours) == len(theirs) == STEPS
    return float(np.abs(np.divide(ours, theirs) - 1).max())


def passages(count: int, length: int) -> list[str]:
    text = " ".join(data("perplexity.txt").read_text().split())
    return [text[start : start + length].strip() for start in range(0, count * length, length)]


@pytest.mark.parametrize(
    "name", [*SAMPLE, *(pytest.param(it, marks=pytest.mark.exhaustive) for it in OTHERS)]
)
def test_each_family_trains_as_in_peft(name: str, tmp_path: Path, record_property: Record) -> None:
    """Two texts are packed into each row, and are longer than the window."""
    folder, start, out = tmp_path / "model", tmp_path / "start", tmp_path / "out"
    folder.mkdir()
    layers = (
        r".*(language_model|model|transformer)\.(layers|h)\.\d+\.(self_attn|attn|mlp)\.\w*(proj|c_attn|c_fc)"
    )
    base = FAMILIES[name].write(folder)
    model = adapted(base, start, 0.02, target_modules=layers)
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    texts = [tokenizer.decode(tokenizer.encode(text)[:120]) for text in passages(2 * STEPS, 800)]
    lines = write_lines(tmp_path / "lines", [{"text": text} for text in texts])
    examples = [[*tokenizer.encode(text), 0] for text in texts]
    batches = [[(it, it) for it in examples[at : at + 2]] for at in range(0, len(examples), 2)]
    distance = worst(
        trained(folder, "-f", lines, "--lora", start, "-o", out, "-b", "256"), list(losses(model, batches))
    )
    record_property("distance of the losses:", f"{distance:.4%}")
    assert distance < 0.001

    # PEFT reads the result, and finds it to be what it trained itself.
    expected = tiny.perplexities(model, folder, 1)
    loaded = PeftModel.from_pretrained(model.unload(), out)
    assert tiny.perplexities(loaded, folder, 1) == pytest.approx(expected, rel=BAND)


@pytest.mark.parametrize(
    "name", ["mistral3", *(pytest.param(it, marks=pytest.mark.exhaustive) for it in SEEING)]
)
def test_peft_finds_the_text_layers_of_a_model_that_sees(name: str, tmp_path: Path) -> None:
    folder, file = tmp_path / "model", tmp_path / "model.gguf"
    folder.mkdir()
    model, _ = SEERS[name].write(folder)
    kvern("convert", folder, file, "--type", "f32")
    lines = write_lines(tmp_path / "lines", [{"text": text} for text in passages(2, 100)])
    for source in [folder, file]:
        out = tmp_path / f"adapter{source.suffix}.peft"
        trained(source, "-f", lines, "-o", out)
        load = partial(PeftModel.from_pretrained, deepcopy(model), out)
        # As GGUF, these are like models that read only text.
        if source == file and name in {"gemma3", "idefics3"}:
            with pytest.raises(ValueError, match="not found in the base model"):
                load()
            continue
        changes = [it for key, it in load().named_parameters() if "lora_B" in key]
        assert changes
        assert all(change.any() for change in changes)


@pytest.mark.exhaustive
def test_smollm_learns_the_assistants_turns_as_in_peft(
    smollm_folder: Path, smollm: Callable[[str], Path], tmp_path: Path, record_property: Record
) -> None:
    tokenizer, texts = AutoTokenizer.from_pretrained(smollm_folder), iter(passages(4 * STEPS, 40))
    chats = [
        [{"role": role, "content": next(texts)} for role in ["user", "assistant"] * 2] for _ in range(STEPS)
    ]

    def example(chat: list[dict[str, str]]) -> Example:
        def tokens(turns: int, *, opens: bool) -> list[int]:
            return list(tokenizer.apply_chat_template(chat[:turns], add_generation_prompt=opens)["input_ids"])

        # A line end follows each turn's last token.
        whole = tokens(4, opens=False)[:-1]
        learnt = {
            at
            for turn in [1, 3]
            for at in range(len(tokens(turn, opens=True)), len(tokens(turn + 1, opens=False)) - 1)
        }
        return whole, [token if at in learnt else -100 for at, token in enumerate(whole)]

    model = adapted(
        AutoModelForCausalLM.from_pretrained(smollm_folder, dtype=torch.float32), tmp_path / "start", 0
    )
    flags: list[Argument] = [
        "-f",
        write_lines(tmp_path / "lines", [{"messages": it} for it in chats]),
        "--lora",
        tmp_path / "start",
        "-b",
        "1",
    ]
    theirs = list(losses(model, [[example(chat)] for chat in chats]))
    distance = worst(trained(smollm_folder, *flags, "-o", tmp_path / "a.gguf"), theirs)
    quantised = worst(trained(smollm("Q8_0"), *flags, "-o", tmp_path / "b.gguf"), theirs)
    record_property("distance of the losses:", f"{distance:.4%}, and from Q8_0 {quantised:.4%}")
    assert distance < 0.01
    assert quantised < 0.05

    def score(program: Callable[..., str], *flags: Argument) -> float:
        return perplexity(program("perplexity", *scoring(smollm("F16"), 1), *flags))

    with_it = score(kvern, "--lora", tmp_path / "a.gguf")
    assert score(llama, "--lora", tmp_path / "a.gguf") == pytest.approx(with_it, rel=BAND)
    assert with_it != pytest.approx(score(kvern), rel=BAND)


@pytest.mark.parametrize(("name", "part"), [("mixtral", "experts"), ("lfm2", "recurrent layers")])
def test_another_family_is_refused_by_name(name: str, part: str, tmp_path: Path) -> None:
    FAMILIES[name].write(tmp_path)
    result = attempt(KVERN, "finetune", tmp_path, "-f", "absent", "-o", tmp_path / "a.gguf")
    assert f"model has {part}" in result.stderr.decode()


@pytest.mark.exhaustive
def test_the_manuals_example_teaches_a_fact(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    script, commands = manual.blocks(ROOT / "docs/lora.md")[:2]
    run(sys.executable, "-c", script.code)
    *_, before, _, after = (kvern(*shlex.split(line, comments=True)[1:]) for line, _ in commands.commands())
    assert ("Tilda" in before, "Tilda" in after) == (False, True), (before, after)
