//! From a batch's rows to the first residual stream.

use kvern_graph::{Role, Tensor};

use crate::config::Config;
use crate::inputs::GraphInput;
use crate::network::Network;

/// The table of tokens.
#[derive(Clone, Copy, Default)]
pub(crate) struct Embedding {
    /// What a token's vector is multiplied by. A row that is given as an embedding stays as it is.
    pub scale: Option<f32>,
}

impl Embedding {
    pub fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        net.g.in_role(Role::Embedding, || {
            let &Config { vocabulary, width, .. } = net.config;
            let tokens = net.look_up("token_embd", [vocabulary, width], net.input(GraphInput::Ids));
            let tokens = self.scale.map_or(tokens, |scale| tokens * scale);
            if !net.limits.media {
                return tokens;
            }
            add_media(net, tokens * net.input(GraphInput::IsToken).unsqueeze(1), 0)
        })
    }
}

/// Adds one of its vectors to each row that is given as embeddings. The first is that which takes a token's place.
pub(crate) fn add_media<'g>(net: &Network<'g>, x: Tensor<'g>, index: usize) -> Tensor<'g> {
    let width = net.config.width;
    let vectors = net.input(GraphInput::MediaEmbeddings).slice(1, index * width..(index + 1) * width);
    x.scatter_add(net.input(GraphInput::MediaRows), vectors)
}

/// A learned vector for each row's position, in a model without RoPE.
pub(crate) fn position_embeddings<'g>(net: &Network<'g>) -> Tensor<'g> {
    let &Config { context_length, width, .. } = net.config;
    let positions = net.input(GraphInput::Positions(0));
    net.g.in_role(Role::Embedding, || net.look_up("position_embd", [context_length, width], positions))
}
