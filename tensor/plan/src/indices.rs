//! Checks indices before they are used, so that no kernel can be sent out of bounds.

use std::mem;

use kvern_graph::{Dim, Graph, Node, Op, Origin, Slot, ValueId, View};

use crate::{Error, Input};

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Below(Dim),
    Distinct,
    /// Each span names one of these sequences and a part of this many positions.
    Spans {
        sequences: Dim,
        pages: Dim,
        page_len: usize,
    },
    /// The entries of a page table that the spans in this input reach are below this many pages.
    Reached {
        spans: usize,
        pages: Dim,
        page_len: usize,
    },
    /// Pairs that load and save this many slots of recurrent state.
    Moves(usize),
}

/// The rules that a graph's uses of its inputs impose, each stated once however many layers share it.
pub(crate) struct IndexChecks {
    rules: Vec<(usize, View, Rule)>,
    sorted: Vec<(i32, usize)>,
}

impl IndexChecks {
    pub fn new(graph: &Graph, inputs: &[ValueId]) -> Self {
        let mut rules = Vec::new();
        for (view, rule) in graph.nodes().iter().flat_map(|node| imposed(node, inputs)) {
            let Some(position) = position(view, inputs) else { continue };
            let entry = (position, view.clone(), rule);
            if !rules.contains(&entry) {
                rules.push(entry);
            }
        }
        Self { rules, sorted: Vec::new() }
    }

    pub fn check(&mut self, graph: &Graph, counts: &[usize], inputs: &[Input]) -> Result<(), String> {
        let given = |position: usize| match inputs[position] {
            Input::I32(indices) => indices,
            Input::F32(_) => unreachable!("types were checked first"),
        };
        for (position, view, rule) in &self.rules {
            let indices = given(*position);
            let problem = match *rule {
                Rule::Below(limit) => stray(view, limit, counts, indices),
                Rule::Distinct => repeat(&mut self.sorted, indices.iter().map(|&slot| (slot, 0))),
                Rule::Spans { sequences, pages, page_len } => {
                    let (sequences, positions) = (sequences.at(counts), pages.at(counts) * page_len);
                    let fits = |&[sequence, start, end]: &[i32; 3]| {
                        below(sequence, sequences) && (0..end).contains(&start) && below(end - 1, positions)
                    };
                    indices.as_chunks().0.iter().find(|span| !fits(span)).map(|span| {
                        format!("holds {span:?}, which is no span of {sequences} sequences of {positions} positions")
                    })
                }
                Rule::Reached { spans, pages, page_len } => {
                    let entries = reached(given(spans).as_chunks().0, view.shape[1].max(), page_len);
                    outside(entries.map(|at| indices[at]), pages.at(counts))
                }
                Rule::Moves(slots) => wrong_move(&mut self.sorted, indices.as_chunks().0, slots),
            };
            if let Some(problem) = problem {
                return Err(format!("the input {} {problem}", graph[view.value].name));
            }
        }
        Ok(())
    }
}

/// Checks the indices that a node is about to use, if an earlier node computed them.
/// `elements` gives all the elements of an `I32` value.
pub fn check_computed_indices<'a>(
    graph: &Graph,
    node: &Node,
    counts: &[usize],
    elements: impl FnOnce(ValueId) -> &'a [i32],
) -> Result<(), Error> {
    let computed = node.picks().filter(|(view, _)| graph[view.value].origin == Origin::Computed);
    match computed.and_then(|(view, limit)| stray(view, limit, counts, elements(view.value))) {
        Some(problem) => Err(Error::Call(format!(
            "an operand of {} {problem} (built at {})",
            node.op.name(),
            node.location
        ))),
        None => Ok(()),
    }
}

/// How many of the first pages or slots of its state a node touches, if it picks any.
/// `given` has the elements of an input, which have been checked.
pub(crate) fn state_reach<'a>(node: &Node, given: impl Fn(ValueId) -> &'a [i32]) -> Option<usize> {
    let indices = |operand: usize| given(node.inputs[operand].value);
    let dim = |operand: usize, axis: usize| node.inputs[operand].shape[axis].max();
    let highest = match (node.op, node.op.page_map()) {
        (Op::WriteRows, _) => indices(2).iter().max().map(|slot| slot / dim(0, 2) as i32),
        (_, Some([spans, table])) => {
            let entries = reached(indices(spans).as_chunks().0, dim(table, 1), dim(1, 2));
            let pages = indices(table);
            entries.map(|at| pages[at]).max()
        }
        (op, _) if op.is_recurrent() => indices(1).iter().copied().max(),
        _ => return None,
    };
    Some(highest.map_or(0, |highest| (highest + 1).max(0) as usize))
}

