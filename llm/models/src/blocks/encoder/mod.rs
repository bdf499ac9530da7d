//! The blocks that only encoders have. An encoder's tokens all see each other, so a whole input is in one step.

mod pooled;
mod relative;

use kvern_graph::Tensor;

use super::attention::Attention;
use crate::config::Config;
use crate::error::Fault;
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::Network;
pub(crate) use pooled::{Dense, after_pooling};
pub(crate) use relative::RelativeAttention;

pub(crate) const SEGMENTS: &str = "tokenizer.ggml.token_type_count";
const MAX_SEGMENTS: usize = 256;

/// Reads how many kinds of segment there are, for [`segment_embeddings`].
pub(crate) fn read_segments(keys: Keys, config: &mut Config) -> Result<(), Fault> {
    let segments = keys.metadata.get(SEGMENTS)?.filter(|count| (1..=MAX_SEGMENTS).contains(count));
    config.segments =
        segments.ok_or_else(|| keys.metadata.invalid(SEGMENTS, format!("from 1 to {MAX_SEGMENTS}")))?;
    Ok(())
}

/// A learned vector for the segment that each row is in.
pub(crate) fn segment_embeddings<'g>(net: &Network<'g>) -> Tensor<'g> {
    net.look_up("token_types", [net.config.segments, net.config.width], net.input(GraphInput::Segments))
}

/// An encoder's file gives the whole of a window that is centred on its token. A block wants one side, with that token.
pub(crate) fn centre_windows(layers: &mut [Attention]) {
    layers.iter_mut().for_each(|layer| layer.window = layer.window.map(|whole| whole / 2 + 1));
}
