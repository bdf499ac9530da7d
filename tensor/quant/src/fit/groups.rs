//! Groups of values side by side, one to a vector lane, and the passes over them.

use multiversion::multiversion;

use super::levels::{Levels, ROUNDER, inverse, max, min};

pub(super) const LANES: usize = 16;
pub(super) const MAX_GROUP_LEN: usize = 32;
/// What a value of no importance counts for, as a share of its block, so that it is still stored well.
pub(super) const LEAST_WEIGHT: f32 = 1e-6;

/// A number for each group.
pub(super) type Lanes = [f32; LANES];

/// Like `array::from_fn`, but sure to be inlined, and so compiled for its caller's instruction set.
#[inline(always)]
pub(super) fn lanes(mut number: impl FnMut(usize) -> f32) -> Lanes {
    let mut numbers = [0.0; LANES];
    for (lane, slot) in numbers.iter_mut().enumerate() {
        *slot = number(lane);
    }
    numbers
}

/// For each group, the line `step * level + base` that its values are rounded to.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub step: Lanes,
    pub base: Lanes,
}

/// Weighted sums over each group. A miss is the distance from a value's level to the value, in steps.
#[derive(Default)]
pub(super) struct Sums {
    pub miss_miss: Lanes,
    pub miss_level: Lanes,
    pub level_level: Lanes,
    pub miss: Lanes,
    pub level: Lanes,
}

#[repr(align(64))]
pub(super) struct Groups {
    /// Row `i` holds the `i`th value of each group.
    values: [Lanes; MAX_GROUP_LEN],
    /// What each value's squared error counts for.
    weights: [Lanes; MAX_GROUP_LEN],
    len: usize,
    pub lowest: Lanes,
    pub highest: Lanes,
    /// The sum of each group's weights.
    pub weight: Lanes,
}

impl Groups {
    pub fn new(len: usize) -> Self {
        let [zeros, ones] = [0.0, 1.0].map(|number| [[number; LANES]; MAX_GROUP_LEN]);
        Self {
            values: zeros,
            weights: ones,
            len,
            lowest: zeros[0],
            highest: zeros[0],
            weight: [len as f32; LANES],
        }
    }

    #[inline(always)]
    fn rows(&self) -> impl Iterator<Item = (&Lanes, &Lanes)> {
        self.values[..self.len].iter().zip(&self.weights)
    }
}

/// Takes up to [`LANES`] groups. Their weights stay as they are unless `importance` is given.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub(super) fn load(groups: &mut Groups, values: &[f32], importance: Option<&[f32]>, per_block: usize) {
    spread(values, &mut groups.values[..groups.len]);
    let (mut lowest, mut highest) = ([f32::MAX; LANES], [f32::MIN; LANES]);
    for (values, _) in groups.rows() {
        lowest = lanes(|lane| min(values[lane], lowest[lane]));
        highest = lanes(|lane| max(values[lane], highest[lane]));
    }
    (groups.lowest, groups.highest) = (lowest, highest);

    let Some(importance) = importance else { return };
    let weights = &mut groups.weights[..groups.len];
    spread(importance, weights);
    let total = sum_blocks(sum_rows(weights), per_block);
    let share = lanes(|lane| inverse(total[lane]));
    for row in weights.iter_mut() {
        *row = lanes(|lane| row[lane] * share[lane] + LEAST_WEIGHT);
    }
    groups.weight = sum_rows(weights);
}

#[inline(always)]
fn sum_rows(rows: &[Lanes]) -> Lanes {
    let mut sums = [0.0; LANES];
    for row in rows {
        sums = lanes(|lane| sums[lane] + row[lane]);
    }
    sums
}

/// Puts whole groups side by side. Zeros fill the spare lanes.
#[inline(always)]
fn spread(groups: &[f32], rows: &mut [Lanes]) {
    let (rows, mut spare) = (rows.as_flattened_mut(), [0.0; LANES * MAX_GROUP_LEN]);
    let spare = &mut spare[..rows.len()];
    if groups.len() == rows.len() {
        riffle(groups, spare);
    } else {
        rows[..groups.len()].copy_from_slice(groups);
        rows[groups.len()..].fill(0.0);
        riffle(rows, spare);
    }
    riffle(spare, rows);
    riffle(rows, spare);
    riffle(spare, rows);
}

/// Interleaves the two halves of `from`. Doing so `n` times transposes a matrix of `2ⁿ` rows, in vector code.
#[inline(always)]
fn riffle(from: &[f32], to: &mut [f32]) {
    let (first, second) = from.split_at(from.len() / 2);
    for ((pair, &a), &b) in to.as_chunks_mut().0.iter_mut().zip(first).zip(second) {
        *pair = [a, b];
    }
}

/// Gives each group the sum over its block.
#[inline(always)]
pub(super) fn sum_blocks(mut numbers: Lanes, per_block: usize) -> Lanes {
    if per_block > 1 {
        for block in numbers.chunks_exact_mut(per_block) {
            block.fill(block.iter().sum());
        }
    }
    numbers
}

/// What a least-squares fit needs to know of the levels that `lines` give.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub(super) fn sums<L: Levels>(groups: &Groups, levels: L, lines: &Lines) -> Sums {
    let per_step = lanes(|lane| inverse(lines.step[lane]));
    let mut sums = Sums::default();
    for (values, weights) in groups.rows() {
        for lane in 0..LANES {
            let position = above_base::<L>(values[lane], lines.base[lane]) * per_step[lane];
            let level = levels.nearest(position);
            let miss = position - level;
            let (weighted_miss, weighted_level) = (weights[lane] * miss, weights[lane] * level);
            sums.miss_miss[lane] += weighted_miss * miss;
            sums.miss_level[lane] += weighted_miss * level;
            sums.level_level[lane] += weighted_level * level;
            if L::HAS_BASE {
                sums.miss[lane] += weighted_miss;
                sums.level[lane] += weighted_level;
            }
        }
    }
    sums
}

/// Each group's weighted squared error under `lines`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub(super) fn errors<L: Levels>(groups: &Groups, levels: L, lines: &Lines) -> Lanes {
    let per_step = lanes(|lane| inverse(lines.step[lane]));
    let mut errors = [0.0; LANES];
    for (values, weights) in groups.rows() {
        for lane in 0..LANES {
            let value = above_base::<L>(values[lane], lines.base[lane]);
            let error = value - lines.step[lane] * levels.nearest(value * per_step[lane]);
            errors[lane] += weights[lane] * error * error;
        }
    }
    errors
}

/// Writes the level of each of `values`, which are whole groups of `len`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub(super) fn round_all<L: Levels>(values: &[f32], len: usize, levels: L, lines: &Lines, out: &mut [i8]) {
    // With a copy of its line beside each value, this is one flat loop.
    let inverses = lanes(|lane| inverse(lines.step[lane]));
    let [mut per_step, mut base] = [[[0.0; LANES]; MAX_GROUP_LEN]; 2];
    for row in 0..len {
        let lane = if len == LANES { row } else { row / 2 };
        (per_step[row], base[row]) = ([inverses[lane]; LANES], [lines.base[lane]; LANES]);
    }
    let lines = per_step.as_flattened().iter().zip(base.as_flattened());
    for ((level, &value), (&per_step, &base)) in out.iter_mut().zip(values).zip(lines) {
        *level = (levels.nearest(above_base::<L>(value, base) * per_step) + ROUNDER).to_bits() as i8;
    }
}

#[inline(always)]
fn above_base<L: Levels>(value: f32, base: f32) -> f32 {
    if L::HAS_BASE { value - base } else { value }
}
