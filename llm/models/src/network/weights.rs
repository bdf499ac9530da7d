//! Weights by name, and the matmul with one. A result is named after the weight that made it.

use kvern_graph::{Shape, Tensor};
use kvern_quant::DType;

use super::Network;
use super::shapes::columns;

/// The router, whose `.scale` is no weight's: where a model has one, it holds the gains of a norm.
const ROUTER: &str = "ffn_gate_inp";

/// What a graph needs to know of a model's tensors.
pub(crate) trait Tensors {
    /// The type that a tensor is loaded as, if the model has it.
    fn dtype(&self, name: &str) -> Option<DType>;

    /// The numbers of a small one.
    fn values(&self, name: &str) -> Option<Vec<f32>>;

    fn adapter_count(&self) -> usize {
        0
    }

    /// The index and the rank of each adapter that changes a matrix.
    fn ranks(&self, _matrix: &str) -> &[(usize, usize)] {
        &[]
    }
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

    /// `x` times a weight of this many outputs, with its scale and its bias if it has them.
    pub fn linear(&self, name: &str, outputs: usize, x: Tensor<'g>) -> Tensor<'g> {
        self.linears([(name, outputs)], x)[0]
    }

    /// As [`linear`](Self::linear), for several weights.
    pub fn linears<const N: usize>(&self, weights: [(&str, usize); N], x: Tensor<'g>) -> [Tensor<'g>; N] {
        weights.iter().for_each(|(name, _)| self.record_inputs(name, x));
        let results = weights.map(|(name, outputs)| {
            let result = x.linear(self.matrix(name, [outputs, columns(x)])).named(self.name(name));
            if name == ROUTER { result } else { self.scaled(name, result) }
        });
        let mut results = self.adapted(weights.map(|(name, _)| name), x, results);
        for (result, (name, outputs)) in results.iter_mut().zip(weights) {
            if let Some(bias) = self.optional(&format!("{name}.bias"), [outputs]) {
                *result = (*result + bias).named(self.name(&format!("{name}_biased")));
            }
        }
        results
    }

    /// The result of a matmul, times its weight's scale if it has one. NVFP4 and FP8 have too little range without.
    pub fn scaled(&self, name: &str, result: Tensor<'g>) -> Tensor<'g> {
        let scale = self.optional(&format!("{name}.scale"), [1]);
        scale.map_or(result, |scale| (result * scale).named(self.name(&format!("{name}_scaled"))))
    }

    /// As [`linear`](Self::linear), by the matrices that `picks` names. `sizes` are the experts and the outputs.
    pub fn expert_linear(
        &self,
        name: &str,
        sizes: [usize; 2],
        x: Tensor<'g>,
        picks: Tensor<'g>,
    ) -> Tensor<'g> {
        let mut results = self.expert_matmul(name, sizes, x, picks);
        if let Some(scales) = self.expert_scales(name, sizes[0], picks) {
            results = results * scales;
        }
        let bias = self.optional(&format!("{name}.bias"), sizes);
        bias.map_or(results, |bias| results + bias.gather(picks))
    }

    /// As [`expert_linear`](Self::expert_linear), times the weight that the router gave each pick.
    pub fn weighted_expert_linear(
        &self,
        name: &str,
        sizes: [usize; 2],
        x: Tensor<'g>,
        picks: Tensor<'g>,
        weights: Tensor<'g>,
    ) -> Tensor<'g> {
        let weights = weights.unsqueeze(2);
        if self.has(&format!("{name}.bias")) {
            return self.expert_linear(name, sizes, x, picks) * weights;
        }
        // With no bias between them, the scales can join the weights, which are far fewer numbers than the results.
        let results = self.expert_matmul(name, sizes, x, picks);
        results * self.expert_scales(name, sizes[0], picks).map_or(weights, |scales| weights * scales)
    }

    fn expert_matmul(&self, name: &str, sizes: [usize; 2], x: Tensor<'g>, picks: Tensor<'g>) -> Tensor<'g> {
        let [experts, outputs] = sizes;
        self.record_expert_inputs(name, x, picks, experts);
        x.expert_linear(self.weight(name, [experts, outputs, columns(x)]), picks).named(self.name(name))
    }

    fn expert_scales(&self, name: &str, experts: usize, picks: Tensor<'g>) -> Option<Tensor<'g>> {
        Some(self.optional(&format!("{name}.scale"), [experts])?.unsqueeze(1).gather(picks))
    }
}
