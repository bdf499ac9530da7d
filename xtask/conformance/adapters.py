"""Makes LoRA adapters with PEFT, and trains them as `kvern finetune` does."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

RATE = 3e-4
ENCODERS = "visual|vision|audio"
# Tokens, and their labels, which are -100 where nothing is learnt.
Example = tuple[list[int], list[int]]


def adapted(model: Any, folder: Path, noise: float, **options: object) -> Any:  # noqa: ANN401
    """The model with an adapter on all its text layers, which is saved in `folder`. Its `B` is noise."""
    torch.manual_seed(1)
    config = LoraConfig(**{"r": 16, "lora_alpha": 32, "target_modules": "all-linear"} | options)
    if any(re.search(ENCODERS, name) for name, _ in model.named_modules()):
        config.exclude_modules = f".*({ENCODERS}).*"
    if model.config.model_type == "nemotron_h":
        # PEFT refuses this in a Mamba layer.
        config.exclude_modules = ["out_proj"]
    model = get_peft_model(model, config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.normal_(0, noise)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model


def losses(model: Any, batches: Sequence[Sequence[Example]]) -> Iterator[float]:  # noqa: ANN401
    """Take a step for each batch, with the schedule and the clipping that the manual gives."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, rising = torch.optim.AdamW(parameters, weight_decay=0), math.ceil(len(batches) / 20)
    for step, batch in enumerate(batches):
        share = (step + 1) / rising if step < rising else (len(batches) - step) / (len(batches) - rising)
        optimizer.param_groups[0]["lr"] = RATE * share
        longest = max(len(tokens) for tokens, _ in batch)
        tokens = torch.tensor([tokens + [0] * (longest - len(tokens)) for tokens, _ in batch])
        labels = torch.tensor([labels + [-100] * (longest - len(labels)) for _, labels in batch])
        loss = model(input_ids=tokens, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def write_lines(path: Path, lines: Sequence[object]) -> Path:
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path
