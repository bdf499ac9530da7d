//! The plainest possible back end, which defines what each primitive op means.
//!
//! It uses no plan, gives each value its own memory, and sums in double precision.

use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Binary, Graph, Node, Op, Origin, Reduce, Unary, ValueId, View};

use crate::{Backend, Error, Input, Program, stored_weight};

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
                Origin::Weight => Data::Stored(stored_weight(weights, value)?),
                Origin::Constant(values) => Data::Floats(values.to_vec()),
                Origin::State { first } if *first == id => Data::Floats(vec![0.0; value.shape.max_len()]),
                _ => Data::Floats(Vec::new()),
            });
        }
        Ok(Box::new(Interpreter { graph, data, counts: Vec::new() }))
    }
}

enum Data {
    Floats(Vec<f32>),
    Indices(Vec<i32>),
    Stored(StoredTensor),
}

struct Interpreter {
    graph: Graph,
    data: Vec<Data>,
    counts: Vec<usize>,
}

impl Program for Interpreter {
    fn submit(&mut self, counts: &[usize], inputs: &[Input]) -> Result<(), Error> {
        self.counts = counts.to_vec();
        for (id, input) in self.graph.inputs().zip(inputs) {
            self.data[id.0] = match input {
                Input::F32(values) => Data::Floats(values.to_vec()),
                Input::I32(values) => Data::Indices(values.to_vec()),
            };
        }
        for node in self.graph.nodes().to_vec() {
            match node.op {
                Op::WriteRows => self.write_rows(&node),
                _ => self.data[node.output.0] = Data::Floats(self.evaluate(&node)),
            }
        }
        Ok(())
    }

    fn output(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        Ok(&self.floats(value)[..len])
    }
}

impl Interpreter {
    fn evaluate(&self, node: &Node) -> Vec<f32> {
        let output = View::whole(node.output, self.graph[node.output].shape.clone());
        let mut elements = Vec::new();
        let matrix: Vec<Vec<f64>> = match node.op {
            Op::Linear => (0..node.inputs[1].rows(&[])).map(|row| self.row(&node.inputs[1], row)).collect(),
            _ => Vec::new(),
        };
        for index in 0..output.rows(&self.counts) {
            let operand = |operand: usize| self.row(&node.inputs[operand], index);
            let row: Vec<f64> = match node.op {
                Op::Copy => operand(0),
                Op::Concat => [operand(0), operand(1)].concat(),
                Op::Gather => self.row(&node.inputs[0], self.indices(&node.inputs[1])[index] as usize),
                Op::Unary(function) => operand(0).into_iter().map(|x| unary(function, x)).collect(),
                Op::Binary(function) => {
                    operand(0).into_iter().zip(operand(1)).map(|(a, b)| binary(function, a, b)).collect()
                }
                Op::Reduce(Reduce::Sum) => vec![operand(0).iter().sum()],
                Op::Linear => {
                    let x = operand(0);
                    matrix.iter().map(|weights| dot(&x, weights.iter().copied())).collect()
                }
                Op::PagedAttention { scale } => self.attend(node, index, scale),
                Op::WriteRows | Op::RmsNorm { .. } | Op::Rope(_) | Op::Glu(_) => {
                    unreachable!("handled earlier")
                }
            };
            elements.resize(output.row_start(index, &self.counts), 0.0);
            elements.extend(row.into_iter().map(|element| element as f32));
        }
        elements
    }

    fn write_rows(&mut self, node: &Node) {
        let [state, rows, slots] = &node.inputs[..] else { unreachable!("the builder gives three operands") };
        let (dtype, heads) = (self.graph[state.value].dtype, state.shape[1].max());
        for index in 0..rows.rows(&self.counts) {
            let row: Vec<f32> = self.row(rows, index).into_iter().map(|element| element as f32).collect();
            let start = slot_start(state, self.indices(slots)[index / heads] as usize, index % heads);
            let Data::Floats(pages) = &mut self.data[self.graph.owner(state.value).0] else { unreachable!() };
            dtype.decode(&dtype.encode_to_vec(&row), &mut pages[start..][..row.len()]);
        }
    }

    /// One head of one row.
    fn attend(&self, node: &Node, index: usize, scale: f32) -> Vec<f64> {
        let [queries, keys, values, spans, table] = &node.inputs[..] else {
            unreachable!("the builder gives five")
        };
        let (heads, page_len) = (queries.shape[1].max(), keys.shape[2].max());
        let kv_head = index % heads / (heads / keys.shape[1].max());
        let [sequence, start, end] =
            self.indices(spans).as_chunks().0[index / heads].map(|field| field as usize);
        let pages = &self.indices(table)[table.row_start(sequence, &self.counts)..];
        let stored = |state: &View, position: usize| {
            let slot = pages[position / page_len] as usize * page_len + position % page_len;
            let row = &self.floats(state.value)[slot_start(state, slot, kv_head)..][..state.shape[3].max()];
            row.iter().map(|&element| f64::from(element))
        };

        let query = self.row(queries, index);
        let scores: Vec<f64> =
            (start..end).map(|at| dot(&query, stored(keys, at)) * f64::from(scale)).collect();
        let peak = scores.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
        let mut mixed = vec![0.0; values.shape[3].max()];
        for (position, score) in (start..end).zip(scores) {
            let share = (score - peak).exp() / total;
            mixed.iter_mut().zip(stored(values, position)).for_each(|(sum, value)| *sum += share * value);
        }
        mixed
    }

    fn row(&self, view: &View, row: usize) -> Vec<f64> {
        let (start, (len, stride)) = (view.row_start(row, &self.counts), view.columns(&self.counts));
        let positions = (0..len).map(|column| start + column * stride);
        match &self.data[view.value.0] {
            Data::Floats(elements) => positions.map(|at| elements[at].into()).collect(),
            Data::Indices(elements) => positions.map(|at| elements[at].into()).collect(),
            Data::Stored(StoredTensor { dtype, data, .. }) => {
                let (block_len, block_bytes) = (dtype.block_len(), dtype.block_bytes());
                let blocks = start / block_len..=(start + len.saturating_sub(1) * stride) / block_len;
                let elements = dtype
                    .decode_to_vec(&data[blocks.start() * block_bytes..(blocks.end() + 1) * block_bytes]);
                positions.map(|at| elements[at - blocks.start() * block_len].into()).collect()
            }
        }
    }

    fn floats(&self, value: ValueId) -> &[f32] {
        let Data::Floats(elements) = &self.data[self.graph.owner(value).0] else {
            unreachable!("results are F32")
        };
        elements
    }

    fn indices(&self, view: &View) -> &[i32] {
        let Data::Indices(elements) = &self.data[view.value.0] else {
            unreachable!("indices are I32 inputs")
        };
        elements
    }
}

/// Where a head's row for a slot starts in `[page, head, slot, head_dim]`.
fn slot_start(state: &View, slot: usize, head: usize) -> usize {
    let page_len = state.shape[2].max();
    slot / page_len * state.strides[0] + head * state.strides[1] + slot % page_len * state.strides[2]
}

fn dot(a: &[f64], b: impl Iterator<Item = f64>) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Cos => x.cos(),
        Unary::Sin => x.sin(),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Silu => x / (1.0 + (-x).exp()),
    }
}

fn binary(function: Binary, a: f64, b: f64) -> f64 {
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
    }
}
