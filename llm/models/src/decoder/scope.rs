//! Weights by name, and the small steps that use one.

use kvern_graph::{Builder, Shape, Tensor};
use kvern_quant::DType;

use super::Types;
use crate::Config;

/// The weights whose names share a prefix. A result is named after the weight that made it.
pub(crate) struct Scope<'g> {
    pub g: &'g Builder,
    pub config: &'g Config,
    types: Types<'g>,
    prefix: String,
    /// Whether products tally their inputs.
    pub(super) tallies: bool,
}

impl<'g> Scope<'g> {
    pub(super) fn root(g: &'g Builder, config: &'g Config, types: Types<'g>, tallies: bool) -> Self {
        Self { g, config, types, prefix: String::new(), tallies }
    }

    pub(super) fn within(&self, prefix: &str) -> Self {
        Self { prefix: self.name(prefix), ..*self }
    }

    pub fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn has(&self, name: &str) -> bool {
        (self.types)(&self.name(name)).is_some()
    }

    /// A tensor that the model must have in this shape. Opening the model checks that it does.
    #[track_caller]
    pub fn tensor(&self, name: &str, shape: impl Into<Shape>) -> Tensor<'g> {
        let name = self.name(name);
        self.g.weight(&name, (self.types)(&name).unwrap_or(DType::F32), shape)
    }

    #[track_caller]
    pub fn optional(&self, name: &str, shape: impl Into<Shape>) -> Option<Tensor<'g>> {
        self.has(name).then(|| self.tensor(name, shape))
    }

    #[track_caller]
    pub fn weight(&self, name: &str, shape: impl Into<Shape>) -> Tensor<'g> {
        self.tensor(&format!("{name}.weight"), shape)
    }

    /// Rows of a table.
    #[track_caller]
    pub fn look_up(&self, name: &str, shape: [usize; 2], rows: Tensor<'g>) -> Tensor<'g> {
        self.weight(name, shape).gather(rows).named(self.name(name))
    }

    /// The model's kind of norm.
    #[track_caller]
    pub fn norm(&self, name: &str, x: Tensor<'g>) -> Tensor<'g> {
        let (weight, epsilon) = (self.weight(name, [columns(x)]), self.config.epsilon);
        let normed = if self.config.design.layer_norms {
            x.layer_norm(weight, self.tensor(&format!("{name}.bias"), [columns(x)]), epsilon)
        } else {
            x.rms_norm(weight, epsilon)
        };
        normed.named(self.name(name))
    }

    /// An RMS norm whose weight is `scale` throughout.
    #[track_caller]
    pub fn bare_norm(&self, x: Tensor<'g>, scale: f32, epsilon: f32) -> Tensor<'g> {
        x.rms_norm(self.g.constant(&vec![scale; columns(x)]), epsilon)
    }

    /// The product of `x` with a weight of this many outputs, plus its bias if it has one.
    pub fn linear(&self, name: &str, outputs: usize, x: Tensor<'g>) -> Tensor<'g> {
        self.linears([(name, outputs)], x)[0]
    }

    /// As [`linear`](Self::linear), with all the products before any bias.
    pub fn linears<const N: usize>(&self, weights: [(&str, usize); N], x: Tensor<'g>) -> [Tensor<'g>; N] {
        weights.iter().for_each(|(name, _)| self.tally(name, x));
        let products = weights.map(|(name, outputs)| {
            (name, outputs, x.linear(self.weight(name, [outputs, columns(x)])).named(self.name(name)))
        });
        products.map(|(name, outputs, product)| match self.optional(&format!("{name}.bias"), [outputs]) {
            Some(bias) => (product + bias).named(self.name(&format!("{name}_biased"))),
            None => product,
        })
    }
}

/// The length of the last axis.
pub(super) fn columns(x: Tensor) -> usize {
    x.shape().last().map_or(1, |dim| dim.max())
}

/// Consecutive parts of an axis.
pub(super) fn split<const N: usize>(x: Tensor<'_>, axis: usize, lens: [usize; N]) -> [Tensor<'_>; N] {
    let mut end = 0;
    lens.map(|len| {
        end += len;
        x.slice(axis, end - len..end)
    })
}

/// Rows as `[rows, head, dim]`.
pub(super) fn as_heads(x: Tensor<'_>, dim: usize) -> Tensor<'_> {
    x.reshape((x.shape()[0], columns(x) / dim, dim))
}
