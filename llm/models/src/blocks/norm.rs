//! Norms over the last axis.

use kvern_graph::Tensor;

use crate::error::Fault;
use crate::keys::Keys;
use crate::network::{Network, as_heads, columns};

#[derive(Clone, Copy)]
pub(crate) struct Norm {
    pub epsilon: f32,
    /// Whether it subtracts the mean and adds a bias, as LayerNorm does and RMSNorm does not.
    centres: bool,
}

impl Norm {
    pub fn rms(epsilon: f32) -> Self {
        Self { epsilon, centres: false }
    }

    pub fn layer_norm(epsilon: f32) -> Self {
        Self { epsilon, centres: true }
    }

    pub fn read_rms(keys: Keys) -> Result<Self, Fault> {
        Ok(Self::rms(read_epsilon(keys, "attention.layer_norm_rms_epsilon")?))
    }

    pub fn read_layer_norm(keys: Keys) -> Result<Self, Fault> {
        Ok(Self::layer_norm(read_epsilon(keys, "attention.layer_norm_epsilon")?))
    }

    /// Normalises `x` with the weight of this name.
    #[track_caller]
    pub fn forward<'g>(&self, net: &Network<'g>, name: &str, x: Tensor<'g>) -> Tensor<'g> {
        let weight = net.weight(name, [columns(x)]);
        let normed = if self.centres {
            x.layer_norm(weight, net.tensor(&format!("{name}.bias"), [columns(x)]), self.epsilon)
        } else {
            x.rms_norm(weight, self.epsilon)
        };
        normed.named(net.name(name))
    }

    /// An RMS norm of each of some equal parts of a row. `weight` has an element for each of the row's, in any shape.
    pub fn in_groups<'g>(
        &self,
        net: &Network<'g>,
        x: Tensor<'g>,
        groups: usize,
        weight: Tensor<'g>,
    ) -> Tensor<'g> {
        let weight = weight.reshape([columns(x)]);
        if groups == 1 {
            return x.rms_norm(weight, self.epsilon);
        }
        // A tensor that the builder has refused has a single column.
        self.unweighted(net, as_heads(x, columns(x).div_ceil(groups))).reshape(x.shape()) * weight
    }

    /// An RMS norm that has no weight.
    pub fn unweighted<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        unweighted_rms_norm(net, x, 1.0, self.epsilon)
    }
}

/// An RMS norm whose weight is `scale` throughout.
#[track_caller]
pub(crate) fn unweighted_rms_norm<'g>(
    net: &Network<'g>,
    x: Tensor<'g>,
    scale: f32,
    epsilon: f32,
) -> Tensor<'g> {
    x.rms_norm(net.g.constant(&vec![scale; columns(x)]), epsilon)
}

fn read_epsilon(keys: Keys, key: &str) -> Result<f32, Fault> {
    let epsilon = keys.get(key)?.filter(|epsilon| (0.0..1.0).contains(epsilon));
    Ok(epsilon.ok_or_else(|| keys.invalid(key, "a number from 0 to 1"))?)
}
