//! Turns lines into the numbers that blocks store.

use multiversion::multiversion;

use super::groups::{Groups, LANES, Lanes, Lines, errors, lanes, sum_blocks};
use super::levels::{Levels, clamp, inverse, round, to_half};
use super::{Grid, scatter};

/// How far below its limit the largest integer of a block may be, as a share of that limit.
const SLACK: f32 = 0.12;
/// Added to a sub-scale and a minimum, these give the integers on both sides of each.
const LEANS: [[f32; 2]; 4] = [[-0.5, -0.5], [0.5, 0.5], [-0.5, 0.5], [0.5, -0.5]];

/// A group's step is `scale * sub_scale`, and its base is `-min_scale * minimum`. The scales have half
/// precision and are the same for all groups of a block. The other two are integers.
#[derive(Clone, Copy)]
pub(super) struct Scales {
    pub scale: Lanes,
    pub min_scale: Lanes,
    pub sub_scale: Lanes,
    pub minimum: Lanes,
}

impl Scales {
    #[inline(always)]
    pub fn lines(&self) -> Lines {
        Lines {
            step: lanes(|lane| self.scale[lane] * self.sub_scale[lane]),
            base: lanes(|lane| -self.min_scale[lane] * self.minimum[lane]),
        }
    }

    /// Takes `other`'s numbers for the groups where its error is less.
    #[inline(always)]
    fn improve(&mut self, least: &mut Lanes, other: &Self, errors: &Lanes) {
        let pick = |old: &Lanes, new: &Lanes| {
            lanes(|lane| if errors[lane] < least[lane] { new[lane] } else { old[lane] })
        };
        *self = Self {
            scale: pick(&self.scale, &other.scale),
            min_scale: pick(&self.min_scale, &other.min_scale),
            sub_scale: pick(&self.sub_scale, &other.sub_scale),
            minimum: pick(&self.minimum, &other.minimum),
        };
        *least = pick(least, errors);
    }
}

/// Tries some scales for each block, and under each the integers around those that its groups want.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub(super) fn search<L: Levels>(groups: &Groups, grid: &Grid<L>, wanted: &Lines, tries: usize) -> Scales {
    let drops = lanes(|lane| -wanted.base[lane]);
    let Some((low, high)) = grid.sub_scales.map(|(low, high)| (f32::from(low), f32::from(high))) else {
        let (scale, min_scale) =
            (lanes(|lane| to_half(wanted.step[lane])), lanes(|lane| to_half(drops[lane])));
        return Scales { scale, min_scale, sub_scale: [1.0; LANES], minimum: [1.0; LANES] };
    };
    let (largest_step, largest_drop) =
        (extremes(wanted.step, grid.per_block()), extremes(drops, grid.per_block()));
    let middle = grid.levels.ends().1 / 2.0;
    let candidate = |attempt: usize, leans: [f32; 2]| {
        let end = if low < 0.0 { low } else { high };
        let ends = scatter(attempt).map(|share| if attempt == 0 { end } else { end * (1.0 - SLACK * share) });
        let scale = lanes(|lane| to_half(largest_step[lane] / ends[0]));
        let min_scale = lanes(|lane| to_half(largest_drop[lane] / ends[1]));
        let integer =
            |value: f32, scale: f32, lean: f32| round(clamp(value * inverse(scale) + lean, low, high));
        let sub_scale = lanes(|lane| integer(wanted.step[lane], scale[lane], leans[0]));
        let minimum = lanes(|lane| {
            // A line whose step was rounded turns about its middle.
            let drop = drops[lane] + (scale[lane] * sub_scale[lane] - wanted.step[lane]) * middle;
            integer(drop, min_scale[lane], leans[1])
        });
        Scales { scale, min_scale, sub_scale, minimum }
    };

    let plain = candidate(0, [0.0; 2]);
    let (mut best, mut least) = (plain, [f32::MAX; LANES]);
    for attempt in 0..tries {
        let (mut nearby, mut nearby_errors) = (plain, [f32::INFINITY; LANES]);
        for &leans in &LEANS[..if L::HAS_BASE { 4 } else { 2 }] {
            let scales = candidate(attempt, leans);
            nearby.improve(&mut nearby_errors, &scales, &errors(groups, grid.levels, &scales.lines()));
        }
        best.improve(&mut least, &nearby, &sum_blocks(nearby_errors, grid.per_block()));
    }
    best
}

/// Gives each group the number of largest magnitude in its block.
fn extremes(mut numbers: Lanes, per_block: usize) -> Lanes {
    for block in numbers.chunks_exact_mut(per_block) {
        block.fill(crate::formats::extreme(block));
    }
    numbers
}
