"""Tiny random models, sharp enough that a mistake anywhere moves their perplexity; first, a Llama 3."""

import math
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch.nn.functional import cross_entropy
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedModel

import smollm_gguf
from programs import CHUNKS, CONTEXT, data, perplexity, scoring

VOCABULARY, WIDTH, HEADS = 512, 256, 4
NOISE = 0.15
BAND = 0.002
# Rounding the cache alone can flip a token's experts, and llama.cpp's flash attention always rounds it.
EXACT = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")
CONTROL = "<|endoftext|>"
# With so short an original context, one chunk meets all three bands of the scaling.
ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}


def trainer(size: int) -> trainers.BpeTrainer:
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return trainers.BpeTrainer(
        vocab_size=size, special_tokens=[CONTROL], initial_alphabet=alphabet, show_progress=False
    )


def write_tokenizer(folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.train([str(data("perplexity.txt"))], trainer(VOCABULARY))
    tokenizer.save(str(folder / "tokenizer.json"))


def sharpened(model: PreTrainedModel, noise: float = NOISE) -> PreTrainedModel:
    """The model with noise in all that it saves, in values that each type of float holds."""
    for tensor in {tensor.data_ptr(): tensor for tensor in model.state_dict().values()}.values():
        if tensor.is_floating_point():
            tensor.copy_((tensor + noise * torch.randn_like(tensor)).bfloat16())
    return model.eval()


def write_folder(folder: Path) -> None:
    write_tokenizer(folder)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_hidden_layers=2,
        num_attention_heads=HEADS,
        num_key_value_heads=HEADS // 2,
        max_position_embeddings=1024,
        rope_parameters=dict(ROPE),
        tie_word_embeddings=False,
        bos_token_id=0,
        eos_token_id=0,
    )
    sharpened(LlamaForCausalLM(config)).to(torch.bfloat16).save_pretrained(folder)


def load(folder: Path) -> LlamaForCausalLM:
    return LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)


def write_gguf(folder: Path, output: Path) -> None:
    """GGUF stores Llama 3's scaling as the number by which each frequency is divided."""
    scaled = load(folder).model.rotary_emb.inv_freq
    plain = ROPE["rope_theta"] ** -(torch.arange(len(scaled)) / len(scaled))
    writer = smollm_gguf.convert(folder, output)
    writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())
    smollm_gguf.finish(writer)


def perplexities(model: PreTrainedModel, folder: Path, chunks: int = CHUNKS) -> dict[int, float]:
    """What transformers gives for each number of chunks, over the tokens that llama-perplexity scores."""
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(data("perplexity.txt").read_text()).ids
    rows, first = torch.tensor(ids[: chunks * CONTEXT]).view(chunks, CONTEXT), CONTEXT // 2
    with torch.no_grad():
        losses = [
            cross_entropy(model(row[None]).logits[0, first:-1], row[first + 1 :]).item() for row in rows
        ]
    return {count: math.exp(fmean(losses[:count])) for count in range(1, chunks + 1)}


def distance(program: Callable[..., str], model: Path, expected: dict[int, float]) -> float:
    """How far the perplexity from kvern or llama.cpp is from that of transformers, as a fraction.

    It is the worst over several lengths of text, since a wrong model's errors can cancel in one mean.
    """

    def score(chunks: int) -> float:
        return perplexity(program("perplexity", *scoring(model, chunks), *EXACT))

    return max(abs(score(chunks) / theirs - 1) for chunks, theirs in expected.items())
