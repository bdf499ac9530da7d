//! Qwen4-Exp: Gated DeltaNet layers, with sparse attention after every few. It has several residual streams, and one
//! layer adds embeddings of the n-grams that end at each token.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{
    Attention, Embedding, GatedDelta, Head, HeadOrder, HyperConnections, Indexer, Moe, Mtp, NgramEmbedding,
    Norm, OutputGate, Rope, Rotations, SlidingPattern,
};
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS};
use crate::config::Config;
use crate::error::{Fault, invalid, unsupported};
use crate::import::{Class, ImportTable, Importer, Json, Row, delta, names, plus_one, same};
use crate::keys::Keys;
use crate::network::{Draft, Forward, Network};
use crate::tensor::LazyTensor;

/// How many of RoPE's pairs turn by time, by height and by width.
const USUAL_SECTIONS: [usize; 3] = [11, 11, 10];

struct Qwen4Exp {
    rope: Rope,
    hyper: HyperConnections,
    ngrams: Option<NgramEmbedding>,
    mixers: Vec<Mixer>,
    moe: Moe,
    head: Head,
}

/// How a layer passes information between tokens.
#[derive(Clone, Copy)]
enum Mixer {
    Delta(GatedDelta),
    Attention(Attention, Option<Indexer>),
}

impl Forward for Qwen4Exp {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let ngrams = self.ngrams.map(|block| (block, block.look_up(net)));
        let streams = self.hyper.spread(Embedding::default().forward(net));
        let streams = net.layers(streams, |net, layer, streams| {
            let streams = match ngrams.filter(|(block, _)| block.layer == layer) {
                Some((block, embeddings)) => streams + block.forward(net, &self.hyper, streams, embeddings),
                None => streams,
            };
            self.layer(net, self.mixers[layer], streams, rope)
        });
        self.head.forward(net, self.hyper.join(net, "output_hc", net.output_hidden(streams)))
    }

    /// A head has no recurrent state in which to pool keys, so it attends to every token. That changes only drafts, and
    /// only past the indexer's budget.
    fn draft<'g>(&self, net: &Network<'g>) -> Option<Draft<'g>> {
        let dense = self.mixers.iter().find_map(|mixer| match *mixer {
            Mixer::Attention(attention, _) => Some(Mixer::Attention(attention, None)),
            Mixer::Delta(_) => None,
        })?;
        let (rope, mtp) = (self.rope.rotations(net), Mtp { norm: self.hyper.norm });
        Some(mtp.forward_streams(net, &self.hyper, |net, streams| self.layer(net, dense, streams, rope)))
    }
}

