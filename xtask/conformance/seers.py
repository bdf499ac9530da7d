"""A tiny model of each family that sees pictures, with its processor in transformers."""

import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tiny
from families import GEMMA_3, GEMMA_4, MINISTRAL, QWEN_35
from family import LONG_HEADS, SIZES, Settings
from programs import data
from recent_families import THREE_AXES

# Mistral's are in the order of its vocabularies.
CONTROLS = f"""{tiny.CONTROL} [IMG] <pad> [IMG_BREAK] [IMG_END] [INST] [/INST] <|im_start|> <|im_end|>
    <|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|> <start_of_image> <end_of_image>
    <image_soft_token> <|image> <image|> <|image|> <|audio> <audio|> <|audio|> <|video|> <|turn> <turn|>
    <image> <fake_token_around_image> <end_of_utterance>""".split()
ID = {spelling: index for index, spelling in enumerate(CONTROLS)}
# Like SmolVLM's and Gemma 3's, it reads content only as parts.
PARTS = """{% for message in messages %}<|im_start|>{{ message.role }}
{% for part in message.content %}{{ 'IMAGE' if part.type == 'image' else part.text | trim }}
{%- endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""
TOWER: Settings = {"hidden_size": 48, "intermediate_size": 64, "patch_size": 4}
LAYERS: Settings = TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2}
QWEN_TOWER = TOWER | {"depth": 3, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 25}
QWEN_IDS = {
    "image_token_id": ID["<|image_pad|>"],
    "video_token_id": ID["<|video_pad|>"],
    "vision_start_token_id": ID["<|vision_start|>"],
    "vision_end_token_id": ID["<|vision_end|>"],
}
GEMMA_4_TOWER = LAYERS | {"num_key_value_heads": 2, "head_dim": 24, "position_embedding_size": 256}
GEMMA_4_IDS = {
    "image_token_id": ID["<|image|>"],
    "video_token_id": ID["<|video|>"],
    "audio_token_id": ID["<|audio|>"],
}
# A picture is longer than the window.
NARROW: Settings = {"sliding_window": 24}
# llama.cpp's converter numbers the projector's matmuls as it does layers, so it needs three.
PIXTRAL_TOWER = LAYERS | {"model_type": "pixtral", "num_hidden_layers": 3, "image_size": 64}


def published(name: str) -> str:
    """A template, less the token that the tiny vocabulary lacks."""
    return re.sub(r"\bbos_token\b", "''", data(f"templates/{name}.jinja").read_text())


def tokenizer(**named: str) -> transformers.PreTrainedTokenizerFast:
    trained = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    trained.pre_tokenizer, trained.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=tiny.VOCABULARY, special_tokens=CONTROLS, initial_alphabet=alphabet, show_progress=False
    )
    trained.train([str(data("perplexity.txt"))], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=trained,
        eos_token=tiny.CONTROL,
        pad_token="<pad>",  # noqa: S106
        extra_special_tokens=named or None,
    )


def idefics() -> transformers.ProcessorMixin:
    sizes = {"size": {"longest_edge": 48}, "max_image_size": {"longest_edge": 16}}
    pictures, template = transformers.Idefics3ImageProcessor(**sizes), PARTS.replace("IMAGE", "<image>")
    return transformers.Idefics3Processor(pictures, tokenizer(), image_seq_len=4, chat_template=template)


def qwen() -> transformers.ProcessorMixin:
    colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    # llama.cpp's converter leaves out the sizes, and the published least is 64 tokens.
    size = {"shortest_edge": 64 * 64, "longest_edge": 64 * 100}
    pictures = transformers.Qwen2VLImageProcessor(patch_size=4, size=size, **colours)
    videos, template = transformers.Qwen3VLVideoProcessor(), published("Qwen3.5-4B")
    return transformers.Qwen3VLProcessor(pictures, tokenizer(), videos, chat_template=template)


def gemma_3() -> transformers.ProcessorMixin:
    pictures = transformers.Gemma3ImageProcessor(size={"height": 48, "width": 48}, image_seq_length=36)
    marks = {"boi": "<start_of_image>", "eoi": "<end_of_image>", "image": "<image_soft_token>"}
    words = tokenizer(**{f"{name}_token": spelling for name, spelling in marks.items()})
    return transformers.Gemma3Processor(pictures, words, PARTS.replace("IMAGE", "<start_of_image>"), 36)


def gemma_4() -> transformers.ProcessorMixin:
    marks = {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>"}
    marks |= {"boa": "<|audio>", "eoa": "<audio|>", "audio": "<|audio|>"}
    return transformers.Gemma4Processor(
        feature_extractor=transformers.Gemma4AudioFeatureExtractor(),
        image_processor=transformers.Gemma4ImageProcessor(patch_size=4, max_soft_tokens=70),
        tokenizer=tokenizer(**{f"{name}_token": mark for name, mark in marks.items()}),
        video_processor=transformers.Gemma4VideoProcessor(),
        chat_template=published("google-gemma-4-31B-it"),
    )


def pixtral(merge: int) -> transformers.ProcessorMixin:
    pictures = transformers.PixtralImageProcessor(size={"longest_edge": 64}, patch_size=4)
    template = PARTS.replace("IMAGE", "[IMG]")
    return transformers.PixtralProcessor(pictures, tokenizer(), 4, merge, template)


@dataclass(frozen=True)
class Seer:
    name: str
    text: Settings
    vision: Settings
    wrapper: Settings
    processor: Callable[[], Any]
    # What kvern must be told with llama.cpp's projector, whose keys assume the published sizes.
    flags: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> tuple[transformers.PreTrainedModel, Any]:
        torch.manual_seed(0)
        kind, text = getattr(transformers, self.name), deepcopy(SIZES | self.text)
        config = kind.config_class(text_config=text, vision_config=dict(self.vision), **self.wrapper)
        model, processor = tiny.sharpened(kind(config)), self.processor()
        for name, buffer in model.named_buffers():
            if name.endswith(("put_min", "put_max")):
                buffer.fill_(-2.5 if name.endswith("min") else 2.0)
            elif name.endswith(("std_bias", "std_scale")):
                buffer.uniform_(0.5, 1.5)
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        if self.name.startswith("Gemma3"):
            # The published names have one more part.
            tensors = load_file(folder / "model.safetensors").items()
            renamed = {name.replace("tower.", "tower.vision_model."): it.clone() for name, it in tensors}
            save_file(renamed, folder / "model.safetensors")
        return model, processor


SEERS = {
    "idefics3": Seer(
        "Idefics3ForConditionalGeneration",
        {"model_type": "llama", "architectures": ["VLlama3ForCausalLM"]},
        LAYERS | {"image_size": 16},
        {"image_token_id": ID["<image>"], "scale_factor": 2, "pad_token_id": None},
        idefics,
    ),
    "qwen3vl": Seer(
        "Qwen3VLForConditionalGeneration",
        LONG_HEADS | THREE_AXES | {"num_hidden_layers": 3},
        QWEN_TOWER | {"deepstack_visual_indexes": [0, 2]},
        QWEN_IDS,
        qwen,
        ["--image-max-tokens", "100"],
    ),
    "qwen35": Seer(
        "Qwen3_5ForConditionalGeneration", QWEN_35, QWEN_TOWER, QWEN_IDS, qwen, ["--image-max-tokens", "100"]
    ),
    "gemma3": Seer(
        "Gemma3ForConditionalGeneration",
        GEMMA_3 | NARROW,
        LAYERS | {"image_size": 48, "vision_use_head": False},
        {"mm_tokens_per_image": 36, "image_token_index": ID["<image_soft_token>"]},
        gemma_3,
    ),
    "gemma4-small": Seer(
        "Gemma4ForConditionalGeneration",
        GEMMA_4
        | {
            "vocab_size_per_layer_input": tiny.VOCABULARY,
            "hidden_size_per_layer_input": 32,
            "pad_token_id": ID["<pad>"],
        },
        GEMMA_4_TOWER | {"use_clipped_linears": True},
        GEMMA_4_IDS,
        gemma_4,
        ["--image-max-tokens", "70"],
    ),
    "gemma4-large": Seer(
        "Gemma4ForConditionalGeneration",
        GEMMA_4
        | NARROW
        | {
            "hidden_size_per_layer_input": 0,
            "use_bidirectional_attention": "vision",
            "pad_token_id": ID["<pad>"],
        },
        GEMMA_4_TOWER | {"standardize": True},
        GEMMA_4_IDS,
        gemma_4,
        ["--image-max-tokens", "70"],
    ),
    "mistral3": Seer(
        "Mistral3ForConditionalGeneration",
        LONG_HEADS | MINISTRAL | {"model_type": "ministral3"},
        PIXTRAL_TOWER | {"hidden_act": "silu"},
        {"image_token_index": ID["[IMG]"], "spatial_merge_size": 2},
        lambda: pixtral(2),
    ),
    "pixtral": Seer(
        "LlavaForConditionalGeneration",
        {"model_type": "mistral", "sliding_window": None},
        PIXTRAL_TOWER,
        {
            "image_token_index": ID["[IMG]"],
            "vision_feature_layer": -1,
            "vision_feature_select_strategy": "full",
        },
        lambda: pixtral(1),
    ),
}
