//! Q8_0: a scale, then 32 signed bytes.

use super::{Codec, codec, read_scale, write_scale};
use crate::fit::{Centred, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(32 values in 34 bytes, decode, GRID, pack);
const GRID: Grid<Centred> =
    Grid { levels: Centred(-127, 127), group_len: 32, sub_scales: None, reach: (8.0, 0.5), tries: (4, 4) };

fn decode(block: &[u8; 34], values: &mut [f32; 32]) {
    let scale = read_scale(block, 0);
    for (value, &byte) in values.iter_mut().zip(&block[2..]) {
        *value = scale * f32::from(byte as i8);
    }
}

fn pack(fit: &Fit, block: &mut [u8; 34]) {
    write_scale(block, 0, fit.scale);
    block[2..].iter_mut().zip(fit.levels).for_each(|(byte, &level)| *byte = level as u8);
}
