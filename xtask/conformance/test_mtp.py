"""Draft heads give transformers' logits, and a trained one's drafts are accepted with no change of text."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer
from torch.nn.functional import cross_entropy
from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

import gpus
import heads
import llama_source
import tiny
from families import ESTABLISHED, FAMILIES, QWEN_35, SHARED_KEYS
from family import SIZES, Settings, change_config
from programs import KVERN, Argument, Record, data, example, kvern, llama, perplexity, run, scoring

HEADS: dict[str, heads.Naming] = {
    **dict.fromkeys(["qwen35", "qwen35moe", "qwen3next", "qwen4exp"], heads.as_qwen),
    **dict.fromkeys(["deepseek3", "glm4.7-flash", "glm4moe"], heads.as_deepseek),
}
# kvern's head for this family attends to every token, so the text must be within the indexer's budget.
DENSE: dict[str, Settings] = {"qwen4exp": {"indexer_budget": 128}}
ASSISTED: dict[str, Settings] = {"gemma4": {}, "gemma4-experts": SHARED_KEYS}
# Drafts start after each stride: within a page, past its end, and past the window.
STRIDE, LENGTH = 31, 126
BAND = 1e-3
TEXT = slice(330, 830)

Logits = Callable[[torch.Tensor], list[torch.Tensor]]


def tokens(folder: Path) -> torch.Tensor:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return torch.tensor([tokenizer.encode(data("perplexity.txt").read_text()[TEXT]).ids[:LENGTH]])


def expected_rows(logits: Logits, ids: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return torch.stack(
            [row for end in range(STRIDE, LENGTH, STRIDE) for row in logits(ids[:, : end + 2])]
        )


def distance(model: Path, head: Path, ids: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest difference in a logit, as a share of the logits' deviation."""
    rows = example("draft_logits", model, head, str(STRIDE), json.dumps(ids[0].tolist()))
    return float((torch.tensor(json.loads(rows)) - expected).abs().max() / expected.std())


def by_llama_cpp(folder: Path, file: Path, *flags: str) -> Path:
    converter: list[Argument] = [Path(__file__).with_name("llama_converter.py"), llama_source.tree()]
    run(sys.executable, *converter, folder, "--outfile", file, "--outtype", "f32", *flags)
    return file


def by_kvern(folder: Path, file: Path) -> Path:
    kvern("convert", folder, file, "--type", "f32")
    return file


def with_mtp(name: str, folder: Path) -> torch.Tensor:
    """Write a family's model with a head, and return the logits that the head should give."""
    family = FAMILIES[name]
    model = replace(family, settings=family.settings | DENSE.get(name, {})).write(folder)
    family.publish(folder)
    if HEADS[name] is heads.as_deepseek:
        change_config(folder, {"num_nextn_predict_layers": 1})
    head = heads.new_mtp(model).eval()
    tiny.sharpened(head.layers)
    heads.save_mtp(head, HEADS[name], model.config.get_text_config().num_hidden_layers, folder)
    return expected_rows(partial(heads.mtp_logits, model, head), tokens(folder))


def with_assistant(name: str, folder: Path) -> torch.Tensor:
    """The same, in the subfolders `model` and `assistant`."""
    for part in ("model", "assistant"):
        (folder / part).mkdir()
    model = FAMILIES[name].write(folder / "model")
    assistant = heads.write_assistant(ASSISTED[name], folder / "assistant")
    return expected_rows(partial(heads.assistant_logits, model, assistant), tokens(folder / "model"))


@pytest.mark.parametrize("name", HEADS)
def test_an_mtp_head(name: str, tmp_path: Path, record_property: Record) -> None:
    expected, ids = with_mtp(name, tmp_path), tokens(tmp_path)
    file = by_kvern(tmp_path, tmp_path / "F32.gguf")
    found = max(distance(model, model, ids, expected) for model in (tmp_path, file))
    record_property("distance from transformers:", f"{found:.1e}")
    assert found < BAND


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in ESTABLISHED else [pytest.mark.exhaustive]) for name in HEADS],
)
def test_llama_cpp_reads_a_file_with_an_mtp_head(name: str, tmp_path: Path) -> None:
    with_mtp(name, tmp_path)
    file = by_kvern(tmp_path, tmp_path / "F32.gguf")
    scores = [perplexity(program("perplexity", *scoring(file, 1), *tiny.EXACT)) for program in (kvern, llama)]
    assert scores[0] == pytest.approx(scores[1], rel=tiny.BAND)


