//! The inputs of a graph that runs one sequence, which has all the pages in order: an encoder's, or a transcript's.

use std::ops::Range;

use kvern_graph::Value;
use kvern_models::{GraphCount, GraphInput};
use kvern_plan::{Backend, Input, Session};
use kvern_quant::DType;

use crate::{Error, logits};

#[derive(Default)]
pub(crate) struct LoneBatch<'a> {
    /// Their indices in the sequence.
    pub rows: Range<usize>,
    /// The rows of output.
    pub outputs: Range<usize>,
    /// The token of each row. Rows that have none see each other both ways.
    pub tokens: &'a [u32],
    /// The graph's one input of numbers.
    pub features: &'a [f32],
    /// Each row's place along height and width.
    pub places: &'a [[usize; 2]],
    /// The rows of an encoder's output that the tokens attend to.
    pub source_len: usize,
}

impl LoneBatch<'_> {
    /// Runs the graph, and returns its output if that is finite.
    pub fn run<'s>(&self, session: &'s mut Session) -> Result<&'s [f32], Error> {
        let graph = session.graph();
        let counts =
            Vec::from_iter(graph.counts().iter().map(|count| match GraphCount::from_name(count.name) {
                Some(GraphCount::Tokens) => self.rows.len(),
                Some(GraphCount::Outputs) => self.outputs.len(),
                Some(GraphCount::Media) => self.new_source_rows(),
                _ => 1,
            }));
        let indices = Vec::from_iter(graph.inputs().map(|id| self.indices(&graph[id])));
        let inputs =
            indices.iter().map(|indices| indices.as_deref().map_or(Input::F32(self.features), Input::I32));
        session.submit(&counts, &Vec::from_iter(inputs))?;
        let output = session.output(logits::OUTPUT)?;
        if logits::all_finite(output) { Ok(output) } else { Err(Error::NotFinite(None)) }
    }

    fn new_source_rows(&self) -> usize {
        if self.features.is_empty() { 0 } else { self.source_len }
    }

    /// `None` for the features.
    fn indices(&self, input: &Value) -> Option<Vec<i32>> {
        use GraphInput::*;
        let rows = self.rows.clone();
        let visible_end = |row: usize| if self.tokens.is_empty() { self.rows.end } else { row + 1 };
        let indices: Vec<usize> =
            match GraphInput::from_name(&input.name).expect("a graph has only known inputs") {
                Features(_) | Spectrogram(_) | Source => return None,
                Ids => self.tokens.iter().map(|&token| token as usize).collect(),
                Positions(0) | Slots(_) | Groups(_) => rows.collect(),
                Positions(axis) => self.places.iter().map(|place| place[axis - 1]).collect(),
                LastPlace => self.places.last().into_iter().flatten().copied().collect(),
                OutputRows => self.outputs.clone().collect(),
                Spans(_) => rows.flat_map(|row| [0, 0, visible_end(row)]).collect(),
                SourceSlots => (0..self.new_source_rows()).collect(),
                SourceSpans => rows.flat_map(|_| [0, 0, self.source_len]).collect(),
                PageTable(_) | SourcePages => (0..input.shape.columns().max()).collect(),
                other => unreachable!("a graph of one sequence does not ask for {other:?}"),
            };
        Some(indices.into_iter().map(|index| index as i32).collect())
    }
}

/// The type of an encoder's keys and values. Only one layer's are held, so a CPU gains nothing from small ones.
pub(crate) fn encoder_cache_type(backend: &dyn Backend, wanted: DType) -> DType {
    if backend.name() == "cpu" || wanted == DType::F32 { DType::F32 } else { DType::F16 }
}
