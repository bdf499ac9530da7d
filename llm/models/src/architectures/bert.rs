//! BERT and XLM-RoBERTa: encoders for embedding and reranking, with a norm after each block's sum.

use kvern_graph::{Activation, Tensor};

use super::Architecture;
use crate::blocks::encoder::{Dense, SEGMENTS, read_segments, segment_embeddings};
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, SlidingPattern, position_embeddings};
use crate::config::Config;
use crate::error::{Fault, invalid};
use crate::import::{Class, ImportTable, Importer, Row, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

/// A key of the defaults alone: whether positions are counted from after the padding token's id.
const SKIPS_PADDING: &str = "positions_follow_padding";

struct Bert {
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
    dense: Dense,
}

impl Forward for Bert {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let x = Embedding::default().forward(net) + segment_embeddings(net) + position_embeddings(net);
        let x = self.norm.forward(net, "token_embd_norm", x);
        let x = net.layers(x, |net, layer, x| {
            let x = net.kept(x) + self.attention[layer].forward(net, x, None);
            let x = self.norm.forward(net, "attn_output_norm", x);

            let x = x + self.mlp[layer].forward(net, x);
            self.norm.forward(net, "layer_output_norm", x)
        });
        self.dense.forward(net, self.head.forward(net, x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    read_segments(keys, config)?;
    config.causal = keys.get("attention.causal")?.unwrap_or(false);
    config.has_fixed_context = true;
    Ok(Box::new(Bert {
        norm: Norm::read_layer_norm(keys)?,
        attention: Attention::read(keys, config, SlidingPattern::All)?,
        mlp: Mlp::read(keys, config, Activation::Gelu, Gate::None)?,
        head: Head::read(keys)?,
        dense: Dense::read(keys, config)?,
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
                defaults: r#"{"layer_norm_eps": 1e-12, "type_vocab_size": 2}"#,
            },
            Class {
                names: &["XLMRobertaModel", "XLMRobertaForMaskedLM", "XLMRobertaForSequenceClassification"],
                model_type: "xlm-roberta",
                defaults: r#"{"layer_norm_eps": 1e-12, "type_vocab_size": 2, "pad_token_id": 1,
                    "positions_follow_padding": true}"#,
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
    importer.encoder("layer_norm_eps")?;
    importer.expect("position_embedding_type", "absolute".to_owned())?;
    importer.metadata.insert(SEGMENTS, importer.config.require::<u32>("type_vocab_size")?);
    if importer.config.get(SKIPS_PADDING)? == Some(true) {
        importer.drop_positions_through(importer.config.require::<u32>("pad_token_id")? as usize)?;
    }
    settle_head(importer)
}

/// BERT's classifier follows its pooler, where XLM-RoBERTa's has a dense layer of its own.
fn settle_head(importer: &mut Importer) -> Result<(), Fault> {
    let weights = &mut importer.weights;
    if weights.has("cls.output.weight") && !weights.has("cls.weight") {
        for parameter in ["weight", "bias"] {
            let Some(pooler) = weights.tensors.shift_remove(&format!("spare.pooler.{parameter}")) else {
                return invalid!("tensor pooler.dense.{parameter} is missing, and the classifier needs it");
            };
            weights.insert(&format!("cls.{parameter}"), pooler);
        }
    }
    importer.drop_spare_tensors();
    importer.classifier()
}
