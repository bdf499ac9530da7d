//! OLMo 2 and 3: a norm after each block and none before it, one over all the query heads and one over the keys. In
//! OLMo 3 three layers in four slide, and their RoPE is never scaled.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct Olmo2 {
    global_rope: Rope,
    /// For the sliding layers.
    local_rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for Olmo2 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (global_rope, local_rope) = (self.global_rope.rotations(net), self.local_rope.rotations(net));
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let rope = if self.attention[layer].window.is_some() { local_rope } else { global_rope };
            let attended = self.attention[layer].forward(net, x, Some(rope));
            let x = net.kept(x) + self.norm.forward(net, "post_attention_norm", attended);

            x + self.norm.forward(net, "post_ffw_norm", self.mlp[layer].forward(net, x))
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = Attention::read(keys, config, SlidingPattern::FullEvery(4))?;
    for layer in &mut attention {
        (layer.qk_norm, layer.norms_all_heads) = (Some(norm), true);
    }
    Ok(Box::new(Olmo2 {
        global_rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        local_rope: Rope::read_unscaled(keys, attention[0].head_dim, Pairing::Halves)?,
        norm,
        attention,
        mlp: Mlp::read(keys, config, Activation::Silu, Gate::Separate)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "olmo2",
    read,
    import: ImportTable {
        classes: &[
            Class {
                names: &["Olmo2ForCausalLM"],
                model_type: "olmo2",
                defaults: r#"{"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "use_sliding_window": false}"#,
            },
            Class {
                names: &["Olmo3ForCausalLM"],
                model_type: "olmo3",
                defaults: r#"{"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
                    "sliding_window": 4096}"#,
            },
        ],
        tensors: &[TENSORS, names::HEAD_NORMS, names::DECODER],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("layers.#.post_attention_layernorm", "post_attention_norm", same),
    ("layers.#.post_feedforward_layernorm", "post_ffw_norm", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()?;
    importer.local_rope()
}
