//! The vision transformer that every family is a variant of.

use std::ops::RangeInclusive;

use kvern_graph::{Activation, Role, Rotation, Tensor};
use kvern_media::Pixels;

use crate::blocks::{Gate, Mlp, Norm, Rotations};
use crate::bounds::{MAX_HEADS, MAX_WIDTH};
use crate::error::{Fault, invalid};
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Network, as_heads, columns, split};

pub(super) const MIN_PIXELS: &str = "image_min_pixels";
pub(super) const MAX_PIXELS: &str = "image_max_pixels";
/// The longest side of a picture, in a family that limits that.
pub(super) const LONGEST_SIDE: &str = "preproc_image_size";
/// The most that a size in pixels may be.
pub(super) const MAX_SIDE: usize = 4096;
pub(super) const MAX_PATCH: usize = 64;
pub(super) const MAX_MERGE: usize = 16;
const CHANNELS: usize = 3;

#[derive(Clone)]
pub(super) struct Vit {
    pub heads: usize,
    pub head_dim: usize,
    pub norm: Norm,
    pub mlp: Mlp,
    /// The pixels along the side of a patch.
    pub patch: usize,
    /// The patches along the side of a square that merges into one row of the prompt.
    pub merge: usize,
    /// The width of the language model.
    pub output_width: usize,
    /// The fewest and the most rows for a picture, if the user has said.
    pub rows: [Option<usize>; 2],
    pub mean: [f32; CHANNELS],
    pub deviation: [f32; CHANNELS],
}

/// A tile as an encoder reads it. The patches that merge into one row are together.
pub struct Patches {
    /// For each patch, the normalised pixels of each channel.
    pub values: Vec<f32>,
    /// Each patch's position along height and width.
    pub places: Vec<[usize; 2]>,
    /// The rows that they merge into.
    pub rows: usize,
}

impl Vit {
    /// With LayerNorm, a plain MLP and no merging.
    pub fn read(keys: Keys, width: usize, rows: [Option<usize>; 2]) -> Result<Self, Fault> {
        let heads = keys.divisor("attention.head_count", width, "numbers in an embedding")?;
        if heads > MAX_HEADS || !(width / heads).is_multiple_of(4) {
            return Err(keys
                .invalid("attention.head_count", "such that a head has a multiple of 4 numbers")
                .into());
        }
        let activation = match keys.metadata.get("clip.use_silu")? {
            Some(true) => Activation::Silu,
            _ => Activation::GeluTanh,
        };
        let channels = |key: &str, is_sound: fn(&f32) -> bool| {
            let values = keys.get::<Vec<f32>>(key)?.filter(|values| values.iter().all(is_sound));
            values
                .and_then(|values| values.try_into().ok())
                .ok_or_else(|| keys.invalid(key, "a number for each colour"))
        };
        Ok(Self {
            heads,
            head_dim: width / heads,
            norm: Norm::read_layer_norm(keys)?,
            mlp: Mlp {
                width: keys.count("feed_forward_length", MAX_WIDTH, None)?,
                activation,
                gate: Gate::None,
            },
            patch: keys.count("patch_size", MAX_PATCH, None)?,
            merge: 1,
            output_width: keys.count("projection_dim", MAX_WIDTH, None)?,
            rows,
            mean: channels("image_mean", |mean| mean.is_finite())?,
            deviation: channels("image_std", |deviation| deviation.is_normal())?,
        })
    }

    pub fn merging(self, keys: Keys, key: &str, usual: usize) -> Result<Self, Fault> {
        Ok(Self { merge: keys.count(key, MAX_MERGE, Some(usual))?, ..self })
    }

    /// The pixels along the side of what becomes one row.
    pub fn cell(&self) -> usize {
        self.patch * self.merge
    }

    /// The rows along the side of the square that the encoder was trained on.
    pub fn read_side(&self, keys: Keys) -> Result<usize, Fault> {
        match keys.count("image_size", MAX_SIDE, None)? {
            // A margin that fills no patch is never seen.
            pixels if pixels >= self.cell() && (pixels / self.patch).is_multiple_of(self.merge) => {
                Ok(pixels / self.cell())
            }
            pixels => invalid!("a picture of {pixels} pixels does not divide into cells of {}", self.cell()),
        }
    }

    /// The fewest and the most pixels in a picture: the user's, or else the file's, or else for so many rows.
    pub fn read_areas(&self, keys: Keys, usual_rows: [usize; 2]) -> Result<RangeInclusive<usize>, Fault> {
        let cell = self.cell().pow(2);
        let area = |end: usize, key| match self.rows[end] {
            Some(rows) => Ok(rows.saturating_mul(cell)),
            None => keys.count(key, 1 << 30, Some(usual_rows[end] * cell)),
        };
        let most = area(1, MAX_PIXELS)?.max(cell);
        Ok(area(0, MIN_PIXELS)?.min(most)..=most)
    }

