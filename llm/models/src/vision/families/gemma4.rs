//! Gemma 4: the language model's own kind of layer, on a picture that keeps its proportions and fills a budget.

use kvern_graph::{Pairing, Role, Tensor};
use kvern_media::{Filter, Size};

use crate::blocks::{Norm, Rotations};
use crate::error::{Fault, unsupported};
use crate::import::{Json, Row, same};
use crate::keys::Keys;
use crate::network::{Forward, Network, as_heads};
use crate::tensor::LazyTensor;
use crate::vision::family::{Encoder, Family, Markup};
use crate::vision::import::{BOUNDS, Import, Importer, expect};
use crate::vision::layout::Layout;
use crate::vision::ollama::Variant;
use crate::vision::vit::{MAX_MERGE, MAX_PATCH, MAX_PIXELS, MAX_SIDE, Vit, axial_rotation, look_up, places};
use crate::weights::Weights;

const SCALE_FACTOR: &str = "projector.scale_factor";
const POSITIONS: &str = "v.position_embd.weight";
const ROPE_BASE: f32 = 100.0;
const USUAL_ROWS: usize = 280;
/// The small models look up this token's embedding for each layer.
const FILLER: &str = "<pad>";

struct Gemma4 {
    vit: Vit,
    /// The rows that a picture comes as near to as its proportions allow.
    rows: usize,
    /// The positions along each axis that have an embedding.
    positions: usize,
}

impl Forward for Gemma4 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (vit, tower, width) = (&self.vit, &net.under("v."), net.config.width);
        let ([y, x], radians) = (places(net), vit.frequencies(ROPE_BASE, 0.0));
        let rope = Rotations::new(axial_rotation(net, [(x, radians.clone()), (y, radians)]), Pairing::Halves);
        let [across, down] = [x, y + self.positions as f32].map(|at| look_up(tower, 2 * self.positions, at));
        let x = tower.linear("patch_embd", width, vit.pixels(net) * 2.0 - 1.0) + (across + down);
        let x = tower.layers(x, |net, _, x| self.layer(net, x, rope));

        let mut pooled = vit.grouped(net, x).mean(1) * (width as f32).sqrt();
        if let Some(bias) = tower.optional("std_bias", [width]) {
            pooled = (pooled - bias) * tower.tensor("std_scale", [width]);
        }
        clamped_linear(net, "mm.input_projection", vit.output_width, vit.norm.unweighted(net, pooled))
    }
}

impl Gemma4 {
    fn layer<'g>(&self, net: &Network<'g>, x: Tensor<'g>, rope: Rotations<'g>) -> Tensor<'g> {
        let (Vit { norm, mlp, .. }, width) = (&self.vit, net.config.width);
        let attended = net.g.in_role(Role::Attention, || self.attend(net, norm.forward(net, "ln1", x), rope));
        let x = x + norm.forward(net, "attn_post_norm", attended);

        let normed = norm.forward(net, "ln2", x);
        let [gate, up] = ["ffn_gate", "ffn_up"].map(|name| clamped_linear(net, name, mlp.width, normed));
        let fed = clamped_linear(net, "ffn_down", width, gate.glu(up, mlp.activation));
        let x = x + norm.forward(net, "ffn_post_norm", fed);
        net.optional("out_scale.weight", [1]).map_or(x, |scale| x * scale)
    }

    fn attend<'g>(&self, net: &Network<'g>, x: Tensor<'g>, rope: Rotations<'g>) -> Tensor<'g> {
        let (&Vit { norm, heads, head_dim, .. }, width) = (&self.vit, net.config.width);
        let project = |name| as_heads(clamped_linear(net, name, width, x), head_dim);
        let [queries, keys] = ["attn_q", "attn_k"].map(|name| {
            let normed = norm.forward(net, &format!("{name}_norm"), project(name));
            // Each half of a head has pairs of its own. Swapping the middle quarters of both leaves dot products alone.
            let quarters =
                normed.reshape((x.shape()[0], heads, 2, 2, head_dim / 4)).permute(&[0, 1, 3, 2, 4]);
            rope.turn(quarters.reshape(normed.shape()))
        });
        let values = norm.unweighted(net, project("attn_v"));
        clamped_linear(net, "attn_out", width, net.attend_within([queries, keys, values], 1.0))
    }
}

/// A matmul whose input and output are held within bounds, if the file has those.
fn clamped_linear<'g>(net: &Network<'g>, name: &str, outputs: usize, x: Tensor<'g>) -> Tensor<'g> {
    match BOUNDS.map(|bound| net.optional(&format!("{name}{bound}"), [1])) {
        [Some(least_in), Some(most_in), Some(least_out), Some(most_out)] => net
            .linear(name, outputs, x.maximum(least_in).minimum(most_in))
            .maximum(least_out)
            .minimum(most_out),
        _ => net.linear(name, outputs, x),
    }
}

impl Encoder for Gemma4 {
    fn vit(&self) -> &Vit {
        &self.vit
    }

