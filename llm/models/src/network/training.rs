//! A model's graph for training an adapter. It has no counts and no cache, and attends within rows of packed sequences.

use indexmap::IndexMap;
use kvern_graph::{BuildError, Builder, Graph, Tensor};
use kvern_quant::DType;

use super::shapes::columns;
use super::{Forward, KvCache, Network, Purpose, Tensors, build};
use crate::config::Config;
use crate::limits::GraphLimits;
use crate::lora::{LowRank, Matrix};

/// The sizes of a step, and what it trains.
#[derive(Clone, Copy)]
pub struct Training<'a> {
    /// The rows that sequences are packed into.
    pub rows: usize,
    /// The tokens in each.
    pub row_len: usize,
    /// How many of all those tokens get logits.
    pub outputs: usize,
    /// An adapter's, whose matrices are the graph's parameters, `NAME.lora_a` and `NAME.lora_b`.
    pub changes: &'a IndexMap<String, LowRank>,
    /// Whether gradients pass through a quantised matrix by its transpose in `Q8_0`, a weight `NAME.transposed`.
    pub transposes: bool,
}

/// What a loss is built from.
pub struct TrainingRun<'g> {
    /// The builder of the graph.
    pub g: &'g Builder,
    /// `[outputs, vocabulary]`.
    pub logits: Tensor<'g>,
    /// `A` and `B` of each matrix.
    pub parameters: Vec<Tensor<'g>>,
}

impl Training<'_> {
    /// The ending of a transposed weight's name.
    pub const TRANSPOSED: &'static str = ".transposed";
    /// Its type.
    pub const TRANSPOSED_TYPE: DType = DType::Q8_0;
    /// Those of the parameters' names.
    pub const ENDINGS: [&'static str; 2] = [super::LORA_A, super::LORA_B];
}

/// Builds the graph that [`Model::training_graph`](crate::Model::training_graph) describes.
pub(crate) fn training_graph(
    model: &dyn Forward,
    config: &Config,
    tensors: &dyn Tensors,
    training: &Training,
    finish: impl FnOnce(TrainingRun),
) -> Result<Graph, BuildError> {
    let one_row = GraphLimits::one_sequence(training.row_len, training.outputs, DType::F32);
    let limits = GraphLimits { tokens: training.rows * training.row_len, ..one_row };
    let body = |net: &Network| {
        let logits = model.forward(net);
        finish(TrainingRun { g: net.g, logits, parameters: net.shared.parameters.take() });
    };
    Ok(build(config, tensors, &limits, Purpose::Train(training), body)?.0)
}

impl<'g> Network<'g> {
    pub fn training(&self) -> Option<&'g Training<'g>> {
        if let Purpose::Train(training) = self.shared.purpose { Some(training) } else { None }
    }

    /// The weight of a matmul.
    #[track_caller]
    pub fn matrix(&self, name: &str, [outputs, inputs]: [usize; 2]) -> Tensor<'g> {
        let (weight, dtype) = (self.weight(name, [outputs, inputs]), Training::TRANSPOSED_TYPE);
        let fits = weight.dtype().is_quantised() && outputs.is_multiple_of(dtype.block_len());
        if !(fits && self.training().is_some_and(|training| training.transposes)) {
            return weight;
        }
        let name = self.name(&format!("{name}.weight{}", Training::TRANSPOSED));
        weight.with_transpose(self.g.weight(&name, dtype, [inputs, outputs]))
    }

    /// What the adapter that is trained adds to a matmul of `x`.
    pub(super) fn trained_change(&self, matrix: &Matrix, x: Tensor<'g>) -> Option<Tensor<'g>> {
        let change = self.training()?.changes.get(&matrix.name)?;
        let [a, b] = Training::ENDINGS.map(|ending| format!("{}{ending}", matrix.name));
        let a = self.g.parameter(&a, [change.rank, matrix.inputs]);
        let b = self.g.parameter(&b, [matrix.outputs, change.rank]);
        self.shared.parameters.borrow_mut().extend([a, b]);
        Some((x.linear(a) * change.scale).linear(b))
    }

    /// Attention of `[tokens, heads, dim]` to the keys and values of their own rows, which `cache` holds as they are.
    pub fn attend_in_rows(
        &self,
        queries: Tensor<'g>,
        cache: KvCache<'g>,
        scale: f32,
        soft_cap: Option<f32>,
    ) -> Tensor<'g> {
        let &Training { rows, row_len, .. } = self.training().expect("only training has rows");
        let [q, k, v] = [queries, cache.keys, cache.values]
            .map(|x| x.reshape([rows, row_len, x.shape()[1].max(), columns(x)]).permute(&[0, 2, 1, 3]));
        let spans = cache.visible.spans;
        let mask = self.once(format!("mask of {}", spans.handle()), || {
            let [start, end] = [1, 2].map(|at| spans.float().slice(1, at..at + 1));
            let index = self.g.iota(row_len).float();
            (index.less(end) - index.less(start))
                .select(0.0, f32::NEG_INFINITY)
                .reshape([rows, 1, row_len, row_len])
        });
        let attended = match soft_cap {
            None => q.attention(k, v, Some(mask), scale),
            Some(cap) => {
                let kv_heads = k.shape()[1].max();
                let grouped = q.reshape([rows, kv_heads, q.shape()[1].max() / kv_heads, row_len, columns(q)]);
                let scores = (grouped.matmul(k.unsqueeze(2).transpose()) * (scale / cap)).tanh() * cap;
                (scores + mask.unsqueeze(2)).softmax().matmul(v.unsqueeze(2)).reshape(q.shape())
            }
        };
        attended.permute(&[0, 2, 1, 3]).reshape(queries.shape())
    }
}