    pub fn patches(&self, pixels: &Pixels) -> Patches {
        let (&Self { patch, merge, .. }, grid) = (self, pixels.size().map(|len| len / self.cell()));
        let cells = (0..grid.area()).map(|cell| [cell / grid.width * merge, cell % grid.width * merge]);
        let in_cell =
            |[top, left]: [usize; 2]| (0..merge * merge).map(move |at| [top + at / merge, left + at % merge]);
        let places: Vec<[usize; 2]> = cells.flat_map(in_cell).collect();

        let mut values = Vec::with_capacity(places.len() * self.patch_len());
        for [y, x] in &places {
            for (channel, (mean, deviation)) in self.mean.iter().zip(self.deviation).enumerate() {
                for line in y * patch..(y + 1) * patch {
                    let levels =
                        pixels.row(line)[x * patch..][..patch].iter().map(|pixel| f32::from(pixel[channel]));
                    values.extend(levels.map(|level| (level / 255.0 - mean) / deviation));
                }
            }
        }
        Patches { values, places, rows: grid.area() }
    }

    fn patch_len(&self) -> usize {
        CHANNELS * self.patch * self.patch
    }

    /// `[patches, channel × height × width]`.
    pub fn pixels<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        net.input(GraphInput::Features(self.patch_len()))
    }

    /// SigLIP: learned positions on a square of `side` rows, the layers, and a last norm.
    pub fn siglip<'g>(&self, net: &Network<'g>, side: usize) -> Tensor<'g> {
        let ([y, x], side, width) = (places(net), side * self.merge, net.config.width);
        let positions = look_up(net, side * side, y * side as f32 + x);
        let x = net.linear("patch_embd", width, self.pixels(net)) + positions;
        let x = net.layers(x, |net, _, x| self.layer(net, x, None));
        self.norm.forward(net, "post_ln", x)
    }

    /// Attention and an MLP, each after a norm.
    pub fn layer<'g>(&self, net: &Network<'g>, x: Tensor<'g>, rope: Option<Rotations<'g>>) -> Tensor<'g> {
        let (normed, width) = (self.norm.forward(net, "ln1", x), net.config.width);
        let attended = net.g.in_role(Role::Attention, || {
            let projected = match net.has("attn_qkv.weight") {
                true => split(net.linear("attn_qkv", 3 * width, normed), 1, [width; 3]),
                false => net.linears([("attn_q", width), ("attn_k", width), ("attn_v", width)], normed),
            };
            let [queries, keys, values] = projected.map(|rows| as_heads(rows, self.head_dim));
            let [queries, keys] = [queries, keys].map(|heads| rope.map_or(heads, |rope| rope.turn(heads)));
            let scale = (self.head_dim as f32).sqrt().recip();
            net.linear("attn_out", width, net.attend_within([queries, keys, values], scale))
        });
        let x = x + attended;
        x + self.mlp.forward(net, self.norm.forward(net, "ln2", x))
    }

    /// `[rows, patch of the row, width]`.
    pub fn grouped<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        x.gather(net.input(GraphInput::Groups(self.merge * self.merge)))
    }

    /// The patches of each row side by side.
    pub fn joined<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        flattened(self.grouped(net, x))
    }

    /// The frequencies of a RoPE over half of a head, after `offset` steps.
    pub fn frequencies(&self, base: f32, offset: f32) -> Vec<f32> {
        let pairs = self.head_dim / 4;
        (0..pairs).map(|pair| base.powf((pair as f32 + offset) / pairs as f32).recip()).collect()
    }
}

/// Each patch's position along height and width, as numbers.
pub(super) fn places<'g>(net: &Network<'g>) -> [Tensor<'g>; 2] {
    [1, 2].map(|axis| net.input(GraphInput::Positions(axis)).float())
}

/// The position embeddings with these numbers, from a table of `len`.
pub(super) fn look_up<'g>(net: &Network<'g>, len: usize, numbers: Tensor<'g>) -> Tensor<'g> {
    net.weight("position_embd", [len, net.config.width]).gather(numbers.cast(kvern_quant::DType::I32))
}

/// The first half of the pairs turn by one position, and the second by the other.
pub(super) fn axial_rotation<'g>(net: &Network<'g>, halves: [(Tensor<'g>, Vec<f32>); 2]) -> Rotation<'g> {
    let [first, second] =
        halves.map(|(positions, radians)| positions.unsqueeze(1) * net.g.constant(&radians));
    Rotation::new(net.g.constant(&[1.0]), first.concat(second, 1))
}

/// `[rows, a, b]` as `[rows, a × b]`.
pub(super) fn flattened(x: Tensor<'_>) -> Tensor<'_> {
    x.reshape((x.shape()[0], x.shape()[1].max() * columns(x)))
}
