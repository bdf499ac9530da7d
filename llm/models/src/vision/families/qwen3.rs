//! Qwen3-VL and Qwen 3.5: a picture at about its own size, with stretched position embeddings and a RoPE of two axes.
//! In Qwen3-VL, some layers' results also go to the first layers of the language model, which is DeepStack.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use kvern_files::FromValue;
use kvern_graph::{Pairing, Tensor};
use kvern_media::{Filter, Size};

use crate::blocks::Rotations;
use crate::bounds::{MAX_LAYERS, MAX_WIDTH};
use crate::error::{Fault, invalid};
use crate::import::{Row, same};
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Forward, Network, columns};
use crate::vision::family::{Encoder, Family, Markup};
use crate::vision::import::{Import, Importer, expect};
use crate::vision::layout::Layout;
use crate::vision::ollama::{Translation, Variant};
use crate::vision::vit::{
    MAX_MERGE, MAX_PATCH, MAX_PIXELS, MAX_SIDE, MIN_PIXELS, Vit, axial_rotation, look_up, places,
};
use crate::weights::Weights;

const MERGE: &str = "spatial_merge_size";
const TAPS: &str = "is_deepstack_layers";
/// The encoder takes two frames of a video at once, and a picture is both.
const FRAMES: [&str; 2] = ["v.patch_embd.weight", "v.patch_embd.weight.1"];
const ROPE_BASE: f32 = 1e4;
/// The published processors allow four times the most, which llama.cpp does not either.
const USUAL_ROWS: [usize; 2] = [64, 4096];
const FILLER: &str = "<|image_pad|>";

struct Qwen3 {
    vit: Vit,
    /// The patches along the side of the square of position embeddings.
    side: usize,
    /// The pixels that a picture may have.
    areas: RangeInclusive<usize>,
    /// The layers whose results go to the language model too.
    taps: Vec<usize>,
}

impl Forward for Qwen3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (vit, tower, width) = (&self.vit, &net.under("v."), net.config.width);
        let ([y, x], radians) = (places(net), vit.frequencies(ROPE_BASE, 0.0));
        let rope = Rotations::new(axial_rotation(net, [(y, radians.clone()), (x, radians)]), Pairing::Halves);
        let pixels = vit.pixels(net);
        let second_frame = pixels.linear(net.tensor(FRAMES[1], [width, columns(pixels)]));
        let x = tower.linear("patch_embd", width, pixels) + second_frame + self.position_embeddings(tower);

        let tapped = RefCell::new(Vec::new());
        let x = tower.layers(x, |layer_net, layer, x| {
            let x = vit.layer(layer_net, x, Some(rope));
            if self.taps.contains(&layer) {
                let [norm, first, second] =
                    ["norm", "fc1", "fc2"].map(|name| format!("v.deepstack.{layer}.{name}"));
                let normed = vit.norm.forward(net, &norm, vit.joined(net, x));
                tapped.borrow_mut().push(self.project(net, [&first, &second], normed));
            }
            x
        });
        let rows =
            self.project(net, ["mm.0", "mm.2"], vit.joined(net, vit.norm.forward(tower, "post_ln", x)));
        tapped.take().into_iter().fold(rows, |rows, more| rows.concat(more, 1))
    }
}

impl Qwen3 {
    /// The square of embeddings, stretched from corner to corner of the picture, and read between its entries.
    fn position_embeddings<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (last, places) = ((self.side - 1) as f32, places(net));
        let [rows, columns] = [0, 1].map(|axis| {
            let at = places[axis] * last
                / net.input(GraphInput::LastPlace).float().slice(0, axis..axis + 1).maximum(1.0);
            let below = at.floor();
            [(below, (below + 1.0) - at), ((below + 1.0).minimum(last), at - below)]
        });
        let corners = rows.into_iter().flat_map(|row| columns.map(|column| (row, column)));
        let weighted = corners.map(|((y, y_share), (x, x_share))| {
            look_up(net, self.side * self.side, y * self.side as f32 + x) * (y_share * x_share).unsqueeze(1)
        });
        weighted.reduce(|sum, next| sum + next).expect("there are four corners")
    }

    fn project<'g>(&self, net: &Network<'g>, [first, second]: [&str; 2], x: Tensor<'g>) -> Tensor<'g> {
        net.linear(second, self.vit.output_width, net.linear(first, columns(x), x).gelu())
    }
}