impl Qwen4Exp {
    fn layer<'g>(
        &self,
        net: &Network<'g>,
        mixer: Mixer,
        streams: Tensor<'g>,
        rope: Rotations<'g>,
    ) -> Tensor<'g> {
        let (x, weights) = self.hyper.input(net, "hc_attn", streams);
        let mixed = match mixer {
            Mixer::Delta(delta) => delta.forward(net, x),
            Mixer::Attention(attention, Some(indexer)) => {
                attention.forward_over(net, x, Some(rope), Some(indexer.forward(net, x, &self.rope)))
            }
            Mixer::Attention(attention, None) => {
                Indexer::ignore_weights(net);
                attention.forward(net, x, Some(rope))
            }
        };
        let streams = self.hyper.add(net.kept(streams), net.kept(weights), mixed);

        let (x, weights) = self.hyper.input(net, "hc_ffn", streams);
        self.hyper.add(streams, weights, self.moe.forward(net, x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    if attention.iter().any(|layer| layer.window.is_some()) {
        return unsupported!("a window in its sparse attention");
    }
    let rope = Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?;

    let delta =
        GatedDelta { activation: Activation::Sigmoid, ..GatedDelta::read(keys, norm, HeadOrder::Tiled)? };
    let (recurs, indexer) = (GatedDelta::read_layers(keys, config)?, Indexer::read(keys, config, norm)?);
    let output_gate = Some(OutputGate::InQueries);
    let mixers = (0..config.layers).map(|layer| match recurs[layer] {
        true => Mixer::Delta(delta),
        false => Mixer::Attention(
            Attention { qk_norm: Some(norm), output_gate, ..attention[layer] },
            Some(indexer),
        ),
    });

    Ok(Box::new(Qwen4Exp {
        rope: rope.with_interleaved_axes(keys, USUAL_SECTIONS)?,
        hyper: HyperConnections::read(keys, norm)?,
        mixers: mixers.collect(),
        ngrams: NgramEmbedding::read(keys, config)?,
        moe: Moe::read(keys, Activation::Silu)?.with_gated_shared_expert(keys)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "qwen4exp",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen4ExpForCausalLM", "Qwen4ExpForConditionalGeneration"],
            model_type: "qwen4_exp_text",
            defaults: r#"{"max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,
                "use_sliding_window": false, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
                "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
                "num_experts": 512, "num_experts_per_tok": 10, "hc_count": 4, "hc_lowrank": 320,
                "ple_conv_kernel_size": 4, "ngram_size": 3, "heads_per_ngram": 8}"#,
        }],
        tensors: &[
            TENSORS,
            delta::NORMS,
            delta::TILED,
            names::GATED_SHARED_EXPERT,
            names::MTP_PLUS_ONE,
            names::EXPERTS,
            names::DECODER,
        ],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("hyper_connection_mixer.hc_norm", "output_hc_norm", plus_one),
    ("hyper_connection_mixer.input_mix_weight_down", "output_hc_down", same),
    ("hyper_connection_mixer.input_mix_weight_up", "output_hc_up", same),
    ("layers.#.attn_hyper_connection.hc_norm", "hc_attn_norm", plus_one),
    ("layers.#.attn_hyper_connection.input_mix_weight_down", "hc_attn_down", same),
    ("layers.#.attn_hyper_connection.input_mix_weight_up", "hc_attn_up", same),
    ("layers.#.attn_hyper_connection.block_inject_weight", "hc_attn_inject", same),
    ("layers.#.mlp_hyper_connection.hc_norm", "hc_ffn_norm", plus_one),
    ("layers.#.mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down", same),
    ("layers.#.mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up", same),
    ("layers.#.mlp_hyper_connection.block_inject_weight", "hc_ffn_inject", same),
    ("layers.#.self_attn.indexer.index_qk_proj", "indexer.q_proj", indexer_queries),
    ("layers.#.self_attn.indexer.index_qk_proj", "indexer.k_proj", indexer_keys),
    ("layers.#.self_attn.indexer.q_layernorm", "indexer.q_norm", plus_one),
    ("layers.#.self_attn.indexer.k_layernorm", "indexer.k_norm", plus_one),
    ("layers.#.ple.key_proj", "ple_key", same),
    ("layers.#.ple.value_proj", "ple_value", same),
    ("layers.#.ple.norm_key", "ple_norm_key", plus_one),
    ("layers.#.ple.norm_query", "ple_norm_query", plus_one),
    ("layers.#.ple.norm_conv", "ple_norm_conv", plus_one),
    ("layers.#.ple.conv1d", "ple_conv1d", names::taps),
    ("layers.#.hyper_connection_mixer.hc_norm", "nextn.hc_head_norm", plus_one),
    ("layers.#.hyper_connection_mixer.input_mix_weight_down", "nextn.hc_head_down", same),
    ("layers.#.hyper_connection_mixer.input_mix_weight_up", "nextn.hc_head_up", same),
    // `join_draft_projections` makes these one.
    ("layers.#.fc_embedding", "nextn.e_proj", same),
    ("layers.#.fc_hidden", "nextn.h_proj", same),
    // `ngram_keys` takes these out of their layer.
    ("layers.#.ple.ple_embedding.ngram_embedding", "per_layer_token_embd", same),
    ("layers.#.ple.ple_embedding.layer_multipliers", "ple.layer_multipliers", same),
    ("layers.#.ple.ple_embedding.ngram_heads_offsets", "ple.head_offsets", same),
    ("layers.#.ple.ple_embedding.ngram_heads_vocab_sizes", "ple.head_vocab_sizes", same),
];

fn indexer_queries(both: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    both.select(0, 0..indexer_query_rows(config)?)
}

fn indexer_keys(both: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    let rows = both.len(0)?;
    both.select(0, indexer_query_rows(config)?..rows)
}

fn indexer_query_rows(config: &Json) -> Result<usize, Fault> {
    Ok((config.count("indexer_n_heads", MAX_HEADS)? * config.count("indexer_head_dim", MAX_HEAD_DIM)?)
        as usize)
}

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    if importer.config.get::<String>("output_gate_type")?.as_deref() != Some("sigmoid") {
        return unsupported!("an output_gate_type other than \"sigmoid\" in config.json");
    }
    importer.gated_delta_decoder()?;
    importer.rope_sections(USUAL_SECTIONS)?;
    importer.copy::<bool>(&[("norm_topk_prob", "expert_weights_norm")])?;
    importer.copy::<u32>(&[
        ("hc_count", "hyper_connection.count"),
        ("hc_lowrank", "hyper_connection.low_rank"),
        ("indexer_n_heads", "attention.indexer.head_count"),
        ("indexer_head_dim", "attention.indexer.key_length"),
        ("indexer_budget", "attention.indexer.top_k"),
    ])?;
    let block_len: u32 = importer.config.require("indexer_compress_ratio")?;
    let types = [("linear_attention", 0), ("full_attention", block_len), ("indexed_attention", block_len)];
    let each = importer.layer_types(&types)?.unwrap_or(vec![block_len; importer.layers()?]);
    importer.set("attention.compress_ratios", each);
    join_draft_projections(importer)?;

    match importer.config.get::<Vec<u32>>("ple_layer_ids")?.unwrap_or_default()[..] {
        [] => Ok(()),
        [number] => ngram_keys(importer, number.saturating_sub(1)),
        _ => unsupported!("n-gram embeddings in several layers"),
    }
}

