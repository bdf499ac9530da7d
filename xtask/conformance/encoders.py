"""Models that embed or rank, tiny or published, and what transformers computes with them."""

import json
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

import tiny
from programs import data

MINILM, MS_MARCO = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
SIZES: dict[str, Any] = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
}
# Short texts fit in one window, and the long one needs several.
WINDOW = 16
PROMPTS = {"query": "task: search result | query: ", "document": "title: none | text: "}
# From the card of Qwen 3's reranker.
RERANK_PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
    'Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    "<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n"
    "<Query>: {}\n<Document>: {}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)

Vectors = NDArray[np.float64]
Output = Literal["mean_tokens", "cls_token", "lasttoken", "score", "yes"]


class Encoder(NamedTuple):
    folder: Path
    output: Output

    @property
    def ranks(self) -> bool:
        return self.output in {"score", "yes"}

    def after_pooling(self, vector: torch.Tensor) -> torch.Tensor:
        for module in sorted(self.folder.glob("*_Dense")):
            weights = load_file(module / "model.safetensors")
            vector = torch.nn.functional.linear(vector, weights["linear.weight"], weights.get("linear.bias"))
            vector = vector.tanh() if "Tanh" in (module / "config.json").read_text() else vector
        return vector

    def expected(self, query: str, texts: list[str], *, segments: bool = True, unpooled: int = 0) -> Vectors:
        """The embedding of each text, not normalised, or its score for the query."""
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        heads = {"score": "AutoModelForSequenceClassification", "yes": "AutoModelForCausalLM"}
        kind = getattr(transformers, heads.get(self.output, "AutoModel"))
        model = kind.from_pretrained(self.folder, dtype=torch.float32)

        def result(text: str) -> list[float]:
            if self.output == "yes":
                logits = model(torch.tensor([tokenizer.encode(RERANK_PROMPT.format(query, text)).ids])).logits
                answers = [tokenizer.token_to_id(answer) for answer in ["yes", "no"]]
                return [logits[0, -1, answers].softmax(0)[0].item()]
            if self.output == "score":
                pair = tokenizer.encode(query, text)
                has_types = hasattr(model.config, "type_vocab_size")
                types = {"token_type_ids": torch.tensor([pair.type_ids]) * segments} if has_types else {}
                return [model(torch.tensor([pair.ids]), **types).logits.item()]
            states = model(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0]
            pooled = {
                "mean_tokens": states[unpooled:].mean(0),
                "cls_token": states[0],
                "lasttoken": states[-1],
            }
            return list(self.after_pooling(pooled[self.output]).tolist())

        with torch.no_grad():
            return np.array([result(text) for text in texts])


def published(name: str, output: Output) -> Encoder:
    return Encoder(Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])), output)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def save(folder: Path, output: Output, kind: type, config: object) -> Encoder:
    """Write sharp random weights, and for an embedder the files of sentence-transformers."""
    torch.manual_seed(0)
    tiny.sharpened(kind(config)).to(torch.bfloat16).save_pretrained(folder)
    encoder = Encoder(folder, output)
    if not encoder.ranks:
        modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
        listed = [{"path": path, "type": f"sentence_transformers.models.{name}"} for path, name in modules]
        write_json(folder / "modules.json", listed)
        modes = ["mean_tokens", "cls_token", "lasttoken", "max_tokens"]
        write_json(folder / "1_Pooling/config.json", {f"pooling_mode_{m}": m == output for m in modes})
    return encoder


def update_json(path: Path, **changes: object) -> None:
    write_json(path, json.loads(path.read_bytes()) | changes)


