//! The loop that both kinds of BPE share: join neighbouring symbols, best pair first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

/// Marks a byte at which no symbol starts.
const NONE: usize = usize::MAX;

/// How much of a long word is joined at a time, since that takes 40 bytes for each of its own.
const WINDOW_BYTES: usize = 1 << 12;

/// Memory that one word after another reuses.
#[derive(Default)]
pub struct Joiner {
    links: Links,
    /// Whether a symbol starts at each byte of the word, and at its end.
    cuts: Vec<bool>,
}

#[derive(Default)]
struct Links {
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
        rank: impl FnMut(&str, usize) -> Option<u32>,
    ) -> impl Iterator<Item = &'a str> {
        self.cut(word, WINDOW_BYTES, rank);
        let (cuts, mut start) = (&self.cuts, 0);
        (1..=word.len())
            .filter(move |&end| cuts[end])
            .map(move |end| &word[mem::replace(&mut start, end)..end])
    }

    /// Fills `cuts`, a window at a time.
    ///
    /// Symbols are BPE's result exactly if each two neighbours are its result for their own text. So a window
    /// that starts at an earlier symbol, and finds that symbol again, continues the result. If it does not,
    /// the new text has changed what came before, and the window grows both ways.
    fn cut(&mut self, word: &str, mut window: usize, mut rank: impl FnMut(&str, usize) -> Option<u32>) {
        let Self { links, cuts } = self;
        cuts.clear();
        cuts.resize(word.len() + 1, false);
        let (mut done, mut joined): (usize, &str) = (0, "");
        while done < word.len() {
            let overlap = window.div_ceil(8);
            let start = cuts[..=done.saturating_sub(overlap)].iter().rposition(|&cut| cut).unwrap_or(0);
            let end = word.ceil_char_boundary(done + window);
            // In a long run of one letter, each window is the last again.
            if mem::replace(&mut joined, &word[start..end]) != joined {
                links.join(joined, &mut rank);
            }
            if start > 0 && (start + 1..=done).find(|&at| cuts[at]) != Some(start + links.end[0]) {
                window *= 2;
                continue;
            }
            for (cut, &symbol_end) in cuts[start..end].iter_mut().zip(&links.end) {
                *cut = symbol_end != NONE;
            }
            (cuts[end], done) = (true, end);
        }
    }
}

impl Links {
    fn join(&mut self, word: &str, mut rank: impl FnMut(&str, usize) -> Option<u32>) {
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
    fn a_long_run_takes_the_work_of_a_few_windows_and_the_memory_of_one() {
        let (word, mut ranked) = ("A".repeat(100_000), 0);
        let doubling = |joined: &str, middle| {
            ranked += 1;
            (joined.len() == 2 * middle && middle <= 16).then_some(middle as u32)
        };
        let mut joiner = Joiner::default();
        assert_eq!(joiner.symbols(&word, doubling).count(), word.len() / 32);
        assert!(ranked <= 16 * WINDOW_BYTES, "{ranked}");
        assert!(joiner.links.end.capacity() < 4 * WINDOW_BYTES);
    }

    fn cuts(word: &str, window: usize, rank: impl FnMut(&str, usize) -> Option<u32>) -> Vec<bool> {
        let mut joiner = Joiner::default();
        joiner.cut(word, window, rank);
        joiner.cuts
    }

    #[test]
    fn windows_of_any_size_give_the_same_symbols() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let (len, letters) = (random.usize(..200), random.usize(1..=4));
            let word: String = (0..len).map(|_| ['a', 'b', 'é', '🦀'][random.usize(..letters)]).collect();
            assert_eq!(cuts(&word, random.usize(1..40), rank), cuts(&word, WINDOW_BYTES, rank), "{word}");
        }
    }

    #[test]
    fn the_last_character_can_decide_every_pair_before_it() {
        let from_the_right = |joined: &str, middle: usize| {
            let second = joined[middle..].chars().next()?;
            (joined.chars().count() == 2).then(|| u32::MAX - u32::from(second))
        };
        for len in [500, 501] {
            let word: String = ('\u{4e00}'..).take(len).collect();
            assert_eq!(cuts(&word, 12, from_the_right), cuts(&word, WINDOW_BYTES, from_the_right));
        }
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
