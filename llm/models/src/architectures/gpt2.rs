//! GPT-2: layer norms, a table of positions, and no gates.

use kvern_graph::{Activation, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, SlidingPattern, position_embeddings};
use crate::bounds::{MAX_CONTEXT, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Json, Row, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};
use crate::tensor::LazyTensor;

struct Gpt2 {
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for Gpt2 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let x = Embedding::default().forward(net) + position_embeddings(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let x = residual + self.attention[layer].forward(net, normed, None);

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.mlp[layer].forward(net, normed)
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    config.has_fixed_context = true;
    Ok(Box::new(Gpt2 {
        norm: Norm::read_layer_norm(keys)?,
        attention: Attention::read(keys, config, SlidingPattern::All)?,
        mlp: Mlp::read(keys, config, Activation::GeluTanh, Gate::None)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gpt2",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["GPT2LMHeadModel"],
            model_type: "gpt2",
            defaults: r#"{"n_positions": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true}"#,
        }],
        tensors: &[TENSORS],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("wte", "token_embd", same),
    ("wpe", "position_embd", same),
    ("h.#.ln_1", "attn_norm", same),
    ("h.#.attn.c_attn", "attn_qkv", transposed),
    ("h.#.attn.c_proj", "attn_output", transposed),
    ("h.#.ln_2", "ffn_norm", same),
    ("h.#.mlp.c_fc", "ffn_up", transposed),
    ("h.#.mlp.c_proj", "ffn_down", transposed),
    ("ln_f", "output_norm", same),
    ("lm_head", "output", same),
];

/// GPT-2's weights are `[in, out]`.
fn transposed(tensor: LazyTensor, _: &Json) -> Result<LazyTensor, Fault> {
    tensor.transpose()
}

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.expect("scale_attn_weights", true)?;
    importer.expect("scale_attn_by_inverse_layer_idx", false)?;
    let width = importer.config.count("n_embd", MAX_WIDTH)?;
    importer.set("block_count", importer.config.count("n_layer", MAX_LAYERS)?);
    importer.set("context_length", importer.config.count("n_positions", MAX_CONTEXT)?);
    importer.set("embedding_length", width);
    importer.set("feed_forward_length", importer.config.get("n_inner")?.unwrap_or(4 * width));
    importer.set("attention.head_count", importer.config.count("n_head", MAX_HEADS)?);
    importer.copy::<f32>(&[("layer_norm_epsilon", "attention.layer_norm_epsilon")])?;
    importer.copy::<String>(&[("activation_function", "hidden_activation")])
}
