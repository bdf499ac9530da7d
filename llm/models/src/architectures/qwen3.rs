//! Qwen 3: a norm on each query and key head. It comes dense, with experts, as an embedder and a reranker, and as the
//! text model of Qwen3-VL.

use kvern_files::Strings;
use kvern_graph::{Activation, Pairing, Tensor};
use kvern_store::file_names::CONFIG;

use super::Architecture;
use crate::blocks::{Attention, Embedding, FeedForward, Head, Norm, Rope, SlidingPattern, add_media};
use crate::bounds::MAX_WIDTH;
use crate::config::{Config, Pooling};
use crate::error::{Fault, invalid};
use crate::import::{Class, ImportTable, Importer, Json, Row, names};
use crate::keys::Keys;
use crate::network::{Forward, Network};
use crate::tensor::LazyTensor;

/// How many of RoPE's pairs turn by time, by height and by width.
const USUAL_SECTIONS: [usize; 3] = [24, 20, 20];
const MEDIA_LAYERS: &str = "n_deepstack_layers";

struct Qwen3 {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

impl Forward for Qwen3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let x = residual + self.attention[layer].forward(net, normed, Some(rope));

            let normed = self.norm.forward(net, "ffn_norm", x);
            let x = x + self.feed_forward[layer].forward(net, normed);
            // DeepStack: a picture also brings what its encoder found partway through.
            if net.limits.media && layer < net.config.media_layers { add_media(net, x, 1 + layer) } else { x }
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    Ok(Box::new(read_text_model(keys, config)?))
}

/// An image's positions have three axes.
fn read_for_vision(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    config.has_grid_positions = true;
    config.media_layers = keys.optional_count(MEDIA_LAYERS, config.layers - 1)?.unwrap_or(0);
    let model = read_text_model(keys, config)?;
    Ok(Box::new(Qwen3 { rope: model.rope.with_interleaved_axes(keys, USUAL_SECTIONS)?, ..model }))
}

fn read_text_model(keys: Keys, config: &Config) -> Result<Qwen3, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = Attention::read(keys, config, SlidingPattern::All)?;
    attention.iter_mut().for_each(|layer| layer.qk_norm = Some(norm));
    Ok(Qwen3 {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        norm,
        attention,
        feed_forward: FeedForward::read(keys, config, Activation::Silu)?,
        head: Head::read(keys)?,
    })
}

pub(super) const DENSE: Architecture = Architecture {
    name: "qwen3",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3ForCausalLM", "Qwen3Model"],
            model_type: "qwen3",
            defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128,
                "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28}"#,
        }],
        tensors: &[names::HEAD_NORMS, names::DECODER],
        keys: |importer| {
            importer.decoder()?;
            importer.rope()?;
            importer.window_after_first_layers()?;
            if is_reranker(importer) { add_ranking_head(importer) } else { Ok(()) }
        },
    },
};

pub(super) const EXPERTS: Architecture = Architecture {
    name: "qwen3moe",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3MoeForCausalLM"],
            model_type: "qwen3_moe",
            defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 4, "use_sliding_window": false,
                "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
                "norm_topk_prob": false}"#,
        }],
        tensors: &[names::HEAD_NORMS, names::EXPERTS, names::DECODER],
        keys: |importer| {
            importer.decoder()?;
            importer.rope()?;
            importer.copy::<bool>(&[("norm_topk_prob", "expert_weights_norm")])
        },
    },
};

pub(super) const VISION: Architecture = Architecture {
    name: "qwen3vl",
    read: read_for_vision,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3VLForConditionalGeneration"],
            model_type: "qwen3_vl_text",
            defaults: r#"{"max_position_embeddings": 128000, "num_key_value_heads": 32, "head_dim": 128,
                "rope_theta": 5e5, "use_sliding_window": false}"#,
        }],
        tensors: &[names::HEAD_NORMS, names::DECODER],
        keys: vision_keys,
    },
};