fn position(view: &View, inputs: &[ValueId]) -> Option<usize> {
    inputs.iter().position(|&input| input == view.value)
}

/// In the order in which they must be checked.
fn imposed<'a>(node: &'a Node, inputs: &[ValueId]) -> Vec<(&'a View, Rule)> {
    let dim = |operand: usize, axis: usize| node.inputs[operand].shape[axis];
    let rules = match (node.op, node.op.page_map()) {
        (Op::WriteRows, _) => vec![(2, Rule::Below(dim(0, 0) * dim(0, 2).max())), (2, Rule::Distinct)],
        (_, Some([spans, table])) => {
            let given_spans = position(&node.inputs[spans], inputs).expect("the builder requires an input");
            let page_len = dim(1, 2).max();
            vec![
                (spans, Rule::Spans { sequences: dim(table, 0), pages: dim(table, 1), page_len }),
                (table, Rule::Reached { spans: given_spans, pages: dim(1, 0), page_len }),
            ]
        }
        (op, _) if op.is_recurrent() => vec![(1, Rule::Moves(dim(0, 0).max()))],
        _ => return Vec::from_iter(node.picks().map(|(view, limit)| (view, Rule::Below(limit)))),
    };
    rules.into_iter().map(|(operand, rule)| (&node.inputs[operand], rule)).collect()
}

fn below(index: i32, limit: usize) -> bool {
    usize::try_from(index).is_ok_and(|index| index < limit)
}

fn stray(view: &View, limit: Dim, counts: &[usize], elements: &[i32]) -> Option<String> {
    outside(view.positions(counts).map(|at| elements[at]), limit.at(counts))
}

fn outside(mut indices: impl Iterator<Item = i32>, limit: usize) -> Option<String> {
    let stray = indices.find(|&index| !below(index, limit));
    stray.map(|index| format!("holds {index}, which is outside 0..{limit}"))
}

/// The positions in a page table that each span reaches and the span before it does not.
fn reached(spans: &[[i32; 3]], row_len: usize, page_len: usize) -> impl Iterator<Item = usize> {
    let mut before = 0..0;
    spans.iter().flat_map(move |span| {
        let [sequence, start, end] = span.map(|field| field as usize);
        let [first, end] = [start / page_len, end.div_ceil(page_len)].map(|page| sequence * row_len + page);
        let known = mem::replace(&mut before, first..end);
        (first..end.min(known.start)).chain(first.max(known.end)..end)
    })
}

/// Sorts slots, each with its writer, and describes one that is there twice.
fn repeat(sorted: &mut Vec<(i32, usize)>, slots: impl Iterator<Item = (i32, usize)>) -> Option<String> {
    sorted.clear();
    sorted.extend(slots);
    sorted.sort_unstable();
    let repeat = sorted.windows(2).find(|pair| pair[0].0 == pair[1].0);
    repeat.map(|pair| format!("names the slot {} twice", pair[0].0))
}

fn wrong_move(saved: &mut Vec<(i32, usize)>, moves: &[[i32; 2]], slots: usize) -> Option<String> {
    let fits = |row: usize, [source, target]: [i32; 2]| {
        (below(source, slots) || source == Slot::EMPTY || source == Slot::NONE && row > 0)
            && (below(target, slots) || target == Slot::NONE)
    };
    if let Some(row) = (0..moves.len()).find(|&row| !fits(row, moves[row])) {
        return Some(format!(
            "holds {:?} in row {row}, which is no load and save of {slots} slots",
            moves[row]
        ));
    }
    let sequences = || moves.chunk_by(|_, next| next[0] == Slot::NONE).enumerate();
    let saves = sequences().flat_map(|(sequence, rows)| rows.iter().map(move |row| (row[1], sequence)));
    repeat(saved, saves.filter(|&(slot, _)| slot != Slot::NONE)).or_else(|| {
        let saver = |slot: i32| saved.binary_search_by_key(&slot, |save| save.0).ok().map(|at| saved[at].1);
        let clash =
            sequences().find(|(sequence, rows)| saver(rows[0][0]).is_some_and(|other| other != *sequence));
        clash.map(|(_, rows)| format!("has one sequence load the slot {}, which another saves", rows[0][0]))
    })
}
