//! BERT and XLM-RoBERTa: encoders for embedding and reranking, with a norm after each block's sum.

use kvern_files::Strings;
use kvern_graph::{Activation, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, SlidingPattern, position_embeddings};
use crate::bounds::MAX_CONTEXT;
use crate::config::{Config, Pooling};
use crate::error::{Fault, invalid};
use crate::import::{Class, ImportTable, Importer, Row, same};
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Forward, Network};

const SEGMENTS: &str = "tokenizer.ggml.token_type_count";
const MAX_SEGMENTS: usize = 256;
/// A key of the defaults alone: whether positions are counted from after the padding token's id.
const SKIPS_PADDING: &str = "positions_follow_padding";

struct Bert {
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for Bert {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let table = [net.config.segments, net.config.width];
        let segments = net.look_up("token_types", table, net.input(GraphInput::Segments));
        let x = Embedding::default().forward(net) + segments + position_embeddings(net);
        let x = self.norm.forward(net, "token_embd_norm", x);
        let x = net.layers(x, |net, layer, x| {
            let x = net.kept(x) + self.attention[layer].forward(net, x, None);
            let x = self.norm.forward(net, "attn_output_norm", x);

            let x = x + self.mlp[layer].forward(net, x);
            self.norm.forward(net, "layer_output_norm", x)
        });
        self.head.forward(net, x)
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let segments = keys.metadata.get(SEGMENTS)?.filter(|count| (1..=MAX_SEGMENTS).contains(count));
    config.segments =
        segments.ok_or_else(|| keys.metadata.invalid(SEGMENTS, format!("from 1 to {MAX_SEGMENTS}")))?;
    config.causal = keys.get("attention.causal")?.unwrap_or(false);
    config.has_fixed_context = true;
    Ok(Box::new(Bert {
        norm: Norm::read_layer_norm(keys)?,
        attention: Attention::read(keys, config, SlidingPattern::All)?,
        mlp: Mlp::read(keys, config, Activation::Gelu, Gate::None)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "bert",
    read,
    import: ImportTable {
        classes: &[
            Class {
                names: &["BertModel", "BertForMaskedLM", "BertForSequenceClassification"],
                model_type: "bert",
                defaults: r#"{"layer_norm_eps": 1e-12, "type_vocab_size": 2, "tie_word_embeddings": true}"#,
            },
            Class {
                names: &["XLMRobertaModel", "XLMRobertaForMaskedLM", "XLMRobertaForSequenceClassification"],
                model_type: "xlm-roberta",
                defaults: r#"{"layer_norm_eps": 1e-12, "type_vocab_size": 2, "tie_word_embeddings": true,
                    "pad_token_id": 1, "positions_follow_padding": true}"#,
            },
        ],
        tensors: &[TENSORS],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("embeddings.word_embeddings", "token_embd", same),
    ("embeddings.token_type_embeddings", "token_types", same),
    ("embeddings.position_embeddings", "position_embd", same),
    ("embeddings.LayerNorm", "token_embd_norm", same),
    ("encoder.layer.#.attention.self.query", "attn_q", same),
    ("encoder.layer.#.attention.self.key", "attn_k", same),
    ("encoder.layer.#.attention.self.value", "attn_v", same),
    ("encoder.layer.#.attention.output.dense", "attn_output", same),
    ("encoder.layer.#.attention.output.LayerNorm", "attn_output_norm", same),
    ("encoder.layer.#.intermediate.dense", "ffn_up", same),
    ("encoder.layer.#.output.dense", "ffn_down", same),
    ("encoder.layer.#.output.LayerNorm", "layer_output_norm", same),
    ("classifier", "cls.output", same),
    ("classifier.dense", "cls", same),
    ("classifier.out_proj", "cls.output", same),
    // These are settled with the head.
    ("pooler.dense", "spare.pooler", same),
    ("lm_head", "spare.head", same),
    ("lm_head.dense", "spare.dense", same),
    ("lm_head.layer_norm", "spare.norm", same),
    ("lm_head.decoder", "spare.decoder", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.sizes()?;
    importer.expect("position_embedding_type", "absolute".to_owned())?;
    importer.expect("is_decoder", false)?;
    importer.set("attention.causal", false);
    importer.copy::<f32>(&[("layer_norm_eps", "attention.layer_norm_epsilon")])?;
    importer.metadata.insert(SEGMENTS, importer.config.require::<u32>("type_vocab_size")?);
    if importer.config.get(SKIPS_PADDING)? == Some(true) {
        drop_unused_positions(importer)?;
    }
    settle_head(importer)
}

fn drop_unused_positions(importer: &mut Importer) -> Result<(), Fault> {
    const TABLE: &str = "position_embd.weight";
    let first = importer.config.require::<u32>("pad_token_id")? as usize + 1;
    let Some(table) = importer.weights.tensors.get(TABLE).cloned() else {
        return invalid!("tensor {TABLE} is missing");
    };
    let end = table.len(0)?.min(MAX_CONTEXT);
    importer.weights.insert(TABLE, table.select(0, first..end)?);
    importer.set("context_length", (end - first) as u32);
    Ok(())
}

/// BERT's classifier follows its pooler, where XLM-RoBERTa's has a dense layer of its own.
fn settle_head(importer: &mut Importer) -> Result<(), Fault> {
    let weights = &mut importer.weights;
    let labels = weights.tensors.get("cls.output.weight").map(|head| head.len(0)).transpose()?;
    if labels.is_some() && !weights.has("cls.weight") {
        for parameter in ["weight", "bias"] {
            let Some(pooler) = weights.tensors.shift_remove(&format!("spare.pooler.{parameter}")) else {
                return invalid!("tensor pooler.dense.{parameter} is missing, and the classifier needs it");
            };
            weights.insert(&format!("cls.{parameter}"), pooler);
        }
    }
    weights.tensors.retain(|name, _| !name.starts_with("spare."));
    if let Some(labels) = labels {
        let names = importer.config.object("id2label")?.unwrap_or_else(|| importer.config.empty());
        let name = |label: usize| Ok(names.get(&label.to_string())?.unwrap_or(format!("LABEL_{label}")));
        let names: Result<Strings, Fault> = (0..labels).map(name).collect();
        importer.set("classifier.output_labels", names?);
        importer.set("pooling_type", Pooling::Rank as u32);
    }
    Ok(())
}