impl Encoder for Qwen3 {
    fn vit(&self) -> &Vit {
        &self.vit
    }

    fn layout(&self, size: Size) -> Layout {
        let (cell, area) = (self.vit.cell() as f64, size.area() as f64);
        let (&least, &most) = (self.areas.start(), self.areas.end());
        let mut grid = size.map(|len| (len as f64 / cell).round_ties_even() as usize);
        let rounded_area = grid.area() * self.vit.cell().pow(2);
        if rounded_area > most {
            grid = size.map(|len| (len as f64 / (area / most as f64).sqrt() / cell) as usize);
        } else if rounded_area < least {
            grid = size.map(|len| (len as f64 * (least as f64 / area).sqrt() / cell).ceil() as usize);
        }
        // A sliver is squeezed along its length.
        let shorter = grid.width.min(grid.height).clamp(1, self.most_rows().isqrt());
        let grid = grid.map(|len| len.clamp(1, self.most_rows() / shorter));
        Layout::whole(grid, self.vit.cell(), Filter::Bicubic, FILLER.repeat(grid.area()))
    }

    fn most_rows(&self) -> usize {
        self.areas.end() / self.vit.cell().pow(2)
    }

    fn row_width(&self) -> usize {
        self.vit.output_width * (1 + self.taps.len())
    }
}

fn read(keys: Keys, vit: Vit, weights: &mut Weights) -> Result<Box<dyn Encoder>, Fault> {
    let vit = vit.merging(keys, MERGE, 2)?;
    weights.change(FRAMES[1], |kernels| Ok(kernels.flatten(1)))?;
    let is_tapped: Vec<bool> = keys.get(TAPS)?.unwrap_or_default();
    let layers = is_tapped.len().min(keys.count("block_count", MAX_LAYERS, None)?);
    Ok(Box::new(Qwen3 {
        side: (keys.count("image_size", MAX_SIDE, None)? / vit.patch).max(1),
        areas: vit.read_areas(keys, USUAL_ROWS)?,
        taps: (0..layers).filter(|&layer| is_tapped[layer]).collect(),
        vit,
    }))
}

pub(super) const FAMILY: Family = Family {
    name: "qwen3vl_merger",
    markup: Markup {
        placeholder: FILLER,
        inline: "<|vision_start|><|image_pad|><|vision_end|>",
        filler: FILLER,
    },
    read,
    import: Import {
        model_types: &["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"],
        defaults: [
            r#"{"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16,
                "spatial_merge_size": 2, "num_position_embeddings": 2304, "hidden_act": "gelu_pytorch_tanh",
                "layer_norm_eps": 1e-6}"#,
            r#"{"size": {"shortest_edge": 3136, "longest_edge": 1003520},
                "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}"#,
        ],
        tensors: &[TENSORS],
        keys,
    },
    ollama: Some(Variant {
        architectures: &["qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"],
        names: &[
            ("pos_embed", "position_embd"),
            ("patch_embed", "patch_embd"),
            ("v.merger.norm", "v.post_ln"),
            ("v.merger.linear_fc1", "mm.0"),
            ("v.merger.linear_fc2", "mm.2"),
            ("mlp.linear_fc1", "ffn_up"),
            ("mlp.linear_fc2", "ffn_down"),
            ("deepstack_merger", "blk"),
            ("linear_fc", "fc"),
            (".norm1", ".ln1"),
            (".norm2", ".ln2"),
        ],
        settle: settle_ollama,
    }),
};

