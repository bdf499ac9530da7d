//! One step's rows from several sequences, laid out as the inputs of a model's graph.

use std::ops::Range;
use std::task::Poll;

use kvern_graph::{Graph, Slot};
use kvern_models::{DraftVocabulary, GraphCount, GraphInput, GraphLimits, MediaAttention, Model, NgramHash};
use kvern_plan::{Input, Session};
use smallvec::SmallVec;

use crate::cache::{PAGE_LEN, State};
use crate::prompt::Prompt;

/// The inputs that a graph asks for, in buffers that are allocated once.
pub(crate) struct Batch {
    counts: Vec<GraphCount>,
    inputs: Vec<(GraphInput, Buffer)>,
    shape: BatchShape,
    /// What a draft head's outputs get logits for.
    pub vocabulary: DraftVocabulary,
    /// The lengths of the model's windows, in the order of [`State::windows`].
    windows: Vec<usize>,
    causal: bool,
    last_segment: usize,
    media_width: usize,
    media_attention: MediaAttention,
    pages_per_sequence: usize,
    ngrams: Option<NgramHash>,
    default_scales: Vec<f32>,
}

enum Buffer {
    I32(Vec<i32>),
    F32(Vec<f32>),
}

/// What the batch holds so far.
#[derive(Default)]
struct BatchShape {
    tokens: usize,
    sequences: usize,
    outputs: usize,
    media: usize,
}

/// The rows that one sequence has in a step, and where it is cached.
pub(crate) struct Entry<'a> {
    pub prompt: &'a Prompt,
    /// Their indices in the sequence.
    pub rows: Range<usize>,
    /// Their tokens. Those that a draft head has guessed are not in the prompt.
    pub tokens: &'a [u32],
    /// For a draft head, the hidden state before each.
    pub hidden: &'a [f32],
    /// No row sees an index outside these.
    pub visible: Range<usize>,
    /// The rows that need results, counted from the first.
    pub outputs: Range<usize>,
    pub pages: &'a [i32],
    pub state: &'a State,
}

impl Batch {
    pub fn new(model: &Model, graph: &Graph, limits: &GraphLimits) -> Self {
        let counts = graph.counts().iter().map(|count| GraphCount::from_name(count.name));
        let inputs = graph.inputs().map(|id| {
            let (input, len) = (GraphInput::from_name(&graph[id].name)?, graph[id].shape.max_len());
            Some(match input {
                GraphInput::MediaEmbeddings | GraphInput::Hidden(_) | GraphInput::AdapterScales(_) => {
                    (input, Buffer::F32(Vec::with_capacity(len)))
                }
                _ => (input, Buffer::I32(Vec::with_capacity(len))),
            })
        });
        let config = model.config();
        Self {
            counts: counts.collect::<Option<_>>().expect("a model's graph has only known counts"),
            inputs: inputs.collect::<Option<_>>().expect("a model's graph has only known inputs"),
            shape: BatchShape::default(),
            vocabulary: DraftVocabulary::Whole,
            windows: model.cache().windows.keys().copied().collect(),
            causal: config.causal,
            last_segment: config.segments.saturating_sub(1),
            media_width: config.media_width(),
            media_attention: config.media_attention,
            pages_per_sequence: limits.pages_per_sequence,
            ngrams: config.ngrams.clone(),
            default_scales: model.adapters().iter().map(|adapter| adapter.scale).collect(),
        }
    }

    pub fn has(&self, input: GraphInput) -> bool {
        self.inputs.iter().any(|&(known, _)| known == input)
    }

    pub fn clear(&mut self) {
        self.shape = BatchShape::default();
        for (_, buffer) in &mut self.inputs {
            match buffer {
                Buffer::I32(indices) => indices.clear(),
                Buffer::F32(numbers) => numbers.clear(),
            }
        }
    }

    pub fn push(&mut self, entry: &Entry) {
        let mut inputs = std::mem::take(&mut self.inputs);
        for (input, buffer) in &mut inputs {
            match buffer {
                Buffer::I32(indices) => self.push_indices(*input, entry, indices),
                Buffer::F32(numbers) if matches!(input, GraphInput::Hidden(_)) => {
                    numbers.extend_from_slice(entry.hidden)
                }
                Buffer::F32(numbers) if matches!(input, GraphInput::AdapterScales(_)) => {
                    let own = &entry.prompt.adapter_scales;
                    let scales = if own.is_empty() { &self.default_scales } else { own };
                    entry.rows.clone().for_each(|_| numbers.extend_from_slice(scales));
                }
                Buffer::F32(numbers) => self.push_embeddings(entry, numbers),
            }
        }
        self.inputs = inputs;
        self.shape.tokens += entry.rows.len();
        self.shape.sequences += 1;
        self.shape.outputs += entry.outputs.len();
        self.shape.media += entry.media_rows().count();
    }

    pub fn submit(&self, session: &mut Session) -> Result<(), kvern_plan::Error> {
        let counts = self.counts.iter().map(|count| match count {
            GraphCount::Tokens => self.shape.tokens,
            GraphCount::Sequences => self.shape.sequences,
            GraphCount::Outputs => self.shape.outputs,
            GraphCount::Media => self.shape.media,
            GraphCount::Drafts(vocabulary) if *vocabulary == self.vocabulary => self.shape.outputs,
            GraphCount::Drafts(_) => 0,
        });
        let inputs = self.inputs.iter().map(|(_, buffer)| match buffer {
            Buffer::I32(indices) => Input::I32(indices),
            Buffer::F32(numbers) => Input::F32(numbers),
        });
        // These lie on the stack, so that a step allocates nothing.
        let counts: SmallVec<[usize; 5]> = counts.collect();
        let inputs: SmallVec<[Input; 24]> = inputs.collect();
        session.submit(&counts, &inputs)
    }

