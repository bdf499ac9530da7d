//! SmolLM3: Llama's layers, of which every fourth has no RoPE.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, Rope, SlidingPattern};
use crate::bounds::MAX_LAYERS;
use crate::config::{Config, ROPE_PATTERN};
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, names};
use crate::keys::{Keys, all_but_every};
use crate::network::{Forward, Network};

struct SmolLm3 {
    rope: Rope,
    has_rope: Vec<bool>,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for SmolLm3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let x =
                residual + self.attention[layer].forward(net, normed, self.has_rope[layer].then_some(rope));

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.mlp[layer].forward(net, normed)
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    let listed = keys.each_layer(config.obey(ROPE_PATTERN), config.layers)?;
    Ok(Box::new(SmolLm3 {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Adjacent)?,
        has_rope: listed.unwrap_or_else(|| all_but_every(4, config.layers)),
        norm: Norm::read_rms(keys)?,
        attention,
        mlp: Mlp::read(keys, config, Activation::Silu, Gate::Separate)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "smollm3",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["SmolLM3ForCausalLM"],
            model_type: "smollm3",
            defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6,
                "use_sliding_window": false, "no_rope_layer_interval": 4, "tie_word_embeddings": true}"#,
        }],
        tensors: &[names::ADJACENT_PAIRS, names::DECODER],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.expect("use_sliding_window", false)?;
    importer.decoder()?;
    importer.rope()?;
    // Despite its name, this list has 1 for a layer with RoPE.
    let has_rope = match importer.config.get::<Vec<u8>>("no_rope_layers")? {
        Some(listed) => listed.into_iter().map(|flag| flag != 0).collect(),
        None => all_but_every(
            importer.config.count("no_rope_layer_interval", MAX_LAYERS)? as usize,
            importer.layers()?,
        ),
    };
    importer.set(ROPE_PATTERN, has_rope);
    Ok(())
}
