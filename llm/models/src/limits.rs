//! What a caller decides about a model's graph.

use std::collections::BTreeMap;

use kvern_quant::DType;

/// The most that one run of a graph can hold, the layout of its caches, and what it gives.
#[derive(Clone, Debug)]
pub struct GraphLimits {
    /// Tokens in a batch.
    pub tokens: usize,
    /// Sequences in a batch.
    pub sequences: usize,
    /// Tokens in a batch whose results are wanted.
    pub outputs: usize,
    /// Pages in the cache of the layers that see everything.
    pub pages: usize,
    /// Pages in the cache of the sliding layers, by the length of their window. A window that is left out has one.
    pub window_pages: BTreeMap<usize, usize>,
    /// Slots of recurrent state.
    pub state_slots: usize,
    /// Entries in a row of a page table.
    pub pages_per_sequence: usize,
    /// Tokens in a page.
    pub page_len: usize,
    /// How keys are cached.
    pub key_type: DType,
    /// How values are cached.
    pub value_type: DType,
    /// Whether a row may be an embedding in place of a token, with a position of up to three axes.
    pub media: bool,
    /// Whether the graph also outputs the hidden state of every row, for a [`DraftHead`](crate::DraftHead).
    pub hidden: bool,
    /// What is computed for each output row.
    pub readout: Readout,
}

impl GraphLimits {
    /// One sequence of up to 32 tokens, with logits for each.
    pub const ONE_PAGE: Self = Self {
        tokens: 32,
        sequences: 1,
        outputs: 32,
        pages: 1,
        window_pages: BTreeMap::new(),
        state_slots: 1,
        pages_per_sequence: 1,
        page_len: 32,
        key_type: DType::F32,
        value_type: DType::F32,
        media: false,
        hidden: false,
        readout: Readout::Logits,
    };

    /// One sequence, all of whose tokens may be in one batch.
    pub fn one_sequence(tokens: usize, outputs: usize, cache_type: DType) -> Self {
        let (pages, key_type, value_type) =
            (tokens.div_ceil(Self::ONE_PAGE.page_len), cache_type, cache_type);
        Self { tokens, outputs, pages, pages_per_sequence: pages, key_type, value_type, ..Self::ONE_PAGE }
    }
}

/// What a graph gives for each output row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readout {
    /// A score for each token of the vocabulary.
    Logits,
    /// The last hidden state.
    Hidden,
    /// A raw score for each of the ranking head's labels.
    Ranks,
    /// The last hidden state. The graph also outputs what an importance matrix holds: as `WEIGHT.in_sum2`, the
    /// sums of the squares of each matmul's inputs, and for experts, as `WEIGHT.counts`, the rows that each took.
    Imatrix,
}
