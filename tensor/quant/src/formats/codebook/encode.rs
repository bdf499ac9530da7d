//! A plain encoder, for casts. It searches for no scale, so it loses more than a format has to.

use std::array::from_fn;

use half::f16;

use super::{Codebook, SLICE, grids::shift};
use crate::formats::{extreme, nearest};

pub struct Encoder {
    format: &'static Codebook,
    /// For each point that the levels span, the index of the nearest entry.
    nearest: Vec<u32>,
    /// The root mean square of the entries.
    spread: f32,
}

impl Encoder {
    pub fn new(format: &'static Codebook) -> Self {
        let (grid, base) = (&format.grid, format.grid.levels.len());
        let digits = |entry: u32| (0..grid.width).map(move |column| (entry >> shift(column) & 15) as usize);
        let mut best = vec![(i32::MAX / 2, 0); base.pow(grid.width as u32)];
        for (&entry, index) in grid.entries.iter().zip(0..) {
            best[digits(entry).rev().fold(0, |point, digit| point * base + digit)] = (0, index);
        }
        // Squared distances add up over the columns, so they can be minimised a column at a time.
        for place in (0..grid.width).map(|column| base.pow(column as u32)) {
            let along_column = |point: usize| {
                let own = point / place % base;
                let through = |other: usize| {
                    let (distance, index) = best[point - own * place + other * place];
                    (distance + i32::from(grid.levels[own] - grid.levels[other]).pow(2), index)
                };
                (0..base).map(through).fold(best[point], Ord::min)
            };
            best = (0..best.len()).map(along_column).collect();
        }
        let all = grid.entries.iter().flat_map(|&entry| digits(entry)).map(|digit| grid.levels[digit].into());
        let spread = root_mean_square(&all.collect::<Vec<_>>());
        Self { format, nearest: best.into_iter().map(|(_, index)| index).collect(), spread }
    }

    pub fn encode(&self, values: &[f32; 256], block: &mut [u8]) {
        let format = self.format;
        let (head, words) = block.split_at_mut(format.first_word());
        let (group_len, top) =
            (if format.sub_scales.step == 0 { SLICE } else { 16 }, (1 << format.sub_scales.width) - 1);
        let wanted: [f32; 16] = from_fn(|half| {
            root_mean_square(&values[half * 16 / group_len * group_len..][..group_len]) / self.spread
        });
        let scale = f16::from_f32(extreme(&wanted) / (2 * top + 1) as f32 / format.unit);
        match format.split_scale {
            Some(nibbles) => {
                (0..4).for_each(|i| nibbles.set(words, i, 0, u32::from(scale.to_bits()) >> (4 * i)))
            }
            None => head.copy_from_slice(&scale.to_le_bytes()),
        }
        let unit = scale.to_f32() * format.unit;
        for (index, octet) in values.as_chunks::<8>().0.iter().enumerate() {
            let (slice, item) = (index / 4, index % 4);
            let sub_scale = nearest(wanted[index / 2] - unit, 2.0 * unit, 0, top);
            format.sub_scales.set(words, slice, item / 2, sub_scale as u32);
            let signs =
                self.signs(if format.signs.step == 0 { &values[slice * SLICE..][..SLICE] } else { octet });
            format.signs.set(words, slice, item, signs);
            for first in (0..8).step_by(format.grid.width) {
                let entry = self.entry(
                    &octet[first..][..format.grid.width],
                    signs >> first,
                    unit * (2 * sub_scale + 1) as f32,
                );
                let item = (8 * item + first) / format.grid.width;
                format.low.set(words, slice, item, entry);
                if let Some(high) = format.high {
                    high.set(words, slice, item, entry >> format.low.width);
                }
            }
        }
    }

    /// A bit for each of eight values.
    fn signs(&self, values: &[f32]) -> u32 {
        let own: u32 = (0..8).map(|column| u32::from(values[column] < 0.0) << column).sum();
        match self.format.signs.width {
            1 => u32::from(values.iter().sum::<f32>() < 0.0) * 255,
            7 => {
                let smallest = (0..8).min_by_key(|&column| values[column].abs().to_bits()).unwrap_or(0);
                own ^ (own.count_ones() % 2) << smallest
            }
            _ => own,
        }
    }

    /// The entry nearest to the point that rounding each value gives.
    fn entry(&self, values: &[f32], signs: u32, step: f32) -> u32 {
        let (base, codes) = (self.format.grid.levels.len(), self.format.values());
        let digit = |column: usize| {
            let value = |digit: usize| codes[digit + 8 * (signs >> column & 1) as usize];
            let error = |&digit: &usize| (values[column] - step * f32::from(value(digit))).abs().to_bits();
            (0..base).min_by_key(error).unwrap_or(0)
        };
        self.nearest[(0..values.len()).rev().fold(0, |point, column| point * base + digit(column))]
    }
}

fn root_mean_square(values: &[f32]) -> f32 {
    (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt()
}