pub(super) const VISION_EXPERTS: Architecture = Architecture {
    name: "qwen3vlmoe",
    read: read_for_vision,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3VLMoeForConditionalGeneration"],
            model_type: "qwen3_vl_moe_text",
            defaults: r#"{"max_position_embeddings": 128000, "num_key_value_heads": 16, "rope_theta": 5e5,
                "use_sliding_window": false, "num_experts": 60, "num_experts_per_tok": 4,
                "moe_intermediate_size": 1408}"#,
        }],
        tensors: &[names::HEAD_NORMS, TRANSPOSED_EXPERTS, names::EXPERTS, names::DECODER],
        keys: vision_keys,
    },
};

const TRANSPOSED_EXPERTS: &[Row] = &[
    ("layers.#.mlp.experts.gate_up_proj", "ffn_gate_exps.weight", gate_or_up::<0>),
    ("layers.#.mlp.experts.gate_up_proj", "ffn_up_exps.weight", gate_or_up::<1>),
    ("layers.#.mlp.experts.down_proj", "ffn_down_exps.weight", |down, config| {
        with_inputs_last(down, config.count("moe_intermediate_size", MAX_WIDTH)?)
    }),
];

fn gate_or_up<const WHICH: usize>(both: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    names::half::<WHICH>(with_inputs_last(both, config.count("hidden_size", MAX_WIDTH)?)?, config)
}

/// The published experts are `[expert, in, out]`. Like transformers, this tells them from the usual ones by shape.
fn with_inputs_last(experts: LazyTensor, inputs: u32) -> Result<LazyTensor, Fault> {
    if experts.len(2)? == inputs as usize { Ok(experts) } else { experts.transpose() }
}

fn vision_keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()?;
    let whole = Json::read(importer.folder, CONFIG)?;
    if let Some(vision) = whole.map(|whole| whole.object("vision_config")).transpose()?.flatten() {
        let taps: Option<Vec<usize>> = vision.get("deepstack_visual_indexes")?;
        importer.set(MEDIA_LAYERS, taps.map_or(3, |taps| taps.len() as u32));
    }
    importer.rope_sections(USUAL_SECTIONS)
}

/// The prompt that the reranker was trained on, from its model card.
const RERANK_TEMPLATE: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on the \
    Query and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n\
    <Instruct>: Given a web search query, retrieve relevant passages that answer the query\n<Query>: {query}\n\
    <Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

/// Only its name tells the reranker from a model for chat. In the hub's cache that is two folders up.
fn is_reranker(importer: &Importer) -> bool {
    const NAME: &str = "qwen3-reranker";
    let folder = std::path::absolute(importer.folder).unwrap_or_default();
    let card = kvern_files::read_text(folder.join("README.md")).unwrap_or_default();
    let is_cached = folder.parent().is_some_and(|parent| parent.ends_with("snapshots"));
    let name = folder.iter().nth_back(if is_cached { 2 } else { 0 }).unwrap_or_default();
    name.to_string_lossy().to_lowercase().contains(NAME) || card.to_lowercase().contains(&format!("# {NAME}"))
}

/// The reranker's head is the rows that give the logits of its two answers.
fn add_ranking_head(importer: &mut Importer) -> Result<(), Fault> {
    const LABELS: [&str; 2] = ["yes", "no"];
    let tokens: &Strings = importer.vocabulary.require("tokenizer.ggml.tokens")?;
    let [Some(yes), Some(no)] = LABELS.map(|label| tokens.iter().position(|token| token == label)) else {
        return invalid!("a reranker's vocabulary must have the tokens {LABELS:?}");
    };
    let tensors = &mut importer.weights.tensors;
    if let Some(head) = tensors.shift_remove("output.weight").or(tensors.get("token_embd.weight").cloned()) {
        importer.weights.insert("cls.output.weight", head.select(0, [yes, no])?);
    }
    importer.set("pooling_type", Pooling::Rank as u32);
    importer.set("classifier.output_labels", Strings::from_iter(LABELS));
    importer.metadata.insert("tokenizer.chat_template.rerank", RERANK_TEMPLATE);
    Ok(())
}
