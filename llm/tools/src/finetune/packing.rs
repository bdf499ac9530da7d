//! Packs examples into the rows of steps, so that little of a step is padding.

use std::collections::VecDeque;

use super::data::Example;

/// How far past an example that does not fit a row others are sought that do.
const LOOK_AHEAD: usize = 16;
/// Attention takes time by the square of a row's length, and shorter rows than this would end in too much padding.
const LEAST_ROW_LEN: usize = 256;

/// The shape of every step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rows {
    pub count: usize,
    pub len: usize,
}

/// For each row of a step, the indices of its examples.
pub(super) type Packed = Vec<Vec<usize>>;

impl Example {
    /// The last token is only predicted.
    pub(super) fn input_len(&self) -> usize {
        self.tokens.len() - 1
    }

    pub(super) fn learnt_len(&self) -> usize {
        self.learnt.iter().filter(|&&is_learnt| is_learnt).count()
    }
}

impl Rows {
    pub fn new(examples: &[Example], batch_tokens: usize) -> Self {
        let longest = examples.iter().map(Example::input_len).max().unwrap_or(1);
        let count = (batch_tokens / longest.max(LEAST_ROW_LEN)).max(1);
        Self { count, len: longest.max(batch_tokens / count) }
    }

    /// The steps of one pass over the examples in this order.
    pub fn pack(self, examples: &[Example], order: impl IntoIterator<Item = usize>) -> Vec<Packed> {
        let (mut waiting, mut rows) = (VecDeque::from_iter(order), Vec::new());
        while !waiting.is_empty() {
            let (mut row, mut room) = (Vec::new(), self.len);
            while let Some(at) =
                waiting.iter().take(LOOK_AHEAD).position(|&index| examples[index].input_len() <= room)
            {
                room -= examples[waiting[at]].input_len();
                row.extend(waiting.remove(at));
            }
            rows.push(row);
        }
        rows.chunks(self.count).map(Vec::from).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_packed_once_and_no_row_overflows() {
        let mut rng = fastrand::Rng::with_seed(1);
        let example = |len| Example { tokens: vec![0; len], learnt: vec![true; len] };
        let examples = Vec::from_iter((0..500).map(|_| example(rng.usize(2..120))));
        let rows = Rows::new(&examples, 600);
        assert_eq!(rows, Rows { count: 2, len: 300 });
        let packed = rows.pack(&examples, 0..500).concat();
        let lens = Vec::from_iter(
            packed.iter().map(|row| row.iter().map(|&at| examples[at].input_len()).sum::<usize>()),
        );
        assert!(lens.iter().all(|&len| len <= 300) && lens.iter().sum::<usize>() > 280 * lens.len());
        let mut all = packed.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..500));
    }
}
