//! The loop that both kinds of BPE share: join neighbouring symbols, best pair first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Marks a byte at which no symbol starts.
const NONE: usize = usize::MAX;

/// Memory that one word after another reuses.
#[derive(Default)]
pub struct Joiner {
    /// By the byte at which a symbol starts: where it ends, and where the one before it starts.
    end: Vec<usize>,
    previous: Vec<usize>,
    /// Pairs that could join, as (rank, start, end).
    pairs: BinaryHeap<Reverse<(u32, usize, usize)>>,
}

impl Joiner {
    /// Cuts `word` into characters, joins them, and yields the symbols that remain, in n log n time.
    ///
    /// `rank` takes two neighbours as one string and the place where they meet. The lowest rank joins
    /// first, and the leftmost pair among equals.
    pub fn symbols<'a>(
        &'a mut self,
        word: &'a str,
        mut rank: impl FnMut(&str, usize) -> Option<u32>,
    ) -> impl Iterator<Item = &'a str> {
        let Self { end, previous, pairs } = self;
        for links in [&mut *end, &mut *previous] {
            links.clear();
            links.resize(word.len() + 1, NONE);
        }
        for (start, character) in word.char_indices() {
            end[start] = start + character.len_utf8();
            previous[end[start]] = start;
        }

        let mut pair_at = |start: usize, end: &[usize]| {
            let middle = *end.get(start)?;
            let joined = word.get(start..end[middle])?;
            Some(Reverse((rank(joined, middle - start)?, start, end[middle])))
        };
        pairs.extend(word.char_indices().filter_map(|(start, _)| pair_at(start, end)));
        while let Some(Reverse((_, start, pair_end))) = pairs.pop() {
            let middle = end[start];
            let still_a_pair = end.get(middle) == Some(&pair_end);
            if still_a_pair {
                (end[start], end[middle], previous[pair_end]) = (pair_end, NONE, start);
                pairs.extend([previous[start], start].into_iter().filter_map(|start| pair_at(start, end)));
            }
        }

        let mut start = 0;
        std::iter::from_fn(move || {
            let symbol = word.get(start..end[start])?;
            start += symbol.len();
            Some(symbol)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(joined: &str, middle: usize) -> Option<u32> {
        let hash = joined.bytes().fold(middle as u32, |hash, byte| (hash * 31 + u32::from(byte)) % 1009);
        (hash % 3 != 0).then_some(hash % 7)
    }

    fn by_definition(word: &str) -> Vec<String> {
        let mut symbols: Vec<String> = word.chars().map(String::from).collect();
        loop {
            let ranks = symbols.windows(2).map(|pair| rank(&pair.concat(), pair[0].len()));
            let Some((_, best)) = ranks.enumerate().filter_map(|(at, rank)| Some((rank?, at))).min() else {
                return symbols;
            };
            let right = symbols.remove(best + 1);
            symbols[best] += &right;
        }
    }

    #[test]
    fn a_long_run_ranks_at_most_three_pairs_for_each_character() {
        let (word, mut ranked) = ("A".repeat(100_000), 0);
        let doubling = |joined: &str, middle| {
            ranked += 1;
            (joined.len() == 2 * middle && middle <= 16).then_some(middle as u32)
        };
        assert_eq!(Joiner::default().symbols(&word, doubling).count(), word.len() / 32);
        assert!(ranked <= 3 * word.len(), "{ranked}");
    }

    #[test]
    fn the_heap_joins_what_a_full_search_joins() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut joiner = Joiner::default();
        for _ in 0..2000 {
            let word: String =
                (0..random.usize(..20)).map(|_| ['a', 'b', 'é', '🦀'][random.usize(..4)]).collect();
            assert_eq!(joiner.symbols(&word, rank).collect::<Vec<_>>(), by_definition(&word), "{word}");
        }
    }
}
