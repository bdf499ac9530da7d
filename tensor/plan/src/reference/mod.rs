//! The plainest possible back end, which defines what each primitive op means.
//!
//! It uses no plan, gives each value its own memory, and computes in double precision.

mod functions;
mod rows;
mod sequences;
mod state;

use std::collections::HashMap;

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Op, Origin, ValueId, View};
use kvern_quant::DType;

use crate::diagnostics::StepReport;
use crate::{
    Backend, BadNumber, DeviceState, Diagnostics, Error, Input, Program, check_computed_indices,
    first_values, stored_weight,
};

/// The slow back end that the others are checked against.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Backend for Reference {
    fn name(&self) -> &str {
        "reference"
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let graph = graph.decomposed(|_| false)?;
        let mut data = Vec::new();
        for (id, value) in graph.values() {
            data.push(match &value.origin {
                Origin::Weight => value.dtype.decode_to_vec(&stored_weight(weights, value)?.data),
                Origin::Constant(values) => values.to_vec(),
                Origin::State { first, .. } if *first == id => match first_values(weights, value)? {
                    Some(stored) => stored.dtype.decode_to_vec(&stored.data),
                    None => vec![0.0; value.shape.max_len()],
                },
                _ => Vec::new(),
            });
        }
        Ok(Box::new(Interpreter { graph, data, shared: HashMap::new(), counts: Vec::new() }))
    }
}

struct Interpreter {
    graph: Graph,
    /// The elements of each value, widened to `f32`. Indices keep their bits.
    data: Vec<Vec<f32>>,
    shared: HashMap<ValueId, state::Shared>,
    counts: Vec<usize>,
}

impl Program for Interpreter {
    fn kernels(&self) -> String {
        "the reference interpreter".into()
    }

    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        self.counts = counts.to_vec();
        for (id, input) in self.graph.inputs().zip(inputs) {
            self.data[id.0] = input.words().to_vec();
        }
        self.with_shared(|this| this.run(counts, diagnostics))
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        Ok(&self.elements(value)[..len])
    }

    fn state(&mut self, _: ValueId) -> Option<&mut dyn DeviceState> {
        Some(self)
    }
}

impl Interpreter {
    fn run(&mut self, counts: &[usize], diagnostics: &mut Diagnostics) -> Result<(), Error> {
        let (graph, checked) = (&self.graph.clone(), diagnostics.check_numbers);
        for (index, node) in graph.nodes().iter().enumerate() {
            let step = StepReport { graph, counts, index, nodes: index..index + 1, concurrent: false };
            diagnostics.step(step, || {
                check_computed_indices(graph, node, counts, |value| cast_slice(self.elements(value)))?;
                self.evaluate(node);
                node.outputs.iter().filter(|_| checked).try_for_each(|&value| self.check(node.op, value))
            })?;
        }
        Ok(())
    }

    fn evaluate(&mut self, node: &Node) {
        match node.op {
            Op::WriteRows => self.write_rows(node),
            op if op.is_recurrent() => self.recur(node),
            _ => {
                let rows = self.whole(node.output()).rows(&self.counts);
                self.store(node.output(), (0..rows).map(|row| self.result_row(node, row)).collect());
            }
        }
    }

    /// Rounds rows to the type of a value, and keeps them.
    fn store(&mut self, value: ValueId, rows: Vec<Vec<f64>>) {
        let (view, dtype, mut elements) = (self.whole(value), self.graph[value].dtype, Vec::new());
        for (index, row) in rows.into_iter().enumerate() {
            let start = view.row_start(index, &self.counts);
            elements.resize(start + row.len(), 0.0);
            match dtype {
                DType::I32 => cast_slice_mut(&mut elements[start..])
                    .iter_mut()
                    .zip(row)
                    .for_each(|(a, b)| *a = b as i32),
                _ => round(dtype, &row, &mut elements[start..]),
            }
        }
        self.data[self.graph.owner(value).0] = elements;
    }

    fn check(&self, op: Op, value: ValueId) -> Result<(), Error> {
        let (view, elements) = (self.whole(value), self.elements(value));
        let mut numbers = view.positions(&self.counts).filter(|_| !self.holds_indices(value));
        match numbers.find(|&at| BadNumber::find(op, &elements[at..=at]).is_some()) {
            Some(at) => Err(BadNumber::new(&self.graph, value, at, elements[at]).into()),
            None => Ok(()),
        }
    }

    fn whole(&self, value: ValueId) -> View {
        View::whole(value, self.graph[value].shape.clone())
    }

    fn elements(&self, value: ValueId) -> &[f32] {
        &self.data[self.graph.owner(value).0]
    }

    fn holds_indices(&self, value: ValueId) -> bool {
        self.graph[value].dtype == DType::I32 && self.graph[value].origin != Origin::Weight
    }

    fn row(&self, view: &View, row: usize) -> Vec<f64> {
        let (start, (len, stride)) = (view.row_start(row, &self.counts), view.columns(&self.counts));
        let (elements, indices) = (self.elements(view.value), self.holds_indices(view.value));
        let widen = |element: f32| if indices { f64::from(element.to_bits() as i32) } else { element.into() };
        (0..len).map(|column| widen(elements[start + column * stride])).collect()
    }

    fn lens(&self, view: &View) -> Vec<usize> {
        view.shape.iter().map(|dim| dim.at(&self.counts)).collect()
    }
}

fn round(dtype: DType, row: &[f64], rounded: &mut [f32]) {
    let single: Vec<f32> = row.iter().map(|&element| element as f32).collect();
    dtype.decode(&dtype.encode_to_vec(&single), rounded);
}

fn dot(a: &[f64], b: impl IntoIterator<Item = f64>) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
