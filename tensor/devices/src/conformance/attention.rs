//! A graph that writes sequences to shuffled pages and attends over them.

use kvern_graph::{PageMap, Scoring, Tensor};
use kvern_quant::DType;

use super::sample::Draft;

/// The length of the keys by which blocks are selected.
const INDEX_DIM: usize = 32;

#[derive(Clone, Copy)]
pub struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    pub page_len: usize,
    /// The most positions that a token sees.
    pub window: usize,
    /// Whether a token sees none after itself.
    pub causal: bool,
    /// Whether scores have a soft cap, and heads have sinks.
    pub capped: bool,
    /// Whether each value is the start of its key.
    pub latent: bool,
    /// The positions in a block, and how many blocks a token selects, if not all.
    pub sparse: Option<(usize, usize)>,
    /// For each sequence, how many tokens come before those that have queries, and how many those are.
    pub sequences: &'static [(usize, usize)],
}

impl Attention {
    /// Every slot that no token sees holds NaN, so a kernel fails if it merely gives one no weight, and the
    /// table names no page that none sees. Two sets of queries read the keys and values, which have these types.
    pub fn build<'g>(self, d: &'g Draft, [key_type, value_type]: [DType; 2]) -> Tensor<'g> {
        let longest = self.sequences.iter().map(|(old, new)| old + new).max().unwrap_or(1);
        let (pages_each, sequences) = (longest.div_ceil(self.page_len), self.sequences.len());
        let (table, positions) = (d.shuffled(sequences * pages_each), pages_each * self.page_len);

        let (mut spans, mut seen) = (Vec::new(), vec![false; sequences * positions]);
        for (sequence, &(old, new)) in self.sequences.iter().enumerate() {
            for position in old..old + new {
                let start = (position + 1).saturating_sub(self.window);
                let end = if self.causal { position + 1 } else { old + new };
                seen[sequence * positions..][start..end].fill(true);
                spans.extend([sequence, start, end].map(|field| field as i32));
            }
        }
        let page_len = self.page_len as i32;
        let slots = table.iter().flat_map(|page| page * page_len..(page + 1) * page_len).collect();
        let (written, tokens) = (d.count(seen.len()), d.count(spans.len() / 3));
        let slots = d.indices([written], slots);
        let write = |heads: usize, dim: usize, dtype: DType| {
            let noise = away_from_ties(d, dtype, seen.len() * heads * dim);
            let element = |at: usize| if seen[at / dim / heads] { noise[at] } else { f32::NAN };
            let pages = d.builder.pages(&d.name(), dtype, [table.len(), heads, self.page_len, dim]);
            pages.write_rows(d.floats((written, heads, dim), element), slots)
        };
        let keys = write(self.kv_heads, self.key_dim, key_type);
        let values = (!self.latent).then(|| write(self.kv_heads, self.value_dim, value_type));
        let block_keys = self.sparse.map(|_| write(1, INDEX_DIM, key_type));
        let entries = table.iter().zip(seen.chunks(self.page_len));
        let table = entries.map(|(&page, seen)| if seen.contains(&true) { page } else { i32::MAX }).collect();
        let (spans, page_table) = (d.indices((tokens, 3), spans), d.indices([sequences, pages_each], table));
        let (map, mut plain) = (PageMap { spans, page_table }, Scoring::new(0.3));
        if let Some((block_keys, (block_len, kept))) = block_keys.zip(self.sparse) {
            // With two heads, a quarter of the blocks tie at a score of zero.
            let mask = d.noise((tokens, 2, INDEX_DIM)).select_blocks(block_keys, map, block_len, kept);
            plain = plain.sparse(mask, block_len);
        }
        let scoring =
            if self.capped { plain.soft_cap(4.0).sinks(d.noise([self.heads]) + 4.0) } else { plain };
        let attend = |heads: usize, scoring: Scoring<'g>| {
            let queries = d.noise((tokens, heads, self.key_dim));
            match values {
                Some(values) => queries.paged_attention(keys, values, map, scoring),
                None => queries.latent_attention(keys, self.value_dim, map, scoring),
            }
        };
        attend(self.heads, scoring).concat(attend(self.kv_heads, plain), 1)
    }
}

/// Numbers from −1 to 1 that round to the same levels where division is a little inexact, as on GPUs.
fn away_from_ties(d: &Draft, dtype: DType, len: usize) -> Vec<f32> {
    let noise: Vec<f32> = (0..len).map(|_| d.random()).collect();
    if !dtype.is_quantised() {
        return noise;
    }
    let rounded = dtype.decode_to_vec(&dtype.encode_to_vec(&noise));
    rounded.iter().zip(noise).map(|(rounded, exact)| rounded + 0.4 * (exact - rounded)).collect()
}
