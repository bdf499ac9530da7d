//! Weights by name, and the matmul with one. A result is named after the weight that made it.

use kvern_graph::{Shape, Tensor};
use kvern_quant::DType;

use super::Network;
use super::shapes::columns;

/// What a graph needs to know of a model's tensors.
pub(crate) trait Tensors {
    /// The type that a tensor is loaded as, if the model has it.
    fn dtype(&self, name: &str) -> Option<DType>;

    /// The numbers of a small one.
    fn values(&self, name: &str) -> Option<Vec<f32>>;
}

/// Tensors of which only the names are known.
pub(super) struct Names<F>(pub F);

impl<F: Fn(&str) -> bool> Tensors for Names<F> {
    fn dtype(&self, name: &str) -> Option<DType> {
        self.0(name).then_some(DType::F32)
    }

    fn values(&self, _: &str) -> Option<Vec<f32>> {
        None
    }
}

impl<'g> Network<'g> {
    pub fn has(&self, name: &str) -> bool {
        self.shared.tensors.dtype(&self.name(name)).is_some()
    }

    /// A tensor that the model must have in this shape. Opening the model checks that it does.
    #[track_caller]
    pub fn tensor(&self, name: &str, shape: impl Into<Shape>) -> Tensor<'g> {
        let name = self.name(name);
        self.g.weight(&name, self.shared.tensors.dtype(&name).unwrap_or(DType::F32), shape)
    }

    #[track_caller]
    pub fn optional(&self, name: &str, shape: impl Into<Shape>) -> Option<Tensor<'g>> {
        self.has(name).then(|| self.tensor(name, shape))
    }

    #[track_caller]
    pub fn weight(&self, name: &str, shape: impl Into<Shape>) -> Tensor<'g> {
        self.tensor(&format!("{name}.weight"), shape)
    }

    /// A vector that the model must have, which is read now and not by the graph. A survey reads nothing.
    pub fn host_vector(&self, name: &str, len: usize) -> Option<Vec<f32>> {
        self.shared.declared.borrow_mut().tensors.push((self.name(name), vec![len]));
        self.shared.tensors.values(&self.name(name))
    }

    /// Lets the file hold a tensor that is not read.
    pub fn ignore(&self, name: &str) {
        self.shared.declared.borrow_mut().ignored.push(self.name(name));
    }

    /// Rows of a table.
    #[track_caller]
    pub fn look_up(&self, name: &str, shape: [usize; 2], rows: Tensor<'g>) -> Tensor<'g> {
        self.weight(name, shape).gather(rows).named(self.name(name))
    }

    /// `x` times a weight of this many outputs, plus its bias if it has one.
    pub fn linear(&self, name: &str, outputs: usize, x: Tensor<'g>) -> Tensor<'g> {
        self.linears([(name, outputs)], x)[0]
    }

    /// As [`linear`](Self::linear), for several weights.
    pub fn linears<const N: usize>(&self, weights: [(&str, usize); N], x: Tensor<'g>) -> [Tensor<'g>; N] {
        weights.iter().for_each(|(name, _)| self.record_inputs(name, x));
        let mut results = weights
            .map(|(name, outputs)| x.linear(self.weight(name, [outputs, columns(x)])).named(self.name(name)));
        for (result, (name, outputs)) in results.iter_mut().zip(weights) {
            if let Some(bias) = self.optional(&format!("{name}.bias"), [outputs]) {
                *result = (*result + bias).named(self.name(&format!("{name}_biased")));
            }
        }
        results
    }
}
