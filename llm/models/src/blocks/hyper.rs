//! Hyper-connections: several residual streams side by side. A block reads a gated mean of them, and adds its result
//! to each with a weight of its own.

use kvern_graph::Tensor;

use super::joined::linear_pair;
use super::norm::Norm;
use crate::bounds::MAX_WIDTH;
use crate::error::Fault;
use crate::keys::Keys;
use crate::network::{Network, as_heads, columns};

const MAX_STREAMS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct HyperConnections {
    pub streams: usize,
    /// The length of the vector that the gates follow from.
    rank: usize,
    pub norm: Norm,
}

impl HyperConnections {
    pub fn read(keys: Keys, norm: Norm) -> Result<Self, Fault> {
        Ok(Self {
            streams: keys.count("hyper_connection.count", MAX_STREAMS, None)?,
            rank: keys.count("hyper_connection.low_rank", MAX_WIDTH, None)?,
            norm,
        })
    }

    /// Streams that all start as `x`. They lie one after another in a row.
    pub fn spread<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let (rows, width) = (x.shape()[0], columns(x));
        x.unsqueeze(1).broadcast((rows, self.streams, width)).reshape((rows, self.streams * width))
    }

    /// A block's input, and the weights with which to [`add`](Self::add) its result.
    pub fn input<'g>(&self, net: &Network<'g>, name: &str, streams: Tensor<'g>) -> (Tensor<'g>, Tensor<'g>) {
        let normed = self.normed(net, &format!("{name}_norm"), streams);
        let [joined, down, inject] = ["down_inject", "down", "inject"].map(|part| format!("{name}_{part}"));
        let [low, weights] = linear_pair(net, &joined, [(&down, self.rank), (&inject, self.streams)], normed);
        (self.gated_mean(net, name, low, normed), (weights / self.streams as f32).sigmoid() * 2.0)
    }

    pub fn add<'g>(&self, streams: Tensor<'g>, weights: Tensor<'g>, result: Tensor<'g>) -> Tensor<'g> {
        streams + (result.unsqueeze(1) * weights.unsqueeze(2)).reshape(streams.shape())
    }

    /// The one vector that the streams end as.
    pub fn join<'g>(&self, net: &Network<'g>, name: &str, streams: Tensor<'g>) -> Tensor<'g> {
        let normed = self.normed(net, &format!("{name}_norm"), streams);
        self.gated_mean(net, name, net.linear(&format!("{name}_down"), self.rank, normed), normed)
    }

    /// Each stream normalised on its own, with the weight of this name.
    pub fn normed<'g>(&self, net: &Network<'g>, name: &str, streams: Tensor<'g>) -> Tensor<'g> {
        self.norm.in_groups(net, streams, self.streams, net.weight(name, [columns(streams)]))
    }

    fn gated_mean<'g>(
        &self,
        net: &Network<'g>,
        name: &str,
        low: Tensor<'g>,
        normed: Tensor<'g>,
    ) -> Tensor<'g> {
        let gates = net.linear(&format!("{name}_up"), columns(normed), (low / self.streams as f32).silu());
        as_heads(gates.sigmoid() * normed, net.config.width).mean(1).squeeze(1)
    }
}
