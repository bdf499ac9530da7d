//! Chooses the scales and levels of blocks, for every format whose values lie on a line.
//!
//! A block is one or more groups, and a group's values are `step * level + base`. The search has three
//! parts, each of which works on 16 groups at once: [`lines`] finds each group's best step and base,
//! [`scales`] finds the storable numbers that serve best in their place, and each value then takes its
//! nearest level. No sum is reordered and no product is fused, so every processor writes the same bytes.

mod groups;
mod levels;
mod lines;
mod scales;
mod weighted;

use groups::{Groups, LANES, MAX_GROUP_LEN};
pub(crate) use levels::{Based, Centred, Levels, Listed, inverse};
pub(crate) use weighted::Weighted;

/// The values in a block that has several groups.
const LONG_BLOCK: usize = 256;
/// A long block tries one scale for every so many lines.
const LINES_PER_SCALE: usize = 8;

/// What a format can store, and how long its search may be.
pub(crate) struct Grid<L> {
    pub levels: L,
    /// 16 or 32.
    pub group_len: usize,
    /// The lowest and highest integer that multiplies a long block's scale. `None` if a block is one group.
    pub sub_scales: Option<(i8, i8)>,
    /// How far inside, and how far outside, the outermost levels a group's extremes are tried.
    pub reach: (f32, f32),
    /// The lines to try for each group: without importance, and with it.
    pub tries: (usize, usize),
}

/// How much work an encoder does.
#[derive(Clone, Copy)]
pub(crate) enum Effort<'a> {
    /// Scales come from the extremes of the values.
    Plain,
    /// Scales are searched for, with each value's importance if that is known.
    Search(Option<&'a [f32]>),
}

/// One block's numbers, for its format to pack.
pub(crate) struct Fit<'a> {
    pub scale: f32,
    /// What each of `minimums` subtracts from its group's values.
    pub min_scale: f32,
    pub sub_scales: &'a [i8],
    pub minimums: &'a [i8],
    pub levels: &'a [i8],
}

impl<L: Levels> Grid<L> {
    /// Fits whole blocks, and gives each to `pack` with its zeroed bytes.
    #[inline(always)]
    pub fn encode<const BYTES: usize>(
        &self,
        values: &[f32],
        effort: Effort,
        bytes: &mut [u8],
        pack: impl Fn(&Fit, &mut [u8; BYTES]),
    ) {
        let (tries, importance) = match effort {
            Effort::Plain => (0, None),
            Effort::Search(None) => (self.tries.0, None),
            Effort::Search(importance) => (self.tries.1, importance),
        };
        let (per_block, batch_len) = (self.per_block(), LANES * self.group_len);
        let block_len = per_block * self.group_len;
        let (mut groups, mut levels) = (Groups::new(self.group_len), [0; LANES * MAX_GROUP_LEN]);
        let batches = values.chunks(batch_len).zip(bytes.as_chunks_mut().0.chunks_mut(LANES / per_block));
        for (batch, (values, blocks)) in batches.enumerate() {
            let importance = importance.map(|all| &all[batch * batch_len..][..values.len()]);
            groups::load(&mut groups, values, importance, per_block);
            let wanted = lines::search(&groups, self, tries);
            let scales = scales::search(&groups, self, &wanted, tries / LINES_PER_SCALE);
            groups::round_all(values, self.group_len, self.levels, &scales.lines(), &mut levels);
            let [sub_scales, minimums] = [scales.sub_scale, scales.minimum].map(|all| all.map(|n| n as i8));
            for (index, block) in blocks.iter_mut().enumerate() {
                let lane = index * per_block;
                // Levels cannot hold what is not finite, so the scale passes it on.
                let is_spoilt = matches!(effort, Effort::Plain)
                    && !values[index * block_len..][..block_len]
                        .iter()
                        .fold(true, |all, value| all & value.is_finite());
                let fit = Fit {
                    scale: if is_spoilt { f32::NAN } else { scales.scale[lane] },
                    min_scale: scales.min_scale[lane],
                    sub_scales: &sub_scales[lane..][..per_block],
                    minimums: &minimums[lane..][..per_block],
                    levels: &levels[index * block_len..][..block_len],
                };
                pack(&fit, block);
            }
        }
    }

    #[inline(always)]
    fn per_block(&self) -> usize {
        if self.sub_scales.is_some() { LONG_BLOCK / self.group_len } else { 1 }
    }

    /// Minimums are never negative.
    #[inline(always)]
    fn highest_base(&self) -> f32 {
        if self.sub_scales.is_some() { 0.0 } else { f32::MAX }
    }
}

/// Points of the unit square, of which any first few are spread evenly: Martin Roberts's R2 sequence.
#[inline(always)]
fn scatter(index: usize) -> [f32; 2] {
    [0xc13f_a9a9_u32, 0x91e1_0da5].map(|stride| {
        (stride.wrapping_mul(index as u32).wrapping_add(1 << 31) >> 8) as f32 / (1 << 24) as f32
    })
}