/// GGUF has one weight for the token and the hidden state side by side.
fn join_draft_projections(importer: &mut Importer) -> Result<(), Fault> {
    let layer = importer.layers()?;
    let name = |part: &str| format!("blk.{layer}.nextn.{part}_proj.weight");
    if let [Some(token), Some(hidden)] =
        ["e", "h"].map(|part| importer.weights.tensors.shift_remove(&name(part)))
    {
        importer.weights.insert(&name("eh"), token.beside(hidden)?);
    }
    Ok(())
}

/// The table belongs to no layer in GGUF, and the constants of its hash are keys.
fn ngram_keys(importer: &mut Importer, layer: u32) -> Result<(), Fault> {
    importer.set("ple.layers", vec![layer]);
    importer.copy::<u32>(&[
        ("ngram_size", "ple.ngram_size"),
        ("heads_per_ngram", "ple.heads_per_ngram"),
        ("ple_conv_kernel_size", "ple.conv_kernel"),
    ])?;
    let ends: serde_json::Value = importer.config.require("eos_token_id")?;
    let Some(separator) = ends.get(0).unwrap_or(&ends).as_u64().and_then(|id| u32::try_from(id).ok()) else {
        return invalid!("config.json: eos_token_id is {ends}, which is no token");
    };
    importer.set("ple.eos_token_id", separator);

    let take = |importer: &mut Importer, name: &str| {
        let found = importer.weights.tensors.shift_remove(&format!("blk.{layer}.{name}"));
        found.map_or_else(|| invalid!("tensor {name} of layer {layer} is missing"), Ok)
    };
    for key in ["ple.layer_multipliers", "ple.head_offsets", "ple.head_vocab_sizes"] {
        let constants = take(importer, key)?.entry;
        if constants.type_name != "I64" {
            return invalid!(
                "tensor {} is {}, and not I64",
                constants.name,
                constants.type_name.escape_debug()
            );
        }
        importer
            .set(key, Vec::from_iter(constants.data.as_chunks().0.iter().copied().map(u64::from_le_bytes)));
    }
    let table = take(importer, "per_layer_token_embd.weight")?;
    importer.set("embedding_length_per_layer_input", table.len(1)? as u32);
    importer.weights.insert("per_layer_token_embd.weight", table);
    Ok(())
}
