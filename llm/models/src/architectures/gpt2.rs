//! GPT-2: layer norms, a table of positions, and no gates.

use kvern_graph::{Activation, Tensor};

use super::Architecture;
use crate::Config;
use crate::config::{Design, MAX_CONTEXT, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::decoder::Decoder;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Imported, Importer, Json, Row, same};

const DESIGN: Design =
    Design { body, layer_norms: true, pairing: None, activation: Activation::GeluTanh, ..Design::PLAIN };

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gpt2",
    describe: |keys| Config::read(keys, DESIGN),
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

fn body<'g>(decoder: &Decoder<'g>) -> Tensor<'g> {
    let hidden = decoder.layers(decoder.embeddings() + decoder.position_embeddings(), |layer, x| {
        let x = layer.kept(x) + layer.mix(layer.norm("attn_norm", x));
        x + layer.plain_block(layer.norm("ffn_norm", x))
    });
    decoder.norm("output_norm", hidden)
}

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
fn transposed(tensor: Imported, _: &Json) -> Result<Imported, Fault> {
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