def with_dense(encoder: Encoder, widths: list[int], *, is_linear: bool) -> Encoder:
    """Add dense layers: either bare matrices, or with sentence-transformers' default bias and tanh."""
    modules = json.loads((encoder.folder / "modules.json").read_bytes())
    for number, (inputs, outputs) in enumerate(pairwise([SIZES["hidden_size"], *widths]), start=2):
        path, layer = f"{number}_Dense", torch.nn.Linear(inputs, outputs, bias=not is_linear)
        activation = f"torch.nn.modules.{'linear.Identity' if is_linear else 'activation.Tanh'}"
        settings = {"in_features": inputs, "out_features": outputs, "activation_function": activation}
        write_json(encoder.folder / path / "config.json", settings | {"bias": not is_linear})
        save_file(layer.state_dict(prefix="linear."), encoder.folder / path / "model.safetensors")
        modules.insert(number, {"path": path, "type": "sentence_transformers.models.Dense"})
    write_json(encoder.folder / "modules.json", modules)
    return encoder


def copy_tokenizer(name: str, folder: Path) -> None:
    for file in ["tokenizer.json", "tokenizer_config.json"]:
        write_json(folder / file, published_tokenizer(name, file))


def write_framed_tokenizer(folder: Path) -> dict[str, Any]:
    """ModernBERT's kind, whose settings for a model this returns."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.train([str(data("perplexity.txt"))], tiny.trainer(tiny.VOCABULARY))
    tokenizer.add_special_tokens(["[CLS]", "[SEP]"])
    start, end = tiny.VOCABULARY, tiny.VOCABULARY + 1
    single, pair = "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]"
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, [("[CLS]", start), ("[SEP]", end)])
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"cls_token": "[CLS]", "sep_token": "[SEP]", "pad_token": tiny.CONTROL}
    write_json(folder / "tokenizer_config.json", names | {"tokenizer_class": "PreTrainedTokenizerFast"})
    return {"vocab_size": end + 1, "pad_token_id": 0, "bos_token_id": start, "eos_token_id": end}


def published_tokenizer(name: str, file: str = "tokenizer.json") -> dict[str, Any]:
    return dict(json.loads(Path(hf_hub_download(name, file)).read_bytes()))


def bert(folder: Path, output: Output) -> Encoder:
    copy_tokenizer(MINILM, folder)
    kind = transformers.BertForSequenceClassification if output == "score" else transformers.BertModel
    return save(folder, output, kind, transformers.BertConfig(num_labels=1, **SIZES))


def mpnet(folder: Path) -> Encoder:
    copy_tokenizer(MPNET, folder)
    return save(folder, "mean_tokens", transformers.MPNetModel, transformers.MPNetConfig(**SIZES))


def nomic_bert(folder: Path) -> Encoder:
    copy_tokenizer(MINILM, folder)
    config = transformers.NomicBertConfig(**SIZES)
    encoder = save(folder, "mean_tokens", transformers.NomicBertModel, config)
    # The published configurations have these too, for the model's own code and for llama.cpp's converter.
    switches = "causal qkv_proj_bias mlp_fc1_bias mlp_fc2_bias prenorm rotary_emb_interleaved"
    own = {"n_positions": 8192, "rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None}
    own |= dict.fromkeys(switches.split(), False)
    update_json(folder / "config.json", activation_function="swiglu", **own)
    return encoder


def modern_bert(folder: Path, output: Output, **settings: object) -> Encoder:
    tokens = write_framed_tokenizer(folder)
    tokens |= {"cls_token_id": tokens["bos_token_id"], "sep_token_id": tokens["eos_token_id"]}
    sizes = SIZES | {"num_hidden_layers": 4, "local_attention": WINDOW, "global_attn_every_n_layers": 3}
    # The published configurations repeat `norm_eps` under the name that llama.cpp's converter reads.
    sizes["layer_norm_eps"] = 1e-5
    name = "ModernBertForSequenceClassification" if output == "score" else "ModernBertModel"
    config = transformers.ModernBertConfig(**tokens | sizes | settings)
    return save(folder, output, getattr(transformers, name), config)


def embedding_gemma(folder: Path) -> Encoder:
    sizes = SIZES | {"num_hidden_layers": 7, "num_key_value_heads": 2, "sliding_window": WINDOW}
    heads = {"head_dim": 64, "query_pre_attn_scalar": 64, "use_bidirectional_attention": True}
    config = transformers.Gemma3TextConfig(**write_framed_tokenizer(folder) | sizes | heads)
    encoder = save(folder, "mean_tokens", transformers.Gemma3TextModel, config)
    write_json(
        folder / "config_sentence_transformers.json", {"prompts": PROMPTS, "default_prompt_name": None}
    )
    return with_dense(encoder, [256, SIZES["hidden_size"]], is_linear=True)


def xlm_roberta(folder: Path, output: Output) -> Encoder:
    """Its tokenizer is the published one, with only the commonest pieces."""
    size, tokenizer = 8192, published_tokenizer("FacebookAI/xlm-roberta-base")
    del tokenizer["model"]["vocab"][size:]
    tokenizer["added_tokens"] = [token for token in tokenizer["added_tokens"] if token["id"] < size]
    write_json(folder / "tokenizer.json", tokenizer)
    config = transformers.XLMRobertaConfig(
        vocab_size=size, type_vocab_size=1, layer_norm_eps=1e-5, num_labels=1, **SIZES
    )
    name = "XLMRobertaForSequenceClassification" if output == "score" else "XLMRobertaModel"
    return save(folder, output, getattr(transformers, name), config)


def qwen3(folder: Path, output: Output) -> Encoder:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
    words = pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, spelling])
    texts = [data("perplexity.txt").read_text(), *["yes", "no"] * 10_000]
    tokenizer.train_from_iterator(texts, tiny.trainer(tiny.VOCABULARY))
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    if output == "yes":
        (folder / "README.md").write_text("# Qwen3-Reranker-Tiny\n")
    else:
        ending = processors.TemplateProcessing(f"$A {tiny.CONTROL}", special_tokens=[(tiny.CONTROL, 0)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), ending])
    tokenizer.save(str(folder / "tokenizer.json"))
    # As in the published ones, the token that ends a text to embed is not the one named here.
    write_json(folder / "tokenizer_config.json", {"eos_token": "<|im_end|>", "pad_token": tiny.CONTROL})
    config = transformers.Qwen3Config(
        vocab_size=tokenizer.get_vocab_size(),
        num_key_value_heads=2,
        head_dim=64,
        tie_word_embeddings=True,
        bos_token_id=0,
        eos_token_id=0,
        **SIZES,
    )
    kind = transformers.Qwen3ForCausalLM if output == "yes" else transformers.Qwen3Model
    return save(folder, output, kind, config)


# Each makes its model in an empty folder, or finds it.
ENCODERS: dict[str, Callable[[Path], Encoder]] = {
    "minilm": lambda _: published(MINILM, "mean_tokens"),
    "ms-marco": lambda _: published(MS_MARCO, "score"),
    "bert": lambda folder: bert(folder, "mean_tokens"),
    "bert-ranker": lambda folder: bert(folder, "score"),
    "xlm-roberta": lambda folder: xlm_roberta(folder, "cls_token"),
    "xlm-roberta-ranker": lambda folder: xlm_roberta(folder, "score"),
    "qwen3": lambda folder: qwen3(folder, "lasttoken"),
    "qwen3-ranker": lambda folder: qwen3(folder, "yes"),
    "bert-dense": lambda folder: with_dense(bert(folder, "cls_token"), [48], is_linear=False),
    "mpnet": mpnet,
    "nomic-bert": nomic_bert,
    "modern-bert": lambda folder: modern_bert(folder, "cls_token"),
    "modern-bert-ranker": lambda folder: modern_bert(
        folder, "score", num_labels=1, classifier_pooling="mean"
    ),
    "modern-bert-cls-ranker": lambda folder: modern_bert(folder, "score", num_labels=1, norm_bias=True),
    "gemma-embedding": embedding_gemma,
}
