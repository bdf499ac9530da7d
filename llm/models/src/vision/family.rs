//! What each family of projectors defines.

use kvern_media::Size;

use super::import::Import;
use super::layout::Layout;
use super::ollama::Variant;
use super::vit::Vit;
use crate::error::Fault;
use crate::keys::Keys;
use crate::network::Forward;
use crate::weights::Weights;

pub(super) struct Family {
    /// The value of `clip.projector_type`.
    pub name: &'static str,
    pub markup: Markup,
    /// Reads the family's own keys, and may rearrange tensors for its graph.
    pub read: Read,
    pub import: Import,
    pub ollama: Option<Variant>,
}

type Read = fn(Keys, Vit, &mut Weights) -> Result<Box<dyn Encoder>, Fault>;

/// The config of one family. Its forward pass goes from a tile's patches to its rows.
pub(super) trait Encoder: Forward {
    fn vit(&self) -> &Vit;

    /// How a picture of this size is resized and cut, and shown in a prompt.
    fn layout(&self, size: Size) -> Layout;

    /// The most rows in a tile.
    fn most_rows(&self) -> usize;

    /// The numbers in each.
    fn row_width(&self) -> usize {
        self.vit().output_width
    }
}

/// The control tokens with which a family's prompts show a picture.
#[derive(Clone, Copy, Debug)]
pub struct Markup {
    /// The one that its chat template writes for a picture.
    pub placeholder: &'static str,
    /// That, with any text that the template puts around it.
    pub inline: &'static str,
    /// The one that stands at each row.
    pub filler: &'static str,
}
