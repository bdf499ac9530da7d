"""A tiny random Llama 3, sharp enough that a mistake anywhere moves its perplexity."""

import math
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM

import smollm_gguf
from programs import CHUNKS, CONTEXT, data

VOCABULARY, WIDTH, HEADS = 512, 256, 4
NOISE = 0.15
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


def write_folder(folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.train([str(data("perplexity.txt"))], trainer(VOCABULARY))
    tokenizer.save(str(folder / "tokenizer.json"))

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
    model = LlamaForCausalLM(config)
    for parameter in model.parameters():
        parameter.data += NOISE * torch.randn_like(parameter)
    model.to(torch.bfloat16).save_pretrained(folder)


def load(folder: Path) -> LlamaForCausalLM:
    return LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)


def write_gguf(folder: Path, output: Path) -> None:
    """GGUF stores Llama 3's scaling as the number by which each frequency is divided."""
    scaled = load(folder).model.rotary_emb.inv_freq
    plain = ROPE["rope_theta"] ** -(torch.arange(len(scaled)) / len(scaled))
    writer = smollm_gguf.convert(folder, output)
    writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())
    smollm_gguf.finish(writer)


def perplexities(folder: Path) -> dict[int, float]:
    """What transformers gives for each number of chunks, over the tokens that llama-perplexity scores."""
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(data("perplexity.txt").read_text()).ids
    chunks = torch.tensor(ids[: CHUNKS * CONTEXT]).view(CHUNKS, CONTEXT)
    labels = chunks.masked_fill(torch.arange(CONTEXT) <= CONTEXT // 2, -100)
    model = load(folder)
    with torch.no_grad():
        return {n: math.exp(model(chunks[:n], labels=labels[:n]).loss) for n in range(1, CHUNKS + 1)}