@pytest.mark.parametrize("name", ASSISTED)
def test_an_assistant(name: str, tmp_path: Path, record_property: Record) -> None:
    expected, model, folder = with_assistant(name, tmp_path), tmp_path / "model", tmp_path / "assistant"
    file = by_kvern(folder, tmp_path / "F32.gguf")
    found = max(distance(model, head, tokens(model), expected) for head in (folder, file))
    record_property("distance from transformers:", f"{found:.1e}")
    assert found < BAND


@pytest.mark.exhaustive
# The converter leaves DeepSeek's head out.
@pytest.mark.parametrize("name", [name for name in HEADS if name != "deepseek3"])
def test_llama_cpp_s_files_of_an_mtp_head(name: str, tmp_path: Path) -> None:
    expected, ids = with_mtp(name, tmp_path), tokens(tmp_path)
    whole, head = (
        by_llama_cpp(tmp_path, tmp_path / "F32.gguf"),
        by_llama_cpp(tmp_path, tmp_path / "mtp.gguf", "--mtp"),
    )
    assert distance(whole, whole, ids, expected) < BAND
    assert distance(whole, head, ids, expected) < BAND


@pytest.mark.exhaustive
def test_llama_cpp_s_file_of_an_assistant(tmp_path: Path) -> None:
    expected, model = with_assistant("gemma4", tmp_path), tmp_path / "model"
    head = by_llama_cpp(tmp_path / "assistant", tmp_path / "F32.gguf")
    assert distance(model, head, tokens(model), expected) < BAND


@pytest.fixture(scope="module")
def trained(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A Qwen 3.5 and its head, which have half learnt a paragraph."""
    folder = tmp_path_factory.mktemp("trained")
    tiny.write_tokenizer(folder)
    torch.manual_seed(0)
    model = Qwen3_5ForCausalLM(Qwen3_5TextConfig(**SIZES | QWEN_35))
    head, ids = heads.new_mtp(model), tokens(folder)
    optimizer = torch.optim.Adam([*model.parameters(), *head.layers.parameters()], lr=5e-3)
    for _ in range(40):
        hidden = model.model(ids[:, :-1], use_cache=False).last_hidden_state
        drafted = heads.run_mtp(head, ids[:, :-1], hidden[:, :-1])
        loss = cross_entropy(model.lm_head(hidden)[0], ids[0, 1:])
        optimizer.zero_grad()
        (loss + cross_entropy(model.lm_head(drafted)[0], ids[0, 2:])).backward()
        optimizer.step()
    model.save_pretrained(folder, max_shard_size="500KB")
    heads.save_mtp(head, heads.as_qwen, model.config.num_hidden_layers, folder)
    return folder


def accepted(model: Path, *flags: Argument, head: Path | None = None) -> tuple[int, int]:
    """The tokens that were accepted and drafted, of an answer that must not depend on them."""
    prompt = data("perplexity.txt").read_text()[TEXT][:60].rsplit(" ", 1)[0]
    command: list[Argument] = [KVERN, "run", model, "--raw", "-p", prompt, "--ignore-eos", *flags]
    drafting: list[Argument] = ["--spec-type", "draft-mtp"]
    if head:
        drafting += ["-md", head]
    plain, drafted = run(*command, "--spec-type", "none"), run(*command, *drafting)
    assert drafted.stdout == plain.stdout
    assert b"without MTP" not in drafted.stderr
    counts = re.search(rb"drafts: (\d+) of (\d+) accepted", drafted.stderr)
    return (int(counts[1]), int(counts[2])) if counts else (0, 0)


@pytest.mark.parametrize("mix", [None, "Q8_0"])
def test_a_trained_head_is_accepted(
    mix: str | None, trained: Path, tmp_path: Path, record_property: Record
) -> None:
    model = tmp_path / "quantised.gguf" if mix else trained
    if mix:
        kvern("quantize", trained, model, mix)
    for sampling in (["--temp", "0"], ["--temp", "1", "-s", "1"]):
        hits, drafted = accepted(model, "-n", "90", *sampling)
        record_property(" ".join(sampling), f"{hits} of {drafted} accepted")
        assert hits > 30


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["vulkan", "cuda"])
def test_an_mtp_head_on_a_gpu(
    device: str, trained: Path, simulator: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    gpus.provide(device, simulator, monkeypatch)
    assert accepted(trained, "-n", "24", "--temp", "0", "--device", device)[0] > 8


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["vulkan", "cuda"])
def test_an_assistant_on_a_gpu(
    device: str, simulator: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """Its drafts are wrong, but it must bind the model's pages and run."""
    gpus.provide(device, simulator, monkeypatch)
    with_assistant("gemma4", tmp_path)
    accepted(tmp_path / "model", "-n", "24", "--temp", "0", "--device", device, head=tmp_path / "assistant")
