//! The graph of a step, and its inputs.

use kvern_graph::{AdamW, Graph, Optimizer, Tensor};
use kvern_models::{GraphInput, Model, Training, TrainingRun};
use kvern_plan::{Input, Session};
use kvern_quant::DType;

use super::data::Example;
use super::packing::Packed;
use crate::Error;

/// Gradients are scaled down to this norm.
const MAX_NORM: f32 = 1.0;

const LABELS: &str = "labels";
const SHARES: &str = "shares";
const RATE: &str = "rate";
const LOSS: &str = "loss";

/// Its output is the mean loss of the tokens that are learnt. With a weight decay, it also takes a step.
pub(super) fn build(model: &Model, training: &Training, weight_decay: Option<f32>) -> Result<Graph, Error> {
    let graph = model.training_graph(training, |TrainingRun { g, logits, parameters }| {
        let [labels, shares] = [(LABELS, DType::I32), (SHARES, DType::F32)]
            .map(|(name, dtype)| g.input(name, dtype, [training.outputs]));
        let loss = (logits.cross_entropy(labels) * shares).sum_all();
        g.output(LOSS, loss);
        if let Some(weight_decay) = weight_decay {
            let pairs = Vec::from_iter(parameters.iter().copied().zip(clipped(loss.gradients(&parameters))));
            AdamW::new().weight_decay(weight_decay).apply(&pairs, g.input(RATE, DType::F32, [1]));
        }
    });
    Ok(graph.map_err(kvern_plan::Error::from)?)
}

fn clipped(gradients: Vec<Tensor>) -> Vec<Tensor> {
    let squares = gradients.iter().map(|&gradient| (gradient * gradient).sum_all()).reduce(|a, b| a + b);
    let factor = (MAX_NORM / (squares.expect("an adapter has a matrix").sqrt() + 1e-6)).minimum(1.0);
    gradients.into_iter().map(|gradient| gradient * factor).collect()
}

/// The tokens of a step, row after row.
#[derive(Default)]
pub(super) struct Batch {
    ids: Vec<i32>,
    positions: Vec<i32>,
    /// Those whose next token is learnt, and those next tokens.
    output_rows: Vec<i32>,
    labels: Vec<i32>,
    row_len: usize,
    /// How many of the outputs, and of the tokens, are no padding.
    pub learnt: usize,
    pub tokens: usize,
}

impl Batch {
    pub fn new(training: &Training, examples: &[Example], packed: &Packed) -> Self {
        let mut batch = Self { row_len: training.row_len, ..Self::default() };
        for row in 0..training.rows {
            for example in packed.get(row).into_iter().flatten().map(|&index| &examples[index]) {
                batch.push(example);
            }
            // Padding sees only itself.
            batch.ids.resize((row + 1) * training.row_len, 0);
            batch.positions.resize(batch.ids.len(), 0);
        }
        batch.learnt = batch.labels.len();
        batch.output_rows.resize(training.outputs, 0);
        batch.labels.resize(training.outputs, 0);
        batch
    }

    fn push(&mut self, example: &Example) {
        for (position, pair) in example.tokens.windows(2).enumerate() {
            if example.learnt[position + 1] {
                self.output_rows.push(self.ids.len() as i32);
                self.labels.push(pair[1] as i32);
            }
            self.ids.push(pair[0] as i32);
            self.positions.push(position as i32);
        }
        self.tokens += example.input_len();
    }

    /// Runs a graph that [`build`] gave, and returns the loss.
    pub fn run(&self, session: &mut Session, rate: f32) -> Result<f32, Error> {
        let graph = session.graph();
        let names = Vec::from_iter(graph.inputs().map(|id| graph[id].name.clone()));
        let shares =
            Vec::from_iter((0..self.labels.len()).map(|at| f32::from(at < self.learnt) / self.learnt as f32));
        let indices = Vec::from_iter(names.iter().zip(graph.inputs()).map(|(name, id)| {
            match GraphInput::from_name(name) {
                Some(GraphInput::Ids) => self.ids.clone(),
                Some(GraphInput::Positions(_)) => self.positions.clone(),
                Some(GraphInput::OutputRows) => self.output_rows.clone(),
                Some(GraphInput::Spans(window)) => self.spans(window),
                Some(GraphInput::PageTable(_)) => vec![0; graph[id].shape.max_len()],
                Some(other) => unreachable!("a model that can be trained does not ask for {other:?}"),
                None => self.labels.clone(),
            }
        }));
        let rate = [rate];
        let inputs = names.iter().zip(&indices).map(|(name, indices)| match &**name {
            SHARES => Input::F32(&shares),
            RATE => Input::F32(&rate),
            _ => Input::I32(indices),
        });
        session.submit(&[], &Vec::from_iter(inputs))?;
        Ok(session.output(LOSS)?[0])
    }

    /// Each token sees its own example up to itself, or the end of that.
    fn spans(&self, window: Option<usize>) -> Vec<i32> {
        let span = |(index, &position): (usize, &i32)| {
            let end = index % self.row_len + 1;
            [0, end - (position as usize + 1).min(window.unwrap_or(usize::MAX)), end]
                .map(|index| index as i32)
        };
        self.positions.iter().enumerate().flat_map(span).collect()
    }
}
