//! What a sequence begins with: tokens, and spans of embeddings that an encoder made of a picture or a sound.

use std::ops::Range;
use std::sync::Arc;

/// Divides the prefix cache: a sequence reuses only what was computed with its own salt.
pub type Salt = [u8; 32];

/// A cryptographic hash.
pub type Digest = [u8; 32];

/// The tokens that a sequence begins with, and all else that its cache depends on.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// The token at each index of the sequence. Those under a media span are the model's placeholders.
    pub tokens: Vec<u32>,
    /// In order, and not overlapping.
    pub media: Vec<MediaSpan>,
    /// Where the second text of a pair starts, for a model that tells the two apart.
    pub second_segment: Option<usize>,
    /// Keeps its cache apart from that of prompts with another.
    pub salt: Salt,
    /// Names any adapters that change the weights for this prompt, with their scales.
    pub adapter: Option<Digest>,
}

/// Rows of a prompt that are embeddings, not tokens.
#[derive(Clone, Debug)]
pub struct MediaSpan {
    /// Their indices in the sequence.
    pub rows: Range<usize>,
    /// A vector of the model's width for each row.
    pub embeddings: Arc<[f32]>,
    /// Names the source and its encoder. The prefix cache takes spans with one digest to have the same embeddings.
    pub digest: Digest,
    /// Each row's position in time, height and width, counted from the span's own. The text then resumes one past the
    /// greatest. Without these, the rows take positions as tokens do.
    pub positions: Option<Arc<[[u32; 3]]>>,
    /// Whether each row also sees the later ones of the span. If so, no step may end inside it.
    pub bidirectional: bool,
}

impl From<Vec<u32>> for Prompt {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, ..Self::default() }
    }
}

impl Prompt {
    /// The spans that have any of these rows.
    pub(crate) fn media_within(&self, rows: Range<usize>) -> &[MediaSpan] {
        let first = self.media.partition_point(|span| span.rows.end <= rows.start);
        let end = self.media.partition_point(|span| span.rows.start < rows.end);
        &self.media[first..end.max(first)]
    }
}