    fn layout(&self, size: Size) -> Layout {
        let cell = self.vit.cell();
        let scale = ((self.rows * cell * cell) as f64 / size.area() as f64).sqrt();
        let grid = match size.map(|len| (scale * len as f64 / cell as f64) as usize) {
            Size { height: 0, .. } => {
                Size { width: (size.width / size.height).clamp(1, self.rows), height: 1 }
            }
            Size { width: 0, .. } => {
                Size { width: 1, height: (size.height / size.width).clamp(1, self.rows) }
            }
            grid => grid,
        };
        Layout::whole(grid, cell, Filter::Bicubic, format!("<|image>{}<image|>", FILLER.repeat(grid.area())))
    }

    fn most_rows(&self) -> usize {
        self.rows
    }
}

fn read(keys: Keys, vit: Vit, weights: &mut Weights) -> Result<Box<dyn Encoder>, Fault> {
    let vit = Vit { norm: Norm::rms(vit.norm.epsilon), ..vit.merging(keys, SCALE_FACTOR, 3)? };
    let rows = vit.read_areas(keys, [1, USUAL_ROWS])?.end() / vit.cell().pow(2);
    weights.change(POSITIONS, |tables| Ok(tables.flatten(2)))?;
    let positions = weights.tensors.get(POSITIONS).map_or(1, |tables| tables.entry.shape[0] / 2);
    Ok(Box::new(Gemma4 { vit, rows, positions }))
}

pub(super) const FAMILY: Family = Family {
    name: "gemma4v",
    markup: Markup { placeholder: "<|image|>", inline: "<|image|>", filler: FILLER },
    read,
    import: Import {
        model_types: &["gemma4"],
        defaults: [
            r#"{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
                "image_size": 224, "patch_size": 16, "hidden_activation": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
                "rms_norm_eps": 1e-6, "pooling_kernel_size": 3}"#,
            r#"{"do_normalize": false, "max_soft_tokens": 280}"#,
        ],
        tensors: &[TENSORS],
        keys,
    },
    ollama: Some(Variant {
        architectures: &["gemma4"],
        names: &[],
        settle: |file| {
            file.assume_colours([0.0; 3], [1.0; 3]);
            // The same bounds once more, for Ollama's own engine.
            file.weights.tensors.shift_remove("v.clamp_data");
            Ok(())
        },
    }),
};

const TENSORS: &[Row] = &[
    ("patch_embedder.input_proj", "v.patch_embd", channels_first),
    ("patch_embedder.position_embedding_table", POSITIONS, same),
    ("encoder.layers.#.input_layernorm", "ln1", same),
    ("encoder.layers.#.self_attn.q_proj", "attn_q", same),
    ("encoder.layers.#.self_attn.k_proj", "attn_k", same),
    ("encoder.layers.#.self_attn.v_proj", "attn_v", same),
    ("encoder.layers.#.self_attn.o_proj", "attn_out", same),
    ("encoder.layers.#.self_attn.q_norm", "attn_q_norm", same),
    ("encoder.layers.#.self_attn.k_norm", "attn_k_norm", same),
    ("encoder.layers.#.post_attention_layernorm", "attn_post_norm", same),
    ("encoder.layers.#.pre_feedforward_layernorm", "ln2", same),
    ("encoder.layers.#.mlp.gate_proj", "ffn_gate", same),
    ("encoder.layers.#.mlp.up_proj", "ffn_up", same),
    ("encoder.layers.#.mlp.down_proj", "ffn_down", same),
    ("encoder.layers.#.post_feedforward_layernorm", "ffn_post_norm", same),
    ("std_bias", "v.std_bias", same),
    ("std_scale", "v.std_scale", same),
    ("embed_vision.embedding_projection", "mm.input_projection", same),
];

/// transformers has the colours of a pixel together.
fn channels_first(tensor: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    let (outputs, patch) = (tensor.len(0)?, config.count("patch_size", MAX_SIDE)? as usize);
    tensor.reshape(&[outputs, patch * patch, 3])?.transpose()?.reshape(&[outputs, 3, patch, patch])
}

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.activation("hidden_activation", &[("gelu_pytorch_tanh", "clip.use_gelu")])?;
    expect(&importer.processor, "resample", 3)?;
    if let Some(base) = importer.rope_base()?.filter(|&base| base != ROPE_BASE) {
        return unsupported!("a RoPE base of {base} in its vision encoder");
    }
    let patch = importer.config.count("patch_size", MAX_PATCH)?;
    let merge = importer.config.count("pooling_kernel_size", MAX_MERGE)?;
    let rows: u32 = importer.processor.require("max_soft_tokens")?;
    importer.set("attention.layer_norm_epsilon", importer.config.require::<f32>("rms_norm_eps")?);
    importer.set(SCALE_FACTOR, merge);
    importer.set(MAX_PIXELS, rows.saturating_mul((patch * merge).pow(2)));
    Ok(())
}
