"""A real model answers, however it is stored."""

from collections.abc import Callable
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import tiny
from programs import ENVIRONMENT, answer, llama
from smollm_gguf import REPO


def test_a_hub_name_is_downloaded_and_answers(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(ENVIRONMENT, "HF_HUB_CACHE", str(tmp_path))
    first = answer(REPO)
    assert "Paris" in first
    assert any(tmp_path.rglob("model.safetensors"))
    assert answer(REPO, "--offline") == first


@pytest.mark.parametrize("mix", ["F16", "Q8_0", "Q4_0", "Q4_K_M"])
def test_a_gguf_file_answers(smollm: Callable[[str], Path], mix: str) -> None:
    assert "Paris" in answer(smollm(mix))


def test_shards_answer_as_the_whole_file(smollm: Callable[[str], Path], tmp_path: Path) -> None:
    llama("gguf-split", "--split-max-tensors", "100", smollm("Q8_0"), tmp_path / "part")
    assert answer(tmp_path / "part-00001-of-00003.gguf") == answer(smollm("Q8_0"))


def test_the_answer_is_the_one_that_transformers_gives(smollm_folder: Path) -> None:
    prompt = "Tell me about the café in Tromsø that opened in 1987."
    tokenizer = AutoTokenizer.from_pretrained(smollm_folder)
    messages = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    ids = tiny.load(smollm_folder).generate(**inputs, do_sample=False, max_new_tokens=32)
    expected = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    assert answer(smollm_folder, "-ctk", "f32", "-ctv", "f32", prompt=prompt) == expected
