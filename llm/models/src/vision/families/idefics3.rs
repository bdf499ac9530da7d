//! Idefics 3 and SmolVLM: SigLIP on square tiles of a picture, and then on all of it shrunk to one tile.

use std::fmt::Write;

use kvern_graph::Tensor;
use kvern_media::{Filter, Size};

use crate::error::Fault;
use crate::import::same;
use crate::keys::Keys;
use crate::network::{Forward, Network};
use crate::vision::family::{Encoder, Family, Markup};
use crate::vision::import::{Import, Importer, SIGLIP, expect};
use crate::vision::layout::{Layout, Tile};
use crate::vision::vit::{LONGEST_SIDE, MAX_SIDE, Vit};
use crate::weights::Weights;

const SCALE_FACTOR: &str = "projector.scale_factor";
const FILLER: &str = "<image>";
const AROUND: &str = "<fake_token_around_image>";

struct Idefics3 {
    vit: Vit,
    /// The rows along the side of a tile.
    side: usize,
    /// The pixels along that side.
    tile: usize,
    /// What a picture's longer side is resized to, or `None` if pictures are not cut.
    longest: Option<usize>,
}

impl Forward for Idefics3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let x = self.vit.siglip(&net.under("v."), self.side);
        net.linear("mm.model.fc", self.vit.output_width, self.vit.joined(net, x))
    }
}

impl Encoder for Idefics3 {
    fn vit(&self) -> &Vit {
        &self.vit
    }

    fn layout(&self, size: Size) -> Layout {
        let (tile, grid) = (Size::square(self.tile), Size::square(self.side));
        let resizes = self.longest.map_or(vec![tile], |longest| self.resizes(size, longest));
        let whole = resizes[resizes.len() - 1];
        let (mut tiles, mut text, rows) = (Vec::new(), String::new(), FILLER.repeat(grid.area()));
        if whole != tile {
            for y in 0..whole.height / self.tile {
                for x in 0..whole.width / self.tile {
                    tiles.push(Tile { region: ([x * self.tile, y * self.tile], tile), size: tile, grid });
                    _ = write!(text, "{AROUND}<row_{}_col_{}>{rows}", y + 1, x + 1);
                }
                text += "\n";
            }
            text += "\n";
        }
        tiles.push(Tile { region: ([0, 0], whole), size: tile, grid });
        Layout {
            resizes,
            filter: Filter::Lanczos,
            tiles,
            text: format!("{text}{AROUND}<global-img>{rows}{AROUND}"),
        }
    }

    fn most_rows(&self) -> usize {
        self.side * self.side
    }
}

impl Idefics3 {
    /// First to the longest side, and then up to whole tiles.
    fn resizes(&self, size: Size, longest: usize) -> Vec<Size> {
        let is_tall = size.height > size.width;
        let with_longer_side = |size: Size, longer: usize, multiple: usize| {
            let (ratio, side) = (size.width as f64 / size.height as f64, longer as f64);
            let shorter = (if is_tall { side * ratio } else { side / ratio }) as usize;
            let wide = Size { width: longer, height: shorter.max(1).next_multiple_of(multiple) };
            if is_tall { wide.transposed() } else { wide }
        };
        let scaled = with_longer_side(size, longest, 2);
        vec![scaled, with_longer_side(scaled, longest.next_multiple_of(self.tile), self.tile)]
    }
}

fn read(keys: Keys, vit: Vit, _: &mut Weights) -> Result<Box<dyn Encoder>, Fault> {
    let vit = vit.merging(keys, SCALE_FACTOR, 2)?;
    let (side, tile) = (vit.read_side(keys)?, keys.count("image_size", MAX_SIDE, None)?);
    let mut longest = keys.optional_count(LONGEST_SIDE, MAX_SIDE)?;
    if let Some(rows) = vit.rows[1] {
        let tiles_a_side = (rows / (side * side)).saturating_sub(1).isqrt().max(1);
        longest = longest.map(|longest| longest.min(tiles_a_side.saturating_mul(tile)));
    }
    Ok(Box::new(Idefics3 { vit, side, tile, longest }))
}

pub(super) const FAMILY: Family = Family {
    name: "idefics3",
    markup: Markup { placeholder: FILLER, inline: FILLER, filler: FILLER },
    read,
    import: Import {
        model_types: &["idefics3", "smolvlm"],
        defaults: [
            r#"{"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
                "image_size": 224, "patch_size": 32, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}"#,
            r#"{"size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364},
                "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}"#,
        ],
        tensors: &[SIGLIP, &[("connector.modality_projection.proj", "mm.model.fc", same)]],
        keys,
    },
    ollama: None,
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.activation("hidden_act", &[("gelu_pytorch_tanh", "clip.use_gelu")])?;
    importer.set(SCALE_FACTOR, importer.whole.get("scale_factor")?.unwrap_or(2_u32));
    let tile: u32 = importer.config.require("image_size")?;
    expect(&importer.processor, "max_image_size", serde_json::json!({ "longest_edge": tile }))?;
    expect(&importer.processor, "resample", 1)?;
    if importer.processor.get("do_image_splitting")? != Some(false) {
        importer.set(LONGEST_SIDE, importer.size("longest_edge")?);
    }
    Ok(())
}
