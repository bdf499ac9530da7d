//! The ops on pages and on recurrent state.

use kvern_graph::{Node, Op, Slot, View};

use super::{Interpreter, dot, round};

impl Interpreter {
    pub fn write_rows(&mut self, node: &Node) {
        let [state, rows, slots] = &node.inputs[..] else { unreachable!("the builder gives three operands") };
        let (dtype, heads, slots) = (self.graph[state.value].dtype, state.shape[1].max(), self.row(slots, 0));
        for index in 0..rows.rows(&self.counts) {
            let (row, start) =
                (self.row(rows, index), slot_start(state, slots[index / heads] as usize, index % heads));
            round(dtype, &row, &mut self.data[self.graph.owner(state.value).0][start..][..row.len()]);
        }
    }

    /// One head of one row.
    pub fn attend(&self, node: &Node, index: usize) -> Vec<f64> {
        let (Op::PagedAttention { scale, soft_cap, block_len }, [queries, keys, values, spans, _, last @ ..]) =
            (node.op, &node.inputs[..])
        else {
            unreachable!("the builder gives five or six")
        };
        let heads = queries.shape[1].max();
        let (token, head) = (index / heads, index % heads);
        let (span, kv_head) = (self.row(spans, token), head / (heads / keys.shape[1].max()));
        let mut positions = Vec::from_iter(span[1] as usize..span[2] as usize);
        let mut sink = None;
        if let Some(block_len) = block_len {
            let mask = self.row(&last[0], token);
            positions.retain(|at| mask[at / block_len / 32] as i32 >> (at / block_len % 32) & 1 == 1);
        } else if let [sinks] = last {
            sink = Some(self.row(sinks, 0)[head]);
        }
        let pages = self.row(&node.inputs[4], span[0] as usize);
        let stored = |state: &View, position: usize| self.stored(state, &pages, position, kv_head);

        let query = self.row(queries, index);
        let capped = |score: f64| soft_cap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh());
        let scores = positions.iter().map(|&at| capped(dot(&query, stored(keys, at)) * f64::from(scale)));
        let scores: Vec<f64> = scores.chain(sink).collect();
        let peak = scores.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
        let mut mixed = vec![0.0; values.shape[3].max()];
        for (position, score) in positions.into_iter().zip(scores) {
            let share = (score - peak).exp() / total;
            mixed.iter_mut().zip(stored(values, position)).for_each(|(sum, value)| *sum += share * value);
        }
        mixed
    }

    /// The words of one row's mask.
    pub fn select_blocks(&self, node: &Node, token: usize, block_len: usize, kept: usize) -> Vec<f64> {
        let [queries, keys, spans, table] = &node.inputs[..] else { unreachable!("the builder gives four") };
        let (heads, span) = (queries.shape[1].max(), self.row(spans, token));
        let (pages, start, end) = (self.row(table, span[0] as usize), span[1] as usize, span[2] as usize);
        let score = |block: usize| -> f64 {
            let key = || self.stored(keys, &pages, (block + 1) * block_len - 1, 0);
            (0..heads).map(|head| dot(&self.row(queries, token * heads + head), key()).max(0.0)).sum()
        };
        let mut blocks: Vec<_> =
            (start / block_len..end / block_len).map(|block| (block, score(block))).collect();
        blocks.sort_by(|a, b| b.1.total_cmp(&a.1));
        let begun = (end % block_len > 0).then_some(end / block_len);
        let mut words = vec![0_i32; self.graph[node.output()].shape[1].max()];
        for block in blocks.into_iter().take(kept).map(|(block, _)| block).chain(begun) {
            words[block / 32] |= 1 << (block % 32);
        }
        words.into_iter().map(f64::from).collect()
    }

    /// One head of one position of the sequence that has these pages.
    fn stored(
        &self,
        state: &View,
        pages: &[f64],
        position: usize,
        head: usize,
    ) -> impl Iterator<Item = f64> + use<'_> {
        let page_len = state.shape[2].max();
        let slot = pages[position / page_len] as usize * page_len + position % page_len;
        let row = &self.elements(state.value)[slot_start(state, slot, head)..][..state.shape[3].max()];
        row.iter().map(|&element| f64::from(element))
    }

    /// Loads and saves the state of a recurrent op around each row.
    pub fn recur(&mut self, node: &Node) {
        let (slots, owner) = (&node.inputs[1], self.graph.owner(node.outputs[0]));
        let len = self.whole(owner).strides[0];
        let (mut state, mut results) = (Vec::new(), Vec::new());
        for token in 0..slots.rows(&self.counts) {
            let [source, target] = [0, 1].map(|column| self.row(slots, token)[column] as i32);
            state = match source {
                Slot::NONE => state,
                Slot::EMPTY => vec![0.0; len],
                _ => self.elements(owner)[source as usize * len..][..len].iter().map(|&x| x.into()).collect(),
            };
            match node.op {
                Op::CausalConv => results.push(self.convolve(node, token, &mut state)),
                _ => results.extend(self.delta(node, token, &mut state)),
            }
            if target != Slot::NONE {
                round(
                    self.graph[owner].dtype,
                    &state,
                    &mut self.data[owner.0][target as usize * len..][..len],
                );
            }
        }
        self.store(node.output(), results);
    }

    fn convolve(&self, node: &Node, token: usize, history: &mut Vec<f64>) -> Vec<f64> {
        let present = self.row(&node.inputs[2], token);
        history.extend(&present);
        let over_time = |channel: usize| history[channel..].iter().copied().step_by(present.len());
        let result = (0..present.len())
            .map(|channel| dot(&self.row(&node.inputs[3], channel), over_time(channel)))
            .collect();
        history.drain(..present.len());
        result
    }

    /// A row for each head.
    fn delta(&self, node: &Node, token: usize, memory: &mut [f64]) -> Vec<Vec<f64>> {
        let [_, _, queries, keys, values, log_decays, strengths] = &node.inputs[..] else {
            unreachable!("the builder gives seven")
        };
        let (heads, key_heads, width) = (values.shape[1].max(), keys.shape[1].max(), values.shape[2].max());
        let recall = |matrix: &[f64], cue: &[f64]| -> Vec<f64> {
            (0..width).map(|column| dot(cue, matrix[column..].iter().copied().step_by(width))).collect()
        };
        let step = |(head, matrix): (usize, &mut [f64])| {
            let [query, key] =
                [queries, keys].map(|view| self.row(view, token * key_heads + head / (heads / key_heads)));
            let [log_decay, strength] = [log_decays, strengths].map(|view| self.row(view, token)[head]);
            matrix.iter_mut().for_each(|element| *element *= log_decay.exp());
            let value = self.row(values, token * heads + head);
            let recalled = if node.op == Op::DeltaRule { recall(matrix, &key) } else { vec![0.0; width] };
            for (at, element) in matrix.iter_mut().enumerate() {
                *element += strength * key[at / width] * (value[at % width] - recalled[at % width]);
            }
            recall(matrix, &query)
        };
        memory.chunks_mut(memory.len() / heads).enumerate().map(step).collect()
    }
}

/// Where a head's row for a slot starts in `[page, head, slot, head_dim]`.
fn slot_start(state: &View, slot: usize, head: usize) -> usize {
    let page_len = state.shape[2].max();
    slot / page_len * state.strides[0] + head * state.strides[1] + slot % page_len * state.strides[2]
}
