//! The names of what a run of a model's graph is given. A graph has only those that its layers ask for.

/// A length that comes with each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphCount {
    /// The rows of the batch.
    Tokens,
    /// The sequences that they belong to.
    Sequences,
    /// The rows whose results are wanted.
    Outputs,
    /// The rows that are embeddings, or those of an encoder's output.
    Media,
    /// In a draft head's graph, the output rows that get logits for this part of the vocabulary: all or none.
    Drafts(DraftVocabulary),
}

/// The tokens that a draft head gives logits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DraftVocabulary {
    /// The [`FrequentTokens`](crate::FrequentTokens).
    Frequent,
    /// All of them.
    Whole,
}

impl DraftVocabulary {
    /// The name of those logits among the graph's outputs.
    pub fn output(self) -> &'static str {
        match self {
            Self::Frequent => "frequent_logits",
            Self::Whole => "logits",
        }
    }
}

/// An input, which is `I32` unless it says otherwise.
///
/// Those of a pool of pages carry the length of its window, or `None` for the layers that see every token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GraphInput {
    /// `[tokens]`: the token of each row.
    Ids,
    /// `[tokens]`: the position of each row along an axis: time, height or width. Text has the same along all three.
    /// It need not be the row's index in the cache.
    Positions(usize),
    /// `[tokens]`: the segment that each row is in.
    Segments,
    /// `[tokens, len]` of `F32`: in a draft head's graph, the hidden state of the token before each row's.
    Hidden(usize),
    /// `[tokens, len]` of `F32`: how much of each of the model's adapters applies to each row.
    AdapterScales(usize),
    /// `[outputs]`: the rows whose results are wanted.
    OutputRows,
    /// `[tokens]`: where each row is cached, as `page * page_len + slot`.
    Slots(Option<usize>),
    /// `[tokens, 3]`: each row's row of the page table, the first index that it sees, and one past the last.
    Spans(Option<usize>),
    /// `[sequences, pages_per_sequence]`: each sequence's pages.
    PageTable(Option<usize>),
    /// `[tokens, 2]`: the [`Slot`](kvern_graph::Slot) of recurrent state to load before each row, and that to save to.
    StateSlots,
    /// `[tokens, heads]`: what the model's [`NgramHash`](crate::NgramHash) gives for each row.
    NgramRows,
    /// `[tokens]`: 1 for a row that is a token, and 0 for one that is an embedding.
    IsToken,
    /// `[media]`: the rows that are embeddings.
    MediaRows,
    /// `[media, media_width]` of `F32`: those embeddings.
    MediaEmbeddings,
    /// `[tokens, len]` of `F32`: in an encoder's graph, what each row is made from, such as the pixels of a patch.
    Features(usize),
    /// `[2]`: the position of a picture's bottom right patch, along height and width.
    LastPlace,
    /// `[outputs, len]`: the rows that merge into each row of an encoder's output.
    Groups(usize),
    /// `[bands, 2 × source_len]` of `F32`: what a speech encoder reads.
    Spectrogram(usize),
    /// `[media, width]` of `F32`: the encoder's output, in the first run that attends to it. Later runs have no such rows.
    Source,
    /// `[media]`: where each of those rows is cached.
    SourceSlots,
    /// `[tokens, 3]`: as [`Spans`](Self::Spans), over those rows.
    SourceSpans,
    /// `[1, pages]`: their pages.
    SourcePages,
}

impl GraphCount {
    /// The count with this name in a graph.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Tokens, Self::Sequences, Self::Outputs, Self::Media]
            .into_iter()
            .chain([DraftVocabulary::Frequent, DraftVocabulary::Whole].map(Self::Drafts))
            .find(|count| count.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tokens => "tokens",
            Self::Sequences => "sequences",
            Self::Outputs => "outputs",
            Self::Media => "media",
            Self::Drafts(DraftVocabulary::Frequent) => "frequent_drafts",
            Self::Drafts(DraftVocabulary::Whole) => "whole_drafts",
        }
    }
}

impl GraphInput {
    /// The axes of a position.
    pub const AXES: usize = 3;

    /// The input with this name in a graph.
    ///
    /// ```
    /// use kvern_models::GraphInput;
    ///
    /// assert_eq!(GraphInput::from_name("slots"), Some(GraphInput::Slots(None)));
    /// assert_eq!(GraphInput::from_name("slots.512"), Some(GraphInput::Slots(Some(512))));
    /// ```
    pub fn from_name(name: &str) -> Option<Self> {
        let number = name.split_once('.').and_then(|(_, number)| number.parse().ok());
        let candidates = [
            Self::Ids,
            Self::Positions(number.unwrap_or(0)),
            Self::Segments,
            Self::Hidden(number.unwrap_or(0)),
            Self::AdapterScales(number.unwrap_or(0)),
            Self::OutputRows,
            Self::Slots(number),
            Self::Spans(number),
            Self::PageTable(number),
            Self::StateSlots,
            Self::NgramRows,
            Self::IsToken,
            Self::MediaRows,
            Self::MediaEmbeddings,
            Self::Features(number.unwrap_or(0)),
            Self::LastPlace,
            Self::Groups(number.unwrap_or(0)),
            Self::Spectrogram(number.unwrap_or(0)),
            Self::Source,
            Self::SourceSlots,
            Self::SourceSpans,
            Self::SourcePages,
        ];
        candidates.into_iter().find(|input| input.name() == name)
    }

    pub(crate) fn name(self) -> String {
        let (name, number) = match self {
            Self::Ids => ("ids", None),
            Self::Positions(0) => ("positions", None),
            Self::Positions(axis) => ("positions", Some(axis)),
            Self::Segments => ("segments", None),
            Self::Hidden(len) => ("hidden", Some(len)),
            Self::AdapterScales(len) => ("adapter_scales", Some(len)),
            Self::OutputRows => ("output_rows", None),
            Self::Slots(window) => ("slots", window),
            Self::Spans(window) => ("spans", window),
            Self::PageTable(window) => ("page_table", window),
            Self::StateSlots => ("state_slots", None),
            Self::NgramRows => ("ngram_rows", None),
            Self::IsToken => ("is_token", None),
            Self::MediaRows => ("media_rows", None),
            Self::MediaEmbeddings => ("media_embeddings", None),
            Self::Features(len) => ("features", Some(len)),
            Self::LastPlace => ("last_place", None),
            Self::Groups(len) => ("groups", Some(len)),
            Self::Spectrogram(bands) => ("spectrogram", Some(bands)),
            Self::Source => ("source", None),
            Self::SourceSlots => ("source_slots", None),
            Self::SourceSpans => ("source_spans", None),
            Self::SourcePages => ("source_pages", None),
        };
        number.map_or(name.into(), |number| format!("{name}.{number}"))
    }
}
