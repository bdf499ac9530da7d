//! The hash by which the n-grams that end at a token pick rows of a table of embeddings.

use crate::bounds::MAX_HEADS;
use crate::error::Fault;
use crate::keys::Keys;

/// The most tokens in an n-gram.
const MAX_NGRAM: usize = 16;

/// Each n-gram, from two tokens to the longest, has several heads, and each head its own range of rows.
#[derive(Clone, Debug)]
pub struct NgramHash {
    /// For the token itself, and each before it.
    multipliers: Vec<u64>,
    /// The first row of each head, and how many it has.
    ranges: Vec<(u64, u64)>,
    /// The token that ends a document. It also stands for all tokens before it.
    separator: u32,
    /// The rows of the table, which may be padded.
    pub(crate) table_rows: usize,
}

impl NgramHash {
    pub(crate) fn read(keys: Keys) -> Result<Self, Fault> {
        let longest = keys.count("ple.ngram_size", MAX_NGRAM, None)?;
        if longest < 2 {
            return Err(keys.invalid("ple.ngram_size", "at least 2").into());
        }
        let heads = (longest - 1) * keys.count("ple.heads_per_ngram", MAX_HEADS, None)?;
        let list = |key: &str, len: usize| {
            let list = keys.get::<Vec<u64>>(key)?.filter(|list| list.len() == len);
            list.ok_or_else(|| keys.invalid(key, format!("a list of {len} numbers")))
        };
        const SIZES: &str = "ple.head_vocab_sizes";
        let ranges: Vec<_> = list("ple.head_offsets", heads)?.into_iter().zip(list(SIZES, heads)?).collect();
        let end = ranges.iter().map(|&(first, len)| first.saturating_add(len)).max().unwrap_or(0);
        if end > i32::MAX as u64 || ranges.iter().any(|&(_, len)| len == 0) {
            return Err(keys.invalid(SIZES, format!("positive, with no row past {}", i32::MAX)).into());
        }
        Ok(Self {
            multipliers: list("ple.layer_multipliers", longest)?,
            ranges,
            separator: keys.metadata.require(&keys.name("ple.eos_token_id"))?,
            table_rows: end as usize,
        })
    }

    pub(crate) fn heads(&self) -> usize {
        self.ranges.len()
    }

    pub(crate) fn longest(&self) -> usize {
        self.multipliers.len()
    }

    /// Appends the row of each head for a token, given the tokens `before` it from the nearest on.
    pub fn push_rows(&self, token: u32, before: impl Iterator<Item = u32>, rows: &mut Vec<i32>) {
        let mut before = before.take_while(|&earlier| earlier != self.separator).fuse();
        let mut hash = u64::from(token).wrapping_mul(self.multipliers[0]);
        let each_length = self.ranges.chunks(self.heads() / (self.longest() - 1));
        for (&multiplier, ranges) in self.multipliers[1..].iter().zip(each_length) {
            hash ^= u64::from(before.next().unwrap_or(self.separator)).wrapping_mul(multiplier);
            rows.extend(ranges.iter().map(|&(first, len)| (first + hash % len) as i32));
        }
    }
}