    fn push_indices(&self, input: GraphInput, entry: &Entry, out: &mut Vec<i32>) {
        let (prompt, rows) = (entry.prompt, entry.rows.clone());
        let first_row = self.shape.tokens;
        match input {
            GraphInput::Ids => out.extend(entry.tokens.iter().map(|&token| token as i32)),
            GraphInput::Positions(axis) => out.extend(rows.map(|row| prompt.position(row)[axis] as i32)),
            GraphInput::Segments => {
                let second = prompt.second_segment.unwrap_or(usize::MAX);
                out.extend(rows.map(|row| usize::from(row >= second).min(self.last_segment) as i32));
            }
            GraphInput::OutputRows => out.extend(entry.outputs.clone().map(|row| (first_row + row) as i32)),
            GraphInput::Slots(window) => {
                let (passed, pages) = self.pages(entry, window);
                out.extend(
                    rows.map(|row| {
                        pages[row / PAGE_LEN - passed] * PAGE_LEN as i32 + (row % PAGE_LEN) as i32
                    }),
                );
            }
            GraphInput::Spans(window) => {
                for row in rows {
                    let start = window.map_or(0, |len| (row + 1).saturating_sub(len));
                    let end = match self.causal {
                        true if window.is_none()
                            && self.media_attention == MediaAttention::WholeInWindows =>
                        {
                            row + 1
                        }
                        true => prompt.visible_end(row),
                        false => {
                            window.map_or(entry.rows.end, |len| entry.rows.end.min(row.saturating_add(len)))
                        }
                    };
                    let visible = overlap(&(start..end), &entry.visible);
                    out.extend([self.shape.sequences, visible.start, visible.end].map(|index| index as i32));
                }
            }
            GraphInput::PageTable(window) => {
                // No span reaches the pages that a window has passed.
                let ((passed, pages), start) = (self.pages(entry, window), out.len());
                out.resize(start + passed, 0);
                out.extend_from_slice(pages);
                out.resize(start + self.pages_per_sequence, 0);
            }
            GraphInput::StateSlots => entry.push_state_slots(out),
            GraphInput::NgramRows => {
                let hash = self.ngrams.as_ref().expect("only a model with n-grams asks for their rows");
                for row in rows {
                    hash.push_rows(prompt.tokens[row], prompt.tokens[..row].iter().rev().copied(), out);
                }
            }
            GraphInput::IsToken => out.extend(rows.map(|row| i32::from(prompt.media_at(row).is_none()))),
            GraphInput::MediaRows => {
                out.extend(entry.media_rows().map(|row| (first_row + row - rows.start) as i32))
            }
            GraphInput::MediaEmbeddings | GraphInput::Hidden(_) => unreachable!("these are not indices"),
            other => unreachable!("only a graph of one sequence asks for {other:?}"),
        }
    }

    fn push_embeddings(&self, entry: &Entry, out: &mut Vec<f32>) {
        for span in entry.prompt.media_within(entry.rows.clone()) {
            let rows = overlap(&span.rows, &entry.rows);
            let skipped = rows.start - span.rows.start;
            let Poll::Ready(Ok(vectors)) = span.embeddings.poll() else {
                unreachable!("the entry was checked")
            };
            out.extend_from_slice(&vectors[skipped * self.media_width..][..rows.len() * self.media_width]);
        }
    }

    /// A sequence's pages in the pool of this window, and how many before them it has left behind.
    fn pages<'a>(&self, entry: &Entry<'a>, window: Option<usize>) -> (usize, &'a [i32]) {
        match self.windows.iter().position(|&len| Some(len) == window) {
            Some(index) => (entry.state.windows[index].passed, &entry.state.windows[index].pages),
            None => (0, entry.pages),
        }
    }
}

impl<'a> Entry<'a> {
    /// These rows of a prompt, for the model itself.
    pub fn new(
        prompt: &'a Prompt,
        rows: Range<usize>,
        outputs: Range<usize>,
        pages: &'a [i32],
        state: &'a State,
    ) -> Self {
        let tokens = &prompt.tokens[rows.clone()];
        Self { prompt, rows, tokens, hidden: &[], visible: 0..usize::MAX, outputs, pages, state }
    }

    /// The indices of the rows that are embeddings.
    fn media_rows(&self) -> impl Iterator<Item = usize> {
        self.prompt.media_within(self.rows.clone()).iter().flat_map(|span| overlap(&span.rows, &self.rows))
    }

    /// The first row loads the sequence's state, and any row saves it if a slot awaits that.
    fn push_state_slots(&self, out: &mut Vec<i32>) {
        let mut load = match self.rows.start {
            0 => Slot::EMPTY,
            start => self.state.slot(start).expect("the state reaches the end of its sequence"),
        };
        for row in self.rows.clone() {
            out.extend([load, self.state.slot(row + 1).unwrap_or(Slot::NONE)]);
            load = Slot::NONE;
        }
    }
}

fn overlap(first: &Range<usize>, second: &Range<usize>) -> Range<usize> {
    first.start.max(second.start)..first.end.min(second.end)
}