const TENSORS: &[Row] = &[
    ("patch_embed.proj", "v.patch_embd", same),
    ("pos_embed", "v.position_embd", same),
    ("blocks.#.norm1", "ln1", same),
    ("blocks.#.attn.qkv", "attn_qkv", same),
    ("blocks.#.attn.proj", "attn_out", same),
    ("blocks.#.norm2", "ln2", same),
    ("blocks.#.mlp.linear_fc1", "ffn_up", same),
    ("blocks.#.mlp.linear_fc2", "ffn_down", same),
    ("merger.norm", "v.post_ln", same),
    ("merger.linear_fc1", "mm.0", same),
    ("merger.linear_fc2", "mm.2", same),
    // These get the numbers of their layers later.
    ("deepstack_merger_list.#.norm", "norm", same),
    ("deepstack_merger_list.#.linear_fc1", "fc1", same),
    ("deepstack_merger_list.#.linear_fc2", "fc2", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.activation("hidden_act", &[("gelu_pytorch_tanh", "clip.use_gelu")])?;
    expect(&importer.processor, "resample", 3)?;
    let config = &importer.config;
    let (patch, merge) = (config.count("patch_size", MAX_PATCH)?, config.count(MERGE, MAX_MERGE)?);
    let side = config.count("num_position_embeddings", MAX_WIDTH)?.isqrt();
    let taps = config.get("deepstack_visual_indexes")?.unwrap_or(vec![8, 16, 24]);
    let is_tapped = number_taps(&mut importer.weights, &taps, config.count("depth", MAX_LAYERS)? as usize);
    split_frames(&mut importer.weights, patch as usize)?;

    let area = |own, key| importer.processor.get(own)?.map_or_else(|| importer.size(key), Ok);
    let (least, most) = (area("min_pixels", "shortest_edge")?, area("max_pixels", "longest_edge")?);
    importer.set(MIN_PIXELS, least);
    importer.set(MAX_PIXELS, most.min((USUAL_ROWS[1] as u32).saturating_mul((patch * merge).pow(2))));
    importer.set("image_size", side * patch);
    importer.set(MERGE, merge);
    importer.set(TAPS, is_tapped);
    Ok(())
}

fn settle_ollama(file: &mut Translation) -> Result<(), Fault> {
    let rows_of =
        |name: &str| file.weights.tensors.get(name).and_then(|tensor| tensor.len(0).ok()).unwrap_or(0);
    let (hidden, side) = (rows_of("v.blk.0.ffn_up.weight"), rows_of("v.position_embd.weight").isqrt());
    let count = |key: &str, max: usize| {
        file.get(key).and_then(usize::from_value).filter(|count| (1..=max).contains(count))
    };
    let (Some(patch), Some(layers)) = (count("patch_size", MAX_SIDE), count("block_count", MAX_LAYERS))
    else {
        return invalid!("the file does not give its vision encoder's patch_size and block_count");
    };
    let taps: Vec<usize> = file.get("deepstack_visual_indexes").and_then(Vec::from_value).unwrap_or_default();
    let is_tapped = number_taps(&mut file.weights, &taps, layers);
    split_frames(&mut file.weights, patch)?;
    file.assume(TAPS, is_tapped);
    file.assume("feed_forward_length", hidden as u64);
    file.assume("image_size", (side * patch) as u64);
    file.assume("attention.layer_norm_epsilon", 1e-6_f32);
    file.assume_colours([0.5; 3], [0.5; 3]);
    Ok(())
}

/// Gives each merger of DeepStack the number of its layer in place of its own. Returns which layers have one.
fn number_taps(weights: &mut Weights, taps: &[usize], layers: usize) -> Vec<bool> {
    let mut is_tapped = vec![false; layers];
    for (index, &layer) in taps.iter().enumerate().filter(|&(_, &layer)| layer < layers) {
        for part in ["norm.weight", "norm.bias", "fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"] {
            if let Some(tensor) = weights.tensors.shift_remove(&format!("v.blk.{index}.{part}")) {
                weights.insert(&format!("v.deepstack.{layer}.{part}"), tensor);
                is_tapped[layer] = true;
            }
        }
    }
    is_tapped
}

/// Makes a tensor for each frame of the kernels `[output, channel, frame, height, width]`.
fn split_frames(weights: &mut Weights, patch: usize) -> Result<(), Fault> {
    let Some(kernels) = weights.tensors.shift_remove(FRAMES[0]) else { return Ok(()) };
    let outputs = kernels.entry.shape.iter().product::<usize>() / (6 * patch * patch);
    let kernels = kernels.reshape(&[outputs, 3, 2, patch, patch])?;
    for (frame, name) in FRAMES.into_iter().enumerate() {
        weights.insert(name, kernels.clone().select(2, [frame])?.reshape(&[outputs, 3, patch, patch])?);
    }
    Ok(())
}
