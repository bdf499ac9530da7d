//! Which of a few tokens read the same part of a page, and so can share a matmul with it.

use std::ops::Range;

use super::{Attention, visible};
use crate::formats::PANEL;
use crate::simd::Isa;

pub struct Shares<'a, I> {
    attention: &'a Attention<'a, I>,
    pub tokens: Range<usize>,
    pub chunk: Range<usize>,
    /// How many of the chunk's first panels every token sees whole, in the same pages. In a long prompt, that is most.
    pub common: usize,
}

impl<'a, I: Isa> Shares<'a, I> {
    pub fn new(attention: &'a Attention<I>, tokens: Range<usize>, chunk: Range<usize>) -> Self {
        let spans = &attention.spans[tokens.clone()];
        let whole_panels = |span: &[i32; 3]| {
            let seen = visible(span, chunk.clone());
            let is_alike = attention.mask.is_none() && span[0] == spans[0][0] && seen.start == chunk.start;
            if is_alike { seen.len() / PANEL } else { 0 }
        };
        let common = spans.iter().map(whole_panels).min().unwrap_or(0);
        Self { attention, tokens, chunk, common }
    }

    /// The page that holds a position of a token's sequence.
    pub fn page(&self, token: usize, position: usize) -> usize {
        let Attention { spans, page_table, pages_per_sequence, keys, .. } = *self.attention;
        page_table[spans[token][0] as usize * pages_per_sequence + position / keys.page_len] as usize
    }

    /// Calls `work` with the rows and the page of each run of tokens that need the same of the panel at `position`.
    /// `need` says what that is, from the positions that a token sees there.
    pub fn for_each<T: PartialEq>(
        &self,
        position: usize,
        need: impl Fn(Range<usize>) -> T,
        mut work: impl FnMut(Range<usize>, usize, T),
    ) {
        let (Self { attention, tokens, .. }, panel) = (self, position..position + PANEL);
        let rows = |first: usize, end: usize| {
            (first - tokens.start) * attention.group..(end - tokens.start) * attention.group
        };
        if position < self.chunk.start + self.common * PANEL {
            return work(rows(tokens.start, tokens.end), self.page(tokens.start, position), need(panel));
        }
        let wanted =
            |token: usize| (attention.spans[token][0], attention.seen(token, panel.clone()).map(&need));
        let mut first = tokens.start;
        while first < tokens.end {
            let part = wanted(first);
            let end = (first + 1..tokens.end).find(|&token| wanted(token) != part).unwrap_or(tokens.end);
            if let (_, Some(part)) = part {
                work(rows(first, end), self.page(first, position), part);
            }
            first = end;
        }
    }
}
