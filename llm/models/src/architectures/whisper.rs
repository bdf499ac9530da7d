//! Whisper: an encoder of 30 seconds of sound, and a decoder like GPT-2 whose layers also attend to its output.

use kvern_graph::{Activation, Role, Sliding, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, SlidingPattern, position_embeddings};
use crate::bounds::{MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, same};
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Forward, Network, as_heads};

const ENCODER_LAYERS: &str = "audio.block_count";
const ENCODER_HEADS: &str = "audio.attention.head_count";
const ENCODER_MLP: &str = "audio.feed_forward_length";
const ENCODER_ROWS: &str = "audio.context_length";
const BANDS: &str = "audio.num_mel_bins";
/// The most positions of either half. Published models have 1,500 and 448.
const MAX_POSITIONS: usize = 8192;
const MAX_BANDS: usize = 512;

struct Whisper {
    norm: Norm,
    encoder_layers: usize,
    encoder_head_dim: usize,
    encoder_mlp: Mlp,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for Whisper {
    fn encode<'g>(&self, net: &Network<'g>) -> Option<Tensor<'g>> {
        let (net, &Config { width, source_len, mel_bands, .. }) = (&net.under("a."), net.config);
        let convolve = |name: &str, x: Tensor<'g>, stride: usize| {
            let kernels = net.weight(name, [width, x.shape()[1].max(), 3]);
            let convolved = x.conv1d(kernels, Sliding::<1>::new().padding([1]).stride([stride]), 1);
            (convolved + net.tensor(&format!("{name}.bias"), [width]).unsqueeze(1)).gelu()
        };
        let spectrogram = net.input(GraphInput::Spectrogram(mel_bands)).unsqueeze(0);
        let frames =
            convolve("conv1d.2", convolve("conv1d.1", spectrogram, 1), 2).squeeze(0).transpose().copy();
        let positions = net.input(GraphInput::Positions(0));
        let x = frames.gather(positions) + net.look_up("position_embd", [source_len, width], positions);
        let x = net.stack(self.encoder_layers, x, |net, _, x| {
            let x = x + self.attend_within(net, self.norm.forward(net, "attn_norm", x));
            x + self.encoder_mlp.forward(net, self.norm.forward(net, "ffn_norm", x))
        });
        Some(self.norm.forward(net, "output_norm", x))
    }

    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let x = Embedding::default().forward(net) + position_embeddings(net);
        let x = net.layers(x, |net, layer, x| {
            // Attention to the source has a span for every row, so the last layer too keeps them all that far.
            let all = &net.keeping_all_rows();
            let x = x + self.attention[layer].forward(all, self.norm.forward(net, "attn_norm", x), None);
            let attended = attend_to_source(
                net,
                self.norm.forward(net, "cross_attn_norm", x),
                self.attention[layer].head_dim,
            );
            let x = net.kept(x + attended);
            x + self.mlp[layer].forward(net, self.norm.forward(net, "ffn_norm", x))
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

impl Whisper {
    fn attend_within<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let (width, dim) = (net.config.width, self.encoder_head_dim);
        net.g.in_role(Role::Attention, || {
            let projected = net.linears([("attn_q", width), ("attn_k", width), ("attn_v", width)], x);
            let attended =
                net.attend_within(projected.map(|rows| as_heads(rows, dim)), (dim as f32).sqrt().recip());
            net.linear("attn_output", width, attended)
        })
    }
}

fn attend_to_source<'g>(net: &Network<'g>, x: Tensor<'g>, dim: usize) -> Tensor<'g> {
    let width = net.config.width;
    net.g.in_role(Role::Attention, || {
        let [keys, values] =
            net.linears([("cross_attn_k", width), ("cross_attn_v", width)], net.input(GraphInput::Source));
        let cache = net.write_source_cache(as_heads(keys, dim), as_heads(values, dim));
        let queries = as_heads(net.linear("cross_attn_q", width, x), dim);
        let attended =
            queries.paged_attention(cache.keys, cache.values, cache.visible, (dim as f32).sqrt().recip());
        net.linear("cross_attn_output", width, attended.reshape(x.shape()))
    })
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    config.has_fixed_context = true;
    config.context_length = keys.count("context_length", MAX_POSITIONS, None)?;
    config.source_len = keys.count(ENCODER_ROWS, MAX_POSITIONS, None)?;
    config.mel_bands = keys.count(BANDS, MAX_BANDS, None)?;
    let mlp = Mlp::read(keys, config, Activation::Gelu, Gate::None)?;
    Ok(Box::new(Whisper {
        norm: Norm::read_layer_norm(keys)?,
        encoder_layers: keys.count(ENCODER_LAYERS, MAX_LAYERS, None)?,
        encoder_head_dim: config.width
            / keys.divisor(ENCODER_HEADS, config.width, "numbers in an embedding")?,
        encoder_mlp: Mlp { width: keys.count(ENCODER_MLP, MAX_WIDTH, None)?, ..mlp[0] },
        attention: Attention::read(keys, config, SlidingPattern::All)?,
        mlp,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "whisper",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["WhisperForConditionalGeneration"],
            model_type: "whisper",
            defaults: r#"{"num_mel_bins": 80, "max_source_positions": 1500, "max_target_positions": 448,
                "tie_word_embeddings": true}"#,
        }],
        tensors: &[TENSORS],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("encoder.conv1", "a.conv1d.1", same),
    ("encoder.conv2", "a.conv1d.2", same),
    ("encoder.embed_positions", "a.position_embd", same),
    ("encoder.layers.#.self_attn_layer_norm", "a.blk.#.attn_norm", same),
    ("encoder.layers.#.self_attn.q_proj", "a.blk.#.attn_q", same),
    ("encoder.layers.#.self_attn.k_proj", "a.blk.#.attn_k", same),
    ("encoder.layers.#.self_attn.v_proj", "a.blk.#.attn_v", same),
    ("encoder.layers.#.self_attn.out_proj", "a.blk.#.attn_output", same),
    ("encoder.layers.#.final_layer_norm", "a.blk.#.ffn_norm", same),
    ("encoder.layers.#.fc1", "a.blk.#.ffn_up", same),
    ("encoder.layers.#.fc2", "a.blk.#.ffn_down", same),
    ("encoder.layer_norm", "a.output_norm", same),
    ("decoder.embed_tokens", "token_embd", same),
    ("decoder.embed_positions", "position_embd", same),
    ("decoder.layers.#.self_attn_layer_norm", "attn_norm", same),
    ("decoder.layers.#.self_attn.q_proj", "attn_q", same),
    ("decoder.layers.#.self_attn.k_proj", "attn_k", same),
    ("decoder.layers.#.self_attn.v_proj", "attn_v", same),
    ("decoder.layers.#.self_attn.out_proj", "attn_output", same),
    ("decoder.layers.#.encoder_attn_layer_norm", "cross_attn_norm", same),
    ("decoder.layers.#.encoder_attn.q_proj", "cross_attn_q", same),
    ("decoder.layers.#.encoder_attn.k_proj", "cross_attn_k", same),
    ("decoder.layers.#.encoder_attn.v_proj", "cross_attn_v", same),
    ("decoder.layers.#.encoder_attn.out_proj", "cross_attn_output", same),
    ("decoder.layers.#.final_layer_norm", "ffn_norm", same),
    ("decoder.layers.#.fc1", "ffn_up", same),
    ("decoder.layers.#.fc2", "ffn_down", same),
    ("decoder.layer_norm", "output_norm", same),
    ("proj_out", "output", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.expect("scale_embedding", false)?;
    for (from, to, max) in [
        ("d_model", "embedding_length", MAX_WIDTH),
        ("max_target_positions", "context_length", MAX_POSITIONS),
        ("decoder_layers", "block_count", MAX_LAYERS),
        ("decoder_attention_heads", "attention.head_count", MAX_HEADS),
        ("decoder_ffn_dim", "feed_forward_length", MAX_WIDTH),
        ("max_source_positions", ENCODER_ROWS, MAX_POSITIONS),
        ("encoder_layers", ENCODER_LAYERS, MAX_LAYERS),
        ("encoder_attention_heads", ENCODER_HEADS, MAX_HEADS),
        ("encoder_ffn_dim", ENCODER_MLP, MAX_WIDTH),
        ("num_mel_bins", BANDS, MAX_BANDS),
    ] {
        importer.set(to, importer.config.count(from, max)?);
    }
    importer.set("attention.layer_norm_epsilon", 1e-5_f32);
    importer.copy::<String>(&[("activation_function", "hidden_activation")])
}
