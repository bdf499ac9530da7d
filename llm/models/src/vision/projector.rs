//! A projector that has passed every check and is ready to build its graph.

use std::sync::Arc;

use kvern_files::{FileStamp, StoredTensor, TensorSource};
use kvern_graph::{BuildError, Graph};
use kvern_media::{Pixels, Size};
use kvern_quant::DType;

use super::family::{Encoder, Markup};
use super::files::ProjectorFiles;
use super::import::PREFIX;
use super::layout::Layout;
use super::vit::{Patches, Vit};
use crate::bounds::{MAX_LAYERS, MAX_WIDTH};
use crate::check::{check_declared, unrunnable};
use crate::config::Config;
use crate::error::{Error, Fault, invalid};
use crate::keys::Keys;
use crate::weights::Weights;
use crate::{GraphLimits, Model, network};

/// The most patches in a tile. Attention over so many takes a CPU hours.
const MAX_PATCHES: usize = 1 << 17;

/// A vision encoder, and the layers that project its result to a language model's width. Threads can share it.
pub struct Projector {
    files: ProjectorFiles,
    config: Config,
    encoder: Box<dyn Encoder>,
    fingerprint: [u8; 32],
}

impl Projector {
    /// Checks the keys, and every tensor's type and shape. `rows` are the fewest and the most for a picture, where the
    /// family lets that vary, if not its own.
    pub fn new(mut files: ProjectorFiles, rows: [Option<usize>; 2]) -> Result<Self, Error> {
        let (config, encoder) = check(&mut files, rows).map_err(|fault| fault.at(&files.path))?;
        let versions = Vec::from_iter(files.stamps.iter().map(|stamp| stamp.version()));
        let fingerprint =
            blake3::hash(format!("{:?} {versions:?} {rows:?}", files.metadata).as_bytes()).into();
        Ok(Self { files, config, encoder, fingerprint })
    }

    /// The size of its weights.
    pub fn bytes(&self) -> u64 {
        self.files.tensors().map(|tensor| tensor.bytes() as u64).sum()
    }

    /// Refuses a language model that it was not made for.
    pub fn check_fit(&self, model: &Model) -> Result<(), Error> {
        let (ours, theirs) = (self.encoder.row_width(), model.config().media_width());
        let Markup { placeholder, filler, .. } = self.markup();
        let fault = match [placeholder, filler]
            .into_iter()
            .find(|token| model.tokenizer().control(token).is_none())
        {
            _ if ours != theirs => {
                format!("it gives vectors of {ours} numbers, and the model takes {theirs}")
            }
            Some(token) => format!("the model has no control token {token}"),
            None => return Ok(()),
        };
        Err(Fault::Invalid(format!("this projector is for another model: {fault}")).at(&self.files.path))
    }

    /// A hash that tells it from others, as [`Model::fingerprint`] does.
    pub fn fingerprint(&self) -> &[u8; 32] {
        &self.fingerprint
    }

    /// How prompts show a picture.
    pub fn markup(&self) -> Markup {
        self.files.family.markup
    }

    /// How a picture of this size is resized and cut.
    pub fn layout(&self, size: Size) -> Layout {
        self.encoder.layout(size)
    }

    /// The most rows in a tile.
    pub fn most_rows(&self) -> usize {
        self.encoder.most_rows()
    }

    /// The input for one [tile](Layout::cut).
    pub fn patches(&self, tile: &Pixels) -> Patches {
        self.encoder.vit().patches(tile)
    }

    /// Builds the graph for any tile. Its output has a vector for each row, and its weights are found in this projector.
    pub fn graph(&self, cache_type: DType) -> Result<Graph, BuildError> {
        let limits = GraphLimits::one_sequence(most_patches(&*self.encoder), self.most_rows(), cache_type);
        network::graph(&*self.encoder, &self.config, &self.files.weights, &limits)
    }
}

impl TensorSource for Projector {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.files.tensor(name)
    }

    fn files(&self) -> &[Arc<FileStamp>] {
        self.files.files()
    }
}

fn most_patches(encoder: &dyn Encoder) -> usize {
    encoder.most_rows().saturating_mul(encoder.vit().merge.pow(2))
}

fn check(files: &mut ProjectorFiles, rows: [Option<usize>; 2]) -> Result<(Config, Box<dyn Encoder>), Fault> {
    let ProjectorFiles { metadata, weights, family, .. } = files;
    let keys = Keys { metadata, architecture: PREFIX };
    let (layers, width) =
        (keys.count("block_count", MAX_LAYERS, None)?, keys.count("embedding_length", MAX_WIDTH, None)?);
    let (config, vit) = (Config::of_layers(family.name, layers, width), Vit::read(keys, width, rows)?);
    // A convolution whose stride is its size is a matmul.
    weights.change("v.patch_embd.weight", |kernels| Ok(kernels.flatten(1)))?;
    unswap_mlps(weights, layers, [width, vit.mlp.width]);

    let encoder = (family.read)(keys, vit, weights)?;
    if most_patches(&*encoder) > MAX_PATCHES {
        return invalid!(
            "a picture would have up to {} patches, and {MAX_PATCHES} is the most",
            most_patches(&*encoder)
        );
    }
    let declared = network::survey(&*encoder, &config, |name| weights.has(name)).map_err(unrunnable)?;
    let is_for_sound = |name: &str| name.starts_with("a.") || name.starts_with("mm.a.");
    check_declared(weights, &config, &declared, |name| !is_for_sound(name))?;
    Ok((config, encoder))
}

/// Early converters called the first matmul of an MLP `ffn_down`, and the second `ffn_up`.
fn unswap_mlps(weights: &mut Weights, layers: usize, [width, hidden]: [usize; 2]) {
    let first = weights.tensors.get("v.blk.0.ffn_up.weight");
    if width == hidden || first.is_none_or(|up| up.entry.shape != [width, hidden]) {
        return;
    }
    for (layer, parameter) in (0..layers).flat_map(|layer| [(layer, "weight"), (layer, "bias")]) {
        let [up, down] = ["up", "down"].map(|part| format!("v.blk.{layer}.ffn_{part}.{parameter}"));
        let moved =
            [(weights.tensors.swap_remove(&up), down.clone()), (weights.tensors.swap_remove(&down), up)];
        for (tensor, name) in moved {
            tensor.and_then(|tensor| weights.insert(&name, tensor));
        }
    }
}
