//! Quantises activations to signed bytes, in the blocks of the weight's family, as `[chunk][token][block]`.
//! Outliers count as zeros there, and are listed after each token's blocks.

use bytemuck::cast_slice_mut;
use wide::f32x4;

use super::outliers;
use super::scheme::{CHUNK, PEAK, Scheme};
use crate::formats::{Quantised, families::Family};
use crate::kernels::GRAIN;
use crate::pool::{Pool, Tiling};
use crate::simd::{Isa, math, vectorised};

#[derive(Clone, Copy)]
pub struct Quantiser<I> {
    chunk_words: usize,
    centre: i32,
    outlier_ratio: f32,
    quantise_chunk: fn(I, i32, &[f32], f32, &mut [i32]),
}

impl<I: Isa> Quantiser<I> {
    pub fn new<F: Quantised>() -> Self {
        Self {
            chunk_words: Scheme::<I, F::Family>::CHUNK_WORDS,
            centre: F::CENTRE,
            outlier_ratio: outliers::ratio(F::DTYPE),
            quantise_chunk: quantise_chunk::<I, F::Family>,
        }
    }

    /// The size of the quantised form.
    pub fn bytes(&self, tokens: usize, width: usize) -> usize {
        width.div_ceil(CHUNK) * tokens * self.chunk_words * size_of::<i32>()
    }

    pub fn quantise(&self, isa: I, pool: &mut Pool, values: &[f32], width: usize, quantised: &mut [u8]) {
        let (tokens, words) = (values.len() / width, self.chunk_words);
        let quantised: &mut [i32] = cast_slice_mut(&mut quantised[..self.bytes(tokens, width)]);
        let tile = [width.div_ceil(CHUNK), GRAIN.div_ceil(width) * words];
        pool.for_each_tile(quantised, Tiling { row_len: tokens.max(1) * words, tile }, |mut tile, _| {
            let tokens = tile.columns().start / words..tile.columns().end / words;
            for (index, token) in tokens.enumerate() {
                let row = &values[token * width..][..width];
                let threshold = outliers::threshold(isa, self.outlier_ratio, row);
                for (chunk, values) in row.chunks(CHUNK).enumerate() {
                    let words = &mut tile.row(chunk)[index * words..][..words];
                    (self.quantise_chunk)(isa, self.centre, values, threshold, words);
                }
            }
        });
    }
}

fn quantise_chunk<I: Isa, K: Family>(isa: I, centre: i32, values: &[f32], threshold: f32, words: &mut [i32]) {
    vectorised!(isa, {
        let (records, list) = words.split_at_mut(Scheme::<I, K>::OUTLIERS);
        let threshold = outliers::list(values, threshold, list);
        let records = records.chunks_exact_mut(Scheme::<I, K>::RECORD_WORDS);
        for (block, record) in values.chunks_exact(K::BLOCK_LEN).zip(records) {
            quantise_block::<I, K>(centre, block, threshold, record);
        }
    });
}

#[inline(always)]
fn quantise_block<I: Isa, K: Family>(centre: i32, values: &[f32], threshold: f32, record: &mut [i32]) {
    let inliers = &mut [0.0; CHUNK][..K::BLOCK_LEN];
    for (inlier, &value) in inliers.iter_mut().zip(values) {
        *inlier = if value.abs() > threshold { 0.0 } else { value };
    }
    let largest = largest_magnitude(inliers.iter().copied());
    let peak = if const { Scheme::<I, K>::BUDGETED } {
        affordable_peak::<I, K>(inliers, largest)
    } else {
        PEAK as f32
    };
    let factor = if largest > 1e-30 { peak / largest } else { 0.0 };
    let (header, quads) = record.split_at_mut(1 + Scheme::<I, K>::CORRECTIONS);
    for (byte, &mut value) in cast_slice_mut::<i32, u8>(quads).iter_mut().zip(inliers) {
        *byte = math::mul_add::<I>(value, factor, math::ROUNDER).to_bits() as u8;
    }
    header[0] = (largest / peak).to_bits() as i32;
    for (index, correction) in header[1..].iter_mut().enumerate() {
        *correction = if const { K::HAS_MINIMUMS && Scheme::<I, K>::GROUPS == 1 } {
            (half_sums(quads).iter().sum::<i32>() as f32).to_bits() as i32
        } else if const { K::HAS_MINIMUMS } {
            let [first, second] = [0, 2].map(|step| {
                let group = Scheme::<I, K>::paired_group(index) + step;
                half_sums(&quads[group * K::GROUP / 4..][..K::GROUP / 4]).iter().sum::<i32>()
            });
            join_halves(-first, -second)
        } else {
            let run = &quads[Scheme::<I, K>::first_quad(index)..][..Scheme::<I, K>::RUN_LEN];
            let [low, high] = half_sums(run).map(|sum| -Scheme::<I, K>::centre(centre) * sum);
            if I::NARROW_SUMS { join_halves(low, high) } else { low + high }
        };
    }
}

/// As integers, magnitudes keep their order and NaN ranks highest, so it reaches the scale.
#[inline(always)]
fn largest_magnitude(values: impl Iterator<Item = f32>) -> f32 {
    f32::from_bits(values.fold(0, |largest, value| largest.max(value.abs().to_bits())))
}

/// The highest level that a block's `largest` value can take, if no narrow sum is to overflow whatever the weights are.
#[inline(always)]
fn affordable_peak<I: Isa, K: Family>(values: &[f32], largest: f32) -> f32 {
    let run_len = Scheme::<I, K>::RUN_LEN;
    let (mut heaviest, mut pairs) = (f32x4::ZERO, f32x4::ZERO);
    let with_neighbours = |quad: f32x4| {
        let [a, b, c, d] = quad.to_array();
        quad + f32x4::from_array([b, a, d, c])
    };
    for run in values.as_chunks::<4>().0.chunks_exact(run_len) {
        let mut magnitudes = f32x4::ZERO;
        for &quad in run {
            magnitudes += f32x4::from_array(quad).abs();
            pairs = pairs.fast_max(with_neighbours(quad.into()).abs());
        }
        heaviest = heaviest.fast_max(with_neighbours(magnitudes));
    }
    // Rounding adds at most a half to each value, and the sum is whole.
    let within = |most: i32, count: usize, sums: f32x4| {
        let [low, _, high, _] = sums.to_array();
        (most as f32 + 0.5 - 0.5 * count as f32) * (largest / low.max(high))
    };
    let mut peak = within(Scheme::<I, K>::BUDGET, 2 * run_len, heaviest);
    if const { K::REACH == 128 } {
        // A dot product saturates if two neighbours, times a whole byte, overflow by themselves.
        peak = peak.min(within(i16::MAX as i32 / 255, 2, pairs));
    }
    peak.min(PEAK as f32).floor()
}

/// The sum of the signed bytes in the words' low halves, and of those in their high halves.
#[inline(always)]
fn half_sums(quads: &[i32]) -> [i32; 2] {
    let mut sums = 0;
    for &quad in quads {
        // With 128 added to each byte, both halves can be summed at once.
        let unsigned = quad as u32 ^ 0x8080_8080;
        sums += (unsigned & 0x00ff_00ff) + (unsigned >> 8 & 0x00ff_00ff);
    }
    [sums & 0xffff, sums >> 16].map(|sum| sum as i32 - 256 * quads.len() as i32)
}

#[inline(always)]
fn join_halves(low: i32, high: i32) -> i32 {
    high << 16 | low & 0xffff
}
