//! MPNet: BERT's layers, with a bias on attention for the distance between tokens. llama.cpp lacks it.

use kvern_graph::{Activation, Tensor};

use super::Architecture;
use crate::blocks::encoder::{Dense, RelativeAttention};
use crate::blocks::{Embedding, Gate, Head, Mlp, Norm, position_embeddings};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

/// Positions are counted from after this token's id, whatever `config.json` says.
const PADDING: usize = 1;

struct MpNet {
    norm: Norm,
    attention: RelativeAttention,
    mlp: Vec<Mlp>,
    head: Head,
    dense: Dense,
}

impl Forward for MpNet {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let bias = self.attention.bias(net);
        let x = Embedding::default().forward(net) + position_embeddings(net);
        let x = self.norm.forward(net, "token_embd_norm", x);
        let x = net.layers(x, |net, layer, x| {
            let x = net.kept(x) + self.attention.forward(net, x, bias);
            let x = self.norm.forward(net, "attn_output_norm", x);

            let x = x + self.mlp[layer].forward(net, x);
            self.norm.forward(net, "layer_output_norm", x)
        });
        self.dense.forward(net, self.head.forward(net, x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    config.causal = false;
    config.has_fixed_context = true;
    Ok(Box::new(MpNet {
        norm: Norm::read_layer_norm(keys)?,
        attention: RelativeAttention::read(keys, config)?,
        mlp: Mlp::read(keys, config, Activation::Gelu, Gate::None)?,
        head: Head::read(keys)?,
        dense: Dense::read(keys, config)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "mpnet",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["MPNetModel", "MPNetForMaskedLM"],
            model_type: "mpnet",
            defaults: r#"{"layer_norm_eps": 1e-12, "max_position_embeddings": 512}"#,
        }],
        tensors: &[TENSORS],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("embeddings.word_embeddings", "token_embd", same),
    ("embeddings.position_embeddings", "position_embd", same),
    ("embeddings.LayerNorm", "token_embd_norm", same),
    ("encoder.relative_attention_bias", "attn_rel_b", same),
    ("encoder.layer.#.attention.attn.q", "attn_q", same),
    ("encoder.layer.#.attention.attn.k", "attn_k", same),
    ("encoder.layer.#.attention.attn.v", "attn_v", same),
    ("encoder.layer.#.attention.attn.o", "attn_output", same),
    ("encoder.layer.#.attention.LayerNorm", "attn_output_norm", same),
    ("encoder.layer.#.intermediate.dense", "ffn_up", same),
    ("encoder.layer.#.output.dense", "ffn_down", same),
    ("encoder.layer.#.output.LayerNorm", "layer_output_norm", same),
    ("pooler.dense", "spare.pooler", same),
    ("lm_head", "spare.head", same),
    ("lm_head.dense", "spare.dense", same),
    ("lm_head.layer_norm", "spare.norm", same),
    ("lm_head.decoder", "spare.decoder", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.encoder("layer_norm_eps")?;
    importer.expect("relative_attention_num_buckets", RelativeAttention::BUCKETS)?;
    importer.drop_spare_tensors();
    importer.drop_positions_through(PADDING)
}
