"""Draft heads in transformers for the tiny families: MTP layers, and Gemma 4's assistant."""

import json
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import Gemma4AssistantConfig, Gemma4AssistantForCausalLM, PreTrainedModel
from transformers.modeling_layers import MtpModel

import tiny
from families import GEMMA_4
from family import SIZES, WINDOW, Settings, layers

# The name in a checkpoint of a tensor of transformers' MTP layer, given the number of the model's layers.
Naming = Callable[[str, int], str]


def as_qwen(name: str, _: int) -> str:
    module, rest = name.split(".", 1)
    modules = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc"}
    modules |= {"e_proj": "fc_embedding", "h_proj": "fc_hidden", "post_norm": "norm", "mtp_block": "layers.0"}
    return f"mtp.{modules.get(module, module)}.{rest}"


def as_deepseek(name: str, count: int) -> str:
    return f"model.layers.{count}.{name.removeprefix('mtp_block.').replace('post_norm', 'shared_head.norm')}"


def new_mtp(model: PreTrainedModel) -> MtpModel:
    """A head whose layer is of the same kind as the model's last."""
    config = model.config.get_text_config()
    config.num_mtp_layers = 1
    for kinds in ("layer_types", "mlp_layer_types"):
        if getattr(config, kinds, None):
            setattr(config, f"mtp_{kinds}", getattr(config, kinds)[-1:])
    head = MtpModel(model, 1)
    # transformers leaves its experts uninitialised.
    for experts in (parameter for parameter in head.layers.parameters() if parameter.ndim == 3):
        torch.nn.init.normal_(experts, std=0.02)
    return head


def one_by_one(name: str, tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """Stacked experts as they are published, each by itself. Any other tensor stays whole."""
    stem, stacked, kind = name.partition(".experts.")
    if not stacked:
        yield name, tensor
        return
    kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
    for index, expert in enumerate(tensor):
        for kind, part in zip(kinds, expert.chunk(len(kinds)), strict=True):
            yield f"{stem}.experts.{index}.{kind}.weight", part.clone()


def save_mtp(head: MtpModel, naming: Naming, count: int, folder: Path) -> None:
    """Add a shard to the folder of a model of `count` layers."""
    tensors = {naming(name, count): tensor for name, tensor in head.layers[0].state_dict().items()}
    if naming is as_deepseek:
        tensors = dict(part for item in tensors.items() for part in one_by_one(*item))
    save_file(tensors, folder / "mtp.safetensors")
    path = folder / "model.safetensors.index.json"
    index = json.loads(path.read_bytes())
    index["weight_map"] |= dict.fromkeys(tensors, "mtp.safetensors")
    path.write_text(json.dumps(index))


def run_mtp(head: MtpModel, ids: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    """Its hidden states for the tokens from the second on, given those of the tokens before."""
    return head.forward_layer(0, hidden, torch.arange(1, ids.shape[1])[None], None, input_ids=ids[:, 1:])


def mtp_logits(model: PreTrainedModel, head: MtpModel, ids: torch.Tensor) -> list[torch.Tensor]:
    """A row after each of the last two tokens, which the model has not read."""
    decoder = model.get_decoder()
    _, hidden = with_passed_state(decoder, lambda: decoder(ids[:, :-2]).last_hidden_state)
    first, drafted = with_passed_state(head.layers[0], lambda: run_mtp(head, ids[:, :-1], hidden))
    second = run_mtp(head, ids, torch.cat([hidden, drafted[:, -1:]], 1))
    return [head.shared_head(state)[0, -1] for state in (first, second)]


def with_passed_state(
    module: torch.nn.Module, run: Callable[[], torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """A module's result, and what a head takes from it: the same, or its streams before they are joined."""
    if not hasattr(module, "hyper_connection_mixer"):
        result = run()
        return result, result
    streams: list[torch.Tensor] = []
    mixer = module.get_submodule("hyper_connection_mixer")
    with mixer.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0])):
        return run(), streams[0]


def write_assistant(settings: Settings, folder: Path) -> Gemma4AssistantForCausalLM:
    tiny.write_tokenizer(folder)
    text = deepcopy(SIZES | GEMMA_4 | settings | layers("sliding_attention", 3, 3))
    text |= {"hidden_size": 32, "num_attention_heads": 2, "final_logit_softcapping": None}
    text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    config = Gemma4AssistantConfig(
        text_config=text,
        backbone_hidden_size=SIZES["hidden_size"],
        use_ordered_embeddings=True,
        num_centroids=16,
    )
    assistant = Gemma4AssistantForCausalLM(config).eval()
    for part in (assistant.model, assistant.pre_projection, assistant.post_projection):
        tiny.sharpened(part)
    assistant.save_pretrained(folder)
    # The centroids only leave out the logits of unlikely tokens.
    assistant.config.use_ordered_embeddings = False
    return assistant


def assistant_logits(
    model: PreTrainedModel, assistant: Gemma4AssistantForCausalLM, ids: torch.Tensor
) -> list[torch.Tensor]:
    """As `mtp_logits`. The drafted token counts towards the window, as it does in llama.cpp."""
    read = model.get_decoder()(ids[:, :-2], return_shared_kv_states=True)
    shared = dict(read.shared_kv_states)
    shared["sliding_attention"] = tuple(part[:, :, 1 - WINDOW :] for part in shared["sliding_attention"])
    hidden, position, rows = read.last_hidden_state[:, -1:], torch.tensor([[ids.shape[1] - 2]]), []
    for token in ids[0, -2:]:
        joined = torch.cat([model.get_input_embeddings()(token.view(1, 1)), hidden], -1)
        drafted = assistant(inputs_embeds=joined, position_ids=position, shared_kv_states=shared)
        hidden = drafted.last_hidden_state
        rows.append(drafted.logits[0, 0])
    return rows
