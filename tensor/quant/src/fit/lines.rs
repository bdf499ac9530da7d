//! Finds each group's best line, as if it could be stored exactly.

use multiversion::multiversion;

use super::groups::{Groups, LANES, Lines, Sums, lanes, sums};
use super::levels::{Levels, min};
use super::{Grid, scatter};

/// Keeps the fit of a group whose levels are all alike well defined.
const RIDGE: f32 = 1.0001;
/// The share of attempts that put a group's largest value at the top, where there is less room.
const UPWARD_SHARE: f32 = 0.3;

/// Tries lines that put each group's extremes in and around the outermost levels. Each is judged by what is
/// left of its error once least squares has adjusted it to the levels that it gave.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub(super) fn search<L: Levels>(groups: &Groups, grid: &Grid<L>, tries: usize) -> Lines {
    let mut best = spanning(groups, grid, 0);
    let mut least = [f32::MAX; LANES];
    for attempt in 0..tries {
        // The last few start from the best so far.
        let lines = if attempt < tries - tries / 6 { spanning(groups, grid, attempt) } else { best };
        let Sums { miss_miss, miss_level, level_level, miss, level } = sums(groups, grid.levels, &lines);
        for lane in 0..LANES {
            let (weight, squares) = (groups.weight[lane] * RIDGE, level_level[lane] * RIDGE + 1e-12);
            let (mut stretch, mut shift) = (miss_level[lane] / squares, 0.0);
            if L::HAS_BASE {
                stretch = (weight * miss_level[lane] - level[lane] * miss[lane])
                    / (weight * squares - level[lane] * level[lane]);
                shift = (miss[lane] - stretch * level[lane]) / weight;
            }
            let step = lines.step[lane];
            let base = lines.base[lane] + shift * step;
            let error = step * step * (miss_miss[lane] - stretch * miss_level[lane] - shift * miss[lane]);
            let is_better = (error < least[lane]) & (base <= grid.highest_base());
            least[lane] = if is_better { error } else { least[lane] };
            best.step[lane] = if is_better { step + stretch * step } else { best.step[lane] };
            best.base[lane] = if is_better { base } else { best.base[lane] };
        }
    }
    best
}

/// The lines of one attempt. Those of the first put the extremes right on the outermost levels.
#[inline(always)]
fn spanning<L: Levels>(groups: &Groups, grid: &Grid<L>, attempt: usize) -> Lines {
    let (low, high) = grid.levels.ends();
    let (inside, outside) = grid.reach;
    let [first, second] = scatter(attempt);
    let overshoot = |share: f32| if attempt == 0 { 0.0 } else { share * (inside + outside) - inside };
    if L::HAS_BASE {
        let (below, above) = (overshoot(first), overshoot(second));
        let lowest = lanes(|lane| min(groups.lowest[lane], grid.highest_base()));
        let step = lanes(|lane| (groups.highest[lane] - lowest[lane]) / (high + below + above));
        return Lines { step, base: lanes(|lane| lowest[lane] + below * step[lane]) };
    }
    let end = if second < UPWARD_SHARE { high + overshoot(first) } else { low - overshoot(first) };
    let step = lanes(|lane| {
        let (lowest, highest) = (groups.lowest[lane], groups.highest[lane]);
        let step = (if highest > -lowest { highest } else { lowest }) / end;
        if low == -high { step.abs() } else { step }
    });
    Lines { step, base: [0.0; LANES] }
}
