//! Activations that would set the scale of their block, and so wipe out the rest of it, stay floats.
//!
//! They are taken out before a row is quantised, and each is then multiplied by its column of the weight. Which
//! they are depends on the row alone, so a token's result does not depend on its batch.

use bytemuck::cast;
use kvern_quant::DType;

use super::quantised::Sums;
use super::scheme::{CHUNK, OUTLIER_WORDS, Scheme};
use super::source::{Source, scaled};
use crate::formats::{TILES, Tile, families::Family};
use crate::simd::{Isa, vectorised};

/// A chunk's list is its length and then this many places.
const MOST: usize = OUTLIER_WORDS - 1;

/// A value whose last bits, which are worth less than 2^-14 of it, give way to its column in the chunk.
#[derive(Clone, Copy)]
struct Outlier(i32);

impl Outlier {
    const COLUMN: i32 = CHUNK as i32 - 1;

    #[inline(always)]
    fn new(column: usize, value: f32) -> Self {
        Self(value.to_bits() as i32 & !Self::COLUMN | column as i32)
    }

    #[inline(always)]
    fn column(self) -> usize {
        (self.0 & Self::COLUMN) as usize
    }

    #[inline(always)]
    fn value(self) -> f32 {
        f32::from_bits((self.0 & !Self::COLUMN) as u32)
    }
}

/// How many times its row's mean magnitude makes a value an outlier. A lower ratio is more accurate, and slower.
pub fn ratio(weight: DType) -> f32 {
    match weight.block_len() {
        // A short block has fewer values to spoil.
        32 => 24.0,
        // A model in under 3 bits magnifies every error.
        len if 8 * weight.block_bytes() < 3 * len => 9.0,
        _ => 20.0,
    }
}

/// The magnitude above which a row's values are outliers, or infinity if none is. A row that is not finite has none.
pub fn threshold<I: Isa>(isa: I, ratio: f32, row: &[f32]) -> f32 {
    vectorised!(isa, {
        let (mut sums, mut peaks) = ([0.0_f32; 32], [0; 32]);
        for values in row.as_chunks::<32>().0 {
            for lane in 0..32 {
                sums[lane] += values[lane].abs();
                peaks[lane] = peaks[lane].max(values[lane].abs().to_bits());
            }
        }
        let rough = ratio * sums.iter().sum::<f32>() / row.len() as f32;
        let peak = f32::from_bits(peaks.into_iter().fold(0, u32::max));
        // The largest can outweigh all the rest, and so would hide lesser outliers.
        if peak > rough { ratio * sum_within(rough, row) / row.len() as f32 } else { f32::INFINITY }
    })
}

/// The sum of the magnitudes that are at most `limit`.
#[inline(always)]
fn sum_within(limit: f32, row: &[f32]) -> f32 {
    let mut sums = [0.0_f32; 32];
    for values in row.as_chunks::<32>().0 {
        for lane in 0..32 {
            sums[lane] += if values[lane].abs() > limit { 0.0 } else { values[lane].abs() };
        }
    }
    sums.iter().sum()
}

/// Lists a chunk's outliers. If they do not fit, the threshold rises. Returns the one that was used.
#[inline(always)]
pub fn list(chunk: &[f32], mut threshold: f32, list: &mut [i32]) -> f32 {
    // A bit for each column.
    let mut masks = [0_u32; CHUNK / 32];
    while threshold.is_finite() {
        for (mask, values) in masks.iter_mut().zip(chunk.as_chunks::<32>().0) {
            *mask = (0..32).fold(0, |mask, bit| mask | u32::from(values[bit].abs() > threshold) << bit);
        }
        if masks.iter().map(|mask| mask.count_ones() as usize).sum::<usize>() <= MOST {
            break;
        }
        masks.fill(0);
        threshold = f32::max(1.5 * threshold, f32::MIN_POSITIVE);
    }
    let mut len = 0;
    for (index, mut mask) in masks.into_iter().enumerate() {
        while mask != 0 {
            let column = 32 * index + mask.trailing_zeros() as usize;
            len += 1;
            list[len] = Outlier::new(column, chunk[column]).0;
            mask &= mask - 1;
        }
    }
    list[0] = len as i32;
    threshold
}

/// Whether one token's chunk has any.
#[inline]
pub fn any(chunk: &[i32]) -> bool {
    chunk[chunk.len() - OUTLIER_WORDS] > 0
}

/// Adds the products of one chunk's outliers to the sums of `WIDTH` tiles.
pub fn add<I: Isa, K: Family, S: Source<I>, const WIDTH: usize>(
    isa: I,
    blocks: &[u8],
    centre: i32,
    records: &[i32],
    sums: &mut [Sums],
    first_tile: usize,
) {
    vectorised!(isa, {
        // This changes nothing, but tells the compiler that no load needs a bounds check.
        let first_tile = first_tile.min(TILES - WIDTH);
        for (sums, words) in sums.iter_mut().zip(records.chunks_exact(Scheme::<I, K>::CHUNK_WORDS)) {
            let list = &words[Scheme::<I, K>::OUTLIERS..];
            for &word in &list[1..][..list[0] as usize] {
                let outlier = Outlier(word);
                let number = outlier.column() / K::BLOCK_LEN;
                let block = &blocks[number / S::PARTS * S::BLOCK_BYTES..][..S::BLOCK_BYTES];
                for index in first_tile..first_tile + WIDTH {
                    let tile = Tile { isa, block, index, part: number % S::PARTS };
                    let weights = column::<I, K, S>(tile, centre, outlier.column() % K::BLOCK_LEN);
                    sums[index] = cast(isa.mul_add(weights, isa.splat(outlier.value()), cast(sums[index])));
                }
            }
        }
    });
}

/// The weights in one column of a block. They are its dot products with a row that has a single 1.
#[inline(always)]
fn column<I: Isa, K: Family, S: Source<I>>(tile: Tile<I>, centre: i32, column: usize) -> I::Floats {
    let (isa, quad, group) = (tile.isa, column / 4, column / K::GROUP);
    let one = isa.splat_int(1 << (8 * (column % 4)));
    let (run, step) = (quad / Scheme::<I, K>::RUN_LEN, quad % Scheme::<I, K>::RUN_LEN);
    let start = if K::HAS_MINIMUMS { 0 } else { -Scheme::<I, K>::centre(centre) };
    let start = isa.splat_int(if I::NARROW_SUMS { start & 0xffff } else { start });
    let total = scaled::<I, K, S>(tile, run, isa.dot(start, S::levels(tile, run, step), one));
    let weights = isa.mul(isa.ints_to_floats(total), S::scale(tile, 0));
    if const { !K::HAS_MINIMUMS } {
        return weights;
    }
    let offsets = if const { Scheme::<I, K>::GROUPS == 1 } {
        isa.splat(1.0)
    } else {
        let (pair, half) = Scheme::<I, K>::pair_of(group);
        let minus_one = isa.splat_int(0xffff << (16 * half));
        isa.ints_to_floats(isa.dot_halves(isa.splat_int(0), S::minimums(tile, pair), minus_one))
    };
    isa.mul_add(offsets, S::scale(tile, 1), weights)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Portable;

    #[test]
    fn a_massive_value_hides_no_lesser_outlier() {
        let (isa, mut row) = (Portable::detect().unwrap(), [1.0; 512]);
        assert_eq!(threshold(isa, 20.0, &row), f32::INFINITY);
        (row[3], row[300]) = (-5000.0, 50.0);
        assert!((20.0..50.0).contains(&threshold(isa, 20.0, &row)));
    }
}
