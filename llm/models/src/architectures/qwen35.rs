//! Qwen 3.5 and its successors: Gated DeltaNet layers, with gated attention after every few.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{
    Attention, Embedding, FeedForward, GatedDelta, Head, HeadOrder, Moe, Mtp, Norm, OutputGate, Rope,
    Rotations, SlidingPattern,
};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, delta, names};
use crate::keys::Keys;
use crate::network::{Draft, Forward, Network};

/// How many of RoPE's pairs turn by time, by height and by width.
const USUAL_SECTIONS: [usize; 3] = [11, 11, 10];

struct Qwen35 {
    rope: Rope,
    norm: Norm,
    mixers: Vec<Mixer>,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

/// How a layer passes information between tokens.
enum Mixer {
    Delta(GatedDelta),
    Attention(Attention),
}

impl Forward for Qwen35 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| self.layer(net, layer, x, rope));
        self.head.forward(net, net.output_hidden(self.norm.forward(net, "output_norm", x)))
    }

    fn draft<'g>(&self, net: &Network<'g>) -> Option<Draft<'g>> {
        let attending = self.mixers.iter().rposition(|mixer| matches!(mixer, Mixer::Attention(_)))?;
        let rope = self.rope.rotations(net);
        Some(Mtp { norm: self.norm }.forward(net, |net, x| self.layer(net, attending, x, rope)))
    }
}

impl Qwen35 {
    fn layer<'g>(&self, net: &Network<'g>, layer: usize, x: Tensor<'g>, rope: Rotations<'g>) -> Tensor<'g> {
        let residual = net.kept(x);
        let normed = self.norm.forward(net, "attn_norm", x);
        let mixed = match &self.mixers[layer] {
            Mixer::Delta(delta) => delta.forward(net, normed),
            Mixer::Attention(attention) => attention.forward(net, normed, Some(rope)),
        };
        let x = residual + mixed;

        let normed = self.norm.forward(net, "post_attention_norm", x);
        x + self.feed_forward[layer].forward(net, normed)
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    let rope = Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?;
    let rope = rope.with_interleaved_axes(keys, USUAL_SECTIONS)?;
    config.has_grid_positions = true;

    let (delta, output_gate) = (GatedDelta::read(keys, norm, HeadOrder::Tiled)?, Some(OutputGate::InQueries));
    let layers = attention.into_iter().zip(GatedDelta::read_layers(keys, config)?);
    let mixers = layers.map(|(attention, recurs)| match recurs {
        true => Mixer::Delta(delta),
        false => Mixer::Attention(Attention { qk_norm: Some(norm), output_gate, ..attention }),
    });

    let moe = Moe::read_optional(keys, Activation::Silu)?.map(|moe| moe.with_gated_shared_expert(keys));
    let feed_forward = FeedForward::read_with(keys, config, Activation::Silu, moe.transpose()?)?;
    Ok(Box::new(Qwen35 { rope, norm, mixers: mixers.collect(), feed_forward, head: Head::read(keys)? }))
}

const DEFAULTS: &str = r#"{"max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,
    "use_sliding_window": false, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32}"#;

pub(super) const DENSE: Architecture = Architecture {
    name: "qwen35",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"],
            model_type: "qwen3_5_text",
            defaults: DEFAULTS,
        }],
        tensors: &[delta::NORMS, delta::TILED, names::MTP_PLUS_ONE, names::DECODER],
        keys,
    },
};

pub(super) const EXPERTS: Architecture = Architecture {
    name: "qwen35moe",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"],
            model_type: "qwen3_5_moe_text",
            defaults: DEFAULTS,
        }],
        tensors: &[
            delta::NORMS,
            delta::TILED,
            names::MTP_PLUS_ONE,
            names::GATED_SHARED_EXPERT,
            names::EXPERTS,
            names::DECODER,
        ],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.gated_delta_decoder()?;
    importer.rope_sections(USUAL_SECTIONS)
}
