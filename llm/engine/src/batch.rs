//! One step's tokens from several sequences, laid out as the inputs of a model's graph.

use std::ops::Range;

use kvern_graph::Slot;
use kvern_models::{Config, GraphLimits};
use kvern_plan::{Input, Session};

use crate::cache::{PAGE_LEN, State};
use crate::prompt::Prompt;

/// The inputs of a graph that has every kind of layer.
const MAX_INPUTS: usize = 11;

/// The graph's inputs, in buffers that are allocated once. Those that a model lacks are `None`.
pub(crate) struct Batch {
    causal: bool,
    last_segment: usize,
    ids: Vec<i32>,
    positions: Vec<i32>,
    output_rows: Vec<i32>,
    full: Paging,
    sliding: Option<Paging>,
    state_slots: Option<Vec<i32>>,
    segments: Option<Vec<i32>>,
}

/// The inputs of the layers that share a page table.
struct Paging {
    window: usize,
    pages_per_sequence: usize,
    slots: Vec<i32>,
    spans: Vec<i32>,
    page_table: Vec<i32>,
}

impl Batch {
    pub fn new(config: &Config, limits: &GraphLimits) -> Self {
        let rows = |width: usize| Vec::with_capacity(limits.tokens * width);
        let paging = |window| Paging {
            window,
            pages_per_sequence: limits.pages_per_sequence,
            slots: rows(1),
            spans: rows(3),
            page_table: Vec::with_capacity(limits.sequences * limits.pages_per_sequence),
        };
        Self {
            causal: config.causal,
            last_segment: config.segments.saturating_sub(1),
            ids: rows(1),
            positions: rows(1),
            output_rows: Vec::with_capacity(limits.outputs),
            full: paging(usize::MAX),
            sliding: config.window.map(paging),
            state_slots: (limits.state_slots > 0).then(|| rows(2)),
            segments: (config.segments > 0).then(|| rows(1)),
        }
    }

    pub fn clear(&mut self) {
        let Self { ids, positions, output_rows, full, sliding, state_slots, segments, .. } = self;
        let pagings = [full].into_iter().chain(sliding);
        let paged = pagings.flat_map(|Paging { slots, spans, page_table, .. }| [slots, spans, page_table]);
        paged.chain([ids, positions, output_rows]).chain(state_slots).chain(segments).for_each(Vec::clear);
    }

    pub fn push(
        &mut self,
        prompt: &Prompt,
        positions: Range<usize>,
        outputs: Range<usize>,
        pages: &[i32],
        state: &State,
    ) {
        let (start, second_segment) = (positions.start, prompt.second_segment.unwrap_or(usize::MAX));
        self.output_rows.extend(outputs.map(|row| (self.ids.len() + row) as i32));
        self.ids.extend(prompt.tokens[positions.clone()].iter().map(|&token| token as i32));
        self.positions.extend(positions.clone().map(|position| position as i32));
        self.full.push(positions.clone(), self.causal, 0, pages);
        if let Some(sliding) = &mut self.sliding {
            sliding.push(positions.clone(), self.causal, state.windows[0].passed, &state.windows[0].pages);
        }
        if let Some(moves) = &mut self.state_slots {
            let first = moves.len();
            moves.extend(
                positions.clone().flat_map(|at| [Slot::NONE, state.slot(at + 1).unwrap_or(Slot::NONE)]),
            );
            moves[first] = match start {
                0 => Slot::EMPTY,
                _ => state.slot(start).expect("the state reaches the end of its sequence"),
            };
        }
        if let Some(segments) = &mut self.segments {
            segments
                .extend(positions.map(|at| usize::from(at >= second_segment).min(self.last_segment) as i32));
        }
    }

    pub fn submit(&self, session: &mut Session) -> Result<(), kvern_plan::Error> {
        let Self { ids, positions, output_rows, full, sliding, state_slots, segments, .. } = self;
        let usual = [ids, positions].into_iter().chain(full.inputs()).chain([output_rows]);
        let given = usual.chain(sliding.iter().flat_map(Paging::inputs)).chain(state_slots).chain(segments);
        let (mut inputs, mut len) = ([Input::I32(&[]); MAX_INPUTS], 0);
        for input in given {
            inputs[len] = Input::I32(input);
            len += 1;
        }
        session.submit(&[ids.len(), full.sequences(), output_rows.len()], &inputs[..len])
    }
}

impl Paging {
    /// Adds an entry of a sequence that has `pages` after the `passed` ones, which no span reaches.
    fn push(&mut self, positions: Range<usize>, causal: bool, passed: usize, pages: &[i32]) {
        let row = self.sequences();
        for at in positions.clone() {
            self.slots.push(pages[at / PAGE_LEN - passed] * PAGE_LEN as i32 + (at % PAGE_LEN) as i32);
            let end = if causal { at + 1 } else { positions.end };
            self.spans.extend([row, (at + 1).saturating_sub(self.window), end].map(|index| index as i32));
        }
        self.page_table.resize(row * self.pages_per_sequence + passed, 0);
        self.page_table.extend_from_slice(pages);
        self.page_table.resize((row + 1) * self.pages_per_sequence, 0);
    }

    fn inputs(&self) -> [&Vec<i32>; 3] {
        [&self.slots, &self.spans, &self.page_table]
    }

    fn sequences(&self) -> usize {
        self.page_table.len() / self.pages_per_sequence
    }
}
