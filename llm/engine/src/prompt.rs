//! What a sequence begins with: tokens, and spans of embeddings that an encoder made of a picture or a sound.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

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
    /// How much of each of the model's [adapters](kvern_models::Model::adapters) applies. If empty, their defaults do.
    pub adapter_scales: Vec<f32>,
}

/// Rows of a prompt that are embeddings, not tokens.
#[derive(Clone, Debug)]
pub struct MediaSpan {
    /// Their indices in the sequence.
    pub rows: Range<usize>,
    /// A vector of the model's [`media_width`](kvern_models::Config::media_width) for each row.
    pub embeddings: Arc<dyn Embeddings>,
    /// Names the source and its encoder. The prefix cache takes spans with one digest to have the same embeddings.
    pub digest: Digest,
    /// The rows' extent in time, height and width, for a model whose positions have those axes. Each row's position is
    /// then its place in this grid, counted from the span's own. Without it, rows take positions as tokens do.
    pub grid: Option<[usize; 3]>,
    /// Whether each row also sees the later ones of the span. If so, no step may end inside it.
    pub bidirectional: bool,
}

/// The vectors of a span. They are asked for only if the cache lacks its rows, and may be made on another thread.
pub trait Embeddings: Debug + Send + Sync {
    /// The vectors, or why there will be none. If they are pending, they are being made.
    fn poll(&self) -> Poll<Result<&[f32], &str>>;
}

impl Embeddings for Vec<f32> {
    fn poll(&self) -> Poll<Result<&[f32], &str>> {
        Poll::Ready(Ok(self))
    }
}

impl From<Vec<u32>> for Prompt {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, ..Self::default() }
    }
}

impl Prompt {
    /// The furthest index up to `end` at which a step may stop: any but one inside a bidirectional span.
    pub fn step_end(&self, end: usize) -> usize {
        self.media_at(end).filter(|span| span.bidirectional).map_or(end, |span| span.rows.start)
    }

    /// Asks for the embeddings of all rows from `start` on. Returns the first such row that must wait for its own.
    pub(crate) fn first_pending(&self, start: usize) -> Option<usize> {
        let pending =
            self.media_within(start..usize::MAX).iter().filter(|span| span.embeddings.poll().is_pending());
        pending.map(|span| span.rows.start.max(start)).min()
    }

    /// The first index at which the media of two prompts differ, if any do.
    pub(crate) fn media_part_at(&self, other: &Self) -> Option<usize> {
        let key = |span: &MediaSpan| (span.rows.clone(), span.digest, span.grid, span.bidirectional);
        let pairs = self.media.iter().zip(&other.media);
        let same = pairs.take_while(|(ours, theirs)| key(ours) == key(theirs)).count();
        [self, other].iter().filter_map(|prompt| prompt.media.get(same)).map(|span| span.rows.start).min()
    }

    /// One past the last index that a row sees, in a causal model.
    pub(crate) fn visible_end(&self, row: usize) -> usize {
        self.media_at(row).filter(|span| span.bidirectional).map_or(row + 1, |span| span.rows.end)
    }

    /// A row's position in time, height and width. A grid takes up only as many positions as its longest side.
    pub(crate) fn position(&self, row: usize) -> [usize; 3] {
        let mut saved = 0;
        for span in self.media_within(0..row + 1) {
            let Some([frames, height, width]) = span.grid else { continue };
            if span.rows.contains(&row) {
                let (start, cell) = (span.rows.start - saved, row - span.rows.start);
                return [
                    start + cell / (height * width),
                    start + cell / width % height,
                    start + cell % width,
                ];
            }
            saved += span.rows.len() - frames.max(height).max(width);
        }
        [row - saved; 3]
    }

    pub(crate) fn media_at(&self, row: usize) -> Option<&MediaSpan> {
        self.media_within(row..row + 1).first()
    }

    /// The spans that have any of these rows.
    pub(crate) fn media_within(&self, rows: Range<usize>) -> &[MediaSpan] {
        let first = self.media.partition_point(|span| span.rows.end <= rows.start);
        let end = self.media.partition_point(|span| span.rows.start < rows.end);
        &self.media[first..end.max(first)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_resumes_after_the_longest_side_of_each_grid() {
        let span = |rows, grid| MediaSpan {
            rows,
            embeddings: Arc::new(Vec::new()),
            digest: [0; 32],
            grid,
            bidirectional: true,
        };
        let media = vec![span(1..7, Some([1, 2, 3])), span(8..10, None), span(10..14, Some([2, 2, 1]))];
        let prompt = Prompt { media, ..vec![0; 15].into() };
        let positions: Vec<_> = (0..15).map(|row| prompt.position(row)).collect();
        assert_eq!(
            positions[..7],
            [[0; 3], [1, 1, 1], [1, 1, 2], [1, 1, 3], [1, 2, 1], [1, 2, 2], [1, 2, 3]]
        );
        assert_eq!(
            positions[7..],
            [[4; 3], [5; 3], [6; 3], [7, 7, 7], [7, 8, 7], [8, 7, 7], [8, 8, 7], [9; 3]]
        );
        assert_eq!([1, 2, 6, 7, 10, 11].map(|end| prompt.step_end(end)), [1, 1, 1, 7, 10, 10]);
    }
}
