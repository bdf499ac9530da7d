"""A damaged file is refused at once, with its cause. A harmless difference changes nothing."""

import re
import resource
from collections.abc import Callable
from pathlib import Path

import pytest

from programs import KVERN, QUESTION, answer, attempt, tool

# For each file in bad/, a pattern that the message must hold.
CAUSES = {
    "absurd_array_length": "tokenizer.ggml.tokens.*array length",
    "absurd_key_count": "key count",
    "absurd_layer_count": "llama.block_count",
    "absurd_string_length": "string length",
    "absurd_tensor_count": "tensor count",
    "big_endian": "big-endian",
    "duplicate_tensor": "duplicate.*blk.0.attn_q.weight",
    "empty": "empty",
    "eos_beyond_vocab": "eos_token_id.*vocabulary",
    "future_version": "version 99",
    "html_page": "web page",
    "lfs_pointer": "LFS pointer",
    "misaligned_offset": "blk.0.attn_q.weight.*misaligned",
    "missing_key": "llama.embedding_length is missing",
    "missing_tensor": "blk.0.attn_q.weight is missing",
    "missing_tokens": "tokenizer.ggml.tokens is missing",
    "nan_epsilon": "layer_norm_rms_epsilon.*NaN",
    "offset_past_end": "blk.0.attn_q.weight.*past the end",
    "old_ggjt_format": "pre-GGUF",
    "truncated_data": "truncated.*data",
    "truncated_header": "truncated.*header",
    "truncated_metadata": "truncated.*metadata",
    "truncated_tensor_table": "truncated.*tensor table",
    "unknown_architecture": "architecture.*nonesuch",
    "unknown_pretokenizer": "pre-tokenizer.*nonesuch",
    "unknown_tensor_type": "(?=.*blk.0.attn_q.weight).*type.*200",
    "wrong_key_type": "llama.block_count.*integer",
    "wrong_magic": "not a GGUF file",
    "wrong_shape": "blk.0.attn_q.weight.*shape",
    "zero_alignment": "general.alignment",
    "zero_heads": "llama.attention.head_count",
    "zero_layers": "llama.block_count",
}


@pytest.fixture(scope="module")
def variants(smollm: Callable[[str], Path], tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("damaged")
    tool("damaged_gguf", smollm("Q4_0"), folder)
    assert {path.stem for path in (folder / "bad").iterdir()} == CAUSES.keys()
    return folder


def processor_seconds() -> float:
    """The time that finished commands took, which other work on the machine does not lengthen."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.parametrize("name", CAUSES)
def test_a_bad_file_is_refused(variants: Path, name: str) -> None:
    path = variants / "bad" / f"{name}.gguf"
    before = processor_seconds()
    result = attempt(KVERN, "run", path, "-p", QUESTION, "-n", "1")
    assert processor_seconds() - before < 1
    assert (result.returncode, result.stdout) == (1, b"")
    [message] = result.stderr.decode().splitlines()
    assert str(path) in message
    # The file's name gives the cause away.
    assert re.search(CAUSES[name], message.replace(str(path), ""))


def test_every_good_file_gives_the_same_answer(variants: Path, smollm: Callable[[str], Path]) -> None:
    prompt = "Write a story about a lighthouse."
    answers = {path.name: answer(path, prompt=prompt) for path in (variants / "good").iterdir()}
    assert len(answers) == 12
    assert answers == dict.fromkeys(answers, answer(smollm("Q4_0"), prompt=prompt))
