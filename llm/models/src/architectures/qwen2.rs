//! Qwen 2 and 2.5, and the models distilled into them: pre-norm layers, with biases on queries, keys and values.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, names};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct Qwen2 {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for Qwen2 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let x = residual + self.attention[layer].forward(net, normed, Some(rope));

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.mlp[layer].forward(net, normed)
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    Ok(Box::new(Qwen2 {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        norm: Norm::read_rms(keys)?,
        attention,
        mlp: Mlp::read(keys, config, Activation::Silu, Gate::Separate)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "qwen2",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen2ForCausalLM", "Qwen2Model"],
            model_type: "qwen2",
            defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 32, "use_sliding_window": false,
                "sliding_window": 4096, "max_window_layers": 28}"#,
        }],
        tensors: &[names::DECODER],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()?;
    importer.window_after_first_layers()
}
