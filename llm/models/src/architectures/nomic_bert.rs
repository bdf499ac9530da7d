//! Nomic's BERT, as in nomic-embed-text: RoPE in place of a table of positions, and a gated MLP.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::encoder::{Dense, SEGMENTS, read_segments, segment_embeddings};
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};
use crate::rope::BASE;

struct NomicBert {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
    dense: Dense,
}

impl Forward for NomicBert {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net) + segment_embeddings(net);
        let x = self.norm.forward(net, "token_embd_norm", x);
        let x = net.layers(x, |net, layer, x| {
            let x = net.kept(x) + self.attention[layer].forward(net, x, Some(rope));
            let x = self.norm.forward(net, "attn_output_norm", x);

            let x = x + self.mlp[layer].forward(net, x);
            self.norm.forward(net, "layer_output_norm", x)
        });
        self.dense.forward(net, self.head.forward(net, x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    read_segments(keys, config)?;
    config.causal = false;
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    Ok(Box::new(NomicBert {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        norm: Norm::read_layer_norm(keys)?,
        attention,
        mlp: Mlp::read(keys, config, Activation::Silu, Gate::Separate)?,
        head: Head::read(keys)?,
        dense: Dense::read(keys, config)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "nomic-bert",
    read,
    import: ImportTable {
        classes: &[Class { names: &["NomicBertModel"], model_type: "nomic_bert", defaults: "{}" }],
        tensors: &[TENSORS],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("embeddings.word_embeddings", "token_embd", same),
    ("embeddings.token_type_embeddings", "token_types", same),
    ("emb_ln", "token_embd_norm", same),
    ("encoder.layers.#.attn.Wqkv", "attn_qkv", same),
    ("encoder.layers.#.attn.out_proj", "attn_output", same),
    ("encoder.layers.#.norm1", "attn_output_norm", same),
    ("encoder.layers.#.mlp.fc11", "ffn_up", same),
    ("encoder.layers.#.mlp.fc12", "ffn_gate", same),
    ("encoder.layers.#.mlp.fc2", "ffn_down", same),
    ("encoder.layers.#.norm2", "layer_output_norm", same),
];

/// The name of a setting in the model's own code, and in transformers. A configuration may have either.
const SYNONYMS: [(&str, &str); 7] = [
    ("n_layer", "num_hidden_layers"),
    ("n_embd", "hidden_size"),
    ("n_inner", "intermediate_size"),
    ("n_head", "num_attention_heads"),
    ("max_trained_positions", "max_position_embeddings"),
    ("layer_norm_epsilon", "layer_norm_eps"),
    ("rotary_emb_base", "rope_theta"),
];
const DEFAULTS: &str =
    r#"{"max_position_embeddings": 2048, "layer_norm_eps": 1e-12, "rope_theta": 1000, "type_vocab_size": 2}"#;

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    for (own, usual) in SYNONYMS {
        let value: Option<serde_json::Value> = importer.config.get(own)?;
        value.into_iter().for_each(|value| importer.config.assume(usual, value));
    }
    importer.config.assume_all(DEFAULTS);
    for switch in ["prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved"] {
        importer.expect(switch, false)?;
    }
    importer.expect("moe_every_n_layers", 0)?;
    importer.expect("activation_function", "swiglu".to_owned())?;
    importer.expect("rotary_emb_fraction", 1.0)?;
    importer.expect("rotary_emb_scale_base", 0.0)?;

    importer.encoder("layer_norm_eps")?;
    importer.metadata.insert(SEGMENTS, importer.config.require::<u32>("type_vocab_size")?);
    let rope = importer.rope_settings("full_attention")?;
    // This scaling starts only past the context, which an encoder never exceeds.
    if rope.get::<String>("rope_type")?.is_some_and(|kind| kind == "dynamic") {
        importer.set(BASE, rope.require::<f32>("rope_theta")?);
        return Ok(());
    }
    importer.rope()
}
