//! Checks the caller's indices before a run, so that no kernel can be sent out of bounds.

use kvern_graph::{Dim, Graph, Op, ValueId};

use crate::Input;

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
}

/// The rules that a graph's uses of its inputs impose, each stated once however many layers share it.
pub(crate) struct IndexChecks {
    rules: Vec<(usize, ValueId, Rule)>,
    sorted: Vec<i32>,
}

impl IndexChecks {
    pub fn new(graph: &Graph, inputs: &[ValueId]) -> Self {
        let mut rules = Vec::new();
        for node in graph.nodes() {
            let dim = |operand: usize, axis: usize| node.inputs[operand].shape[axis];
            let imposed = match node.op {
                Op::Gather => vec![(1, Rule::Below(dim(0, 0)))],
                Op::WriteRows => {
                    vec![(2, Rule::Below((dim(0, 0).max() * dim(0, 2).max()).into())), (2, Rule::Distinct)]
                }
                Op::PagedAttention { .. } => vec![
                    (3, Rule::Spans { sequences: dim(4, 0), pages: dim(4, 1), page_len: dim(1, 2).max() }),
                    (4, Rule::Below(dim(1, 0))),
                ],
                _ => continue,
            };
            for (operand, rule) in imposed {
                let value = node.inputs[operand].value;
                let position = inputs.iter().position(|&input| input == value).expect("indices are inputs");
                if !rules.contains(&(position, value, rule)) {
                    rules.push((position, value, rule));
                }
            }
        }
        Self { rules, sorted: Vec::new() }
    }

    pub fn check(&mut self, graph: &Graph, counts: &[usize], inputs: &[Input]) -> Result<(), String> {
        for &(position, value, rule) in &self.rules {
            let Input::I32(indices) = inputs[position] else { unreachable!("types were checked first") };
            let below = |index: i32, limit: usize| usize::try_from(index).is_ok_and(|index| index < limit);
            let problem = match rule {
                Rule::Below(limit) => {
                    let limit = limit.at(counts);
                    let stray = indices.iter().find(|&&index| !below(index, limit));
                    stray.map(|index| format!("holds {index}, which is outside 0..{limit}"))
                }
                Rule::Distinct => {
                    indices.clone_into(&mut self.sorted);
                    self.sorted.sort_unstable();
                    let repeat = self.sorted.windows(2).find(|pair| pair[0] == pair[1]);
                    repeat.map(|pair| format!("names the slot {} twice", pair[0]))
                }
                Rule::Spans { sequences, pages, page_len } => {
                    let (sequences, positions) = (sequences.at(counts), pages.at(counts) * page_len);
                    let fits = |&[sequence, start, end]: &[i32; 3]| {
                        below(sequence, sequences) && (0..end).contains(&start) && below(end - 1, positions)
                    };
                    indices.as_chunks().0.iter().find(|span| !fits(span)).map(|span| {
                        format!("holds {span:?}, which is no span of {sequences} sequences of {positions} positions")
                    })
                }
            };
            if let Some(problem) = problem {
                return Err(format!("the input {} {problem}", graph[value].name));
            }
        }
        Ok(())
    }
}
