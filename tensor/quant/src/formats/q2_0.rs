//! Q2_0: a scale, then 64 bit pairs that stand for -1, 0, 1 and 2. Ternary models use only the first three.

use super::{BitPlane, Codec, codec, extreme, read_scale, write_scale};
use crate::fit::{Centred, Levels, Weighted, inverse};

pub(crate) const CODEC: Codec = codec!(64 values in 18 bytes, decode; weighted encode);
const LEVELS: Centred = Centred(-1, 2);
/// The steps to try, as shares of the extreme value. The first stores ternary weights exactly.
const SHARES: [f32; 6] = [1.0, 0.55, 0.45, 0.35, -0.45, -0.35];

/// The levels, each one more than it stands for.
pub const PAIRS: BitPlane = BitPlane { start: 2, width: 2, stride: 1 };

fn decode(block: &[u8; 18], values: &mut [f32; 64]) {
    let scale = read_scale(block, 0);
    *values = std::array::from_fn(|i| scale * (PAIRS.get(block, i) - 1) as f32);
}

fn encode(weighted: &Weighted<64>, block: &mut [u8; 18]) {
    let extreme = extreme(weighted.values);
    let [first, others @ ..] = SHARES.map(|share| {
        let per_step = inverse(share * extreme);
        weighted.fit(|value| LEVELS.nearest(value * per_step))
    });
    let best =
        others.into_iter().fold(first, |best, other| if other.gain > best.gain { other } else { best });
    write_scale(block, 0, best.scale);
    let per_step = inverse(read_scale(block, 0));
    PAIRS
        .fill(block, &weighted.values.map(|value| LEVELS.nearest(value * per_step) as i8), |level| level + 1);
}
