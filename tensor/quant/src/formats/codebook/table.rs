//! Each format's grid and fields.

use std::sync::LazyLock;

use super::{Codebook, Field, encode::Encoder, grids};
use crate::DType;
use crate::formats::{Codec, codec};

/// Declares each format with its codec, under the name of its type.
macro_rules! formats {
    ($($(#[$doc:meta])* $name:ident, $codec:ident, $bytes:literal bytes: $format:expr;)*) => {
        $(
            $(#[$doc])*
            pub const $name: Codebook = $format;

            pub(crate) const $codec: Codec = codec!(256 values in $bytes bytes,
                |block, values| $name.decode(block, values),
                |values, block| {
                    static ENCODER: LazyLock<Encoder> = LazyLock::new(|| Encoder::new(&$name));
                    ENCODER.encode(values, block);
                }
            );
        )*

        impl Codebook {
            /// The description of a type, if it is one of these formats.
            pub fn of(dtype: DType) -> Option<&'static Self> {
                match dtype {
                    $(DType::$name => Some(&$name),)*
                    _ => None,
                }
            }
        }
    };
}

/// Items of `width` bits that lie side by side, `count` to a slice.
const fn dense(start: usize, count: usize, width: usize) -> Field {
    Field { start, stride: count * width, gap: 0, step: if count > 1 { width } else { 0 }, width }
}

/// Items that share each slice's `stride` bits with those of other fields.
const fn mixed(start: usize, stride: usize, step: usize, width: usize) -> Field {
    Field { start, stride, gap: 0, step, width }
}

formats! {
    /// A scale and 32 index bytes; then for each slice, 16 bits with the rest.
    IQ1_S, IQ1_S_CODEC, 50 bytes: Codebook {
        grid: grids::IQ1,
        low: dense(0, 4, 8),
        high: Some(mixed(256, 16, 3, 3)),
        sub_scales: mixed(256 + 12, 16, 0, 3),
        signs: mixed(256 + 15, 16, 0, 1),
        unit: 0.125,
        split_scale: None,
    };

    /// 32 index bytes and a further nibble for each; then four times four sub-scales and a nibble of the scale.
    IQ1_M, IQ1_M_CODEC, 56 bytes: Codebook {
        grid: grids::IQ1,
        low: dense(0, 4, 8),
        high: Some(mixed(256, 16, 4, 3)),
        signs: mixed(256 + 3, 16, 4, 1),
        sub_scales: Field { gap: 4, ..dense(384, 2, 3) },
        unit: 0.125,
        split_scale: Some(mixed(384 + 12, 16, 0, 4)),
    };

    /// A scale; then for each slice, a word of indices and one of signs and the sub-scale.
    IQ2_XXS, IQ2_XXS_CODEC, 66 bytes: Codebook {
        grid: grids::IQ2_XXS,
        low: mixed(0, 64, 8, 8),
        high: None,
        signs: mixed(32, 64, 7, 7),
        sub_scales: mixed(60, 64, 0, 4),
        unit: 0.125,
        split_scale: None,
    };

    /// A scale, 16 bits of index and signs for each eight values, then the sub-scales.
    IQ2_XS, IQ2_XS_CODEC, 74 bytes: Codebook {
        grid: grids::IQ2_XS,
        low: mixed(0, 64, 16, 9),
        high: None,
        signs: mixed(9, 64, 16, 7),
        sub_scales: dense(512, 2, 4),
        unit: 0.125,
        split_scale: None,
    };

    /// A scale, 32 index bytes, the signs, two more bits of each index, then the sub-scales.
    IQ2_S, IQ2_S_CODEC, 82 bytes: Codebook {
        grid: grids::IQ2_S,
        low: dense(0, 4, 8),
        signs: dense(256, 4, 8),
        high: Some(dense(512, 4, 2)),
        sub_scales: dense(576, 2, 4),
        unit: 0.125,
        split_scale: None,
    };

    /// A scale and 64 index bytes; then for each slice, a word of signs and the sub-scale.
    IQ3_XXS, IQ3_XXS_CODEC, 98 bytes: Codebook {
        grid: grids::IQ3_XXS,
        low: dense(0, 8, 8),
        high: None,
        signs: mixed(512, 32, 7, 7),
        sub_scales: mixed(512 + 28, 32, 0, 4),
        unit: 0.5,
        split_scale: None,
    };

    /// A scale, 64 index bytes, one more bit of each index, the signs, then the sub-scales.
    IQ3_S, IQ3_S_CODEC, 110 bytes: Codebook {
        grid: grids::IQ3_S,
        low: dense(0, 8, 8),
        high: Some(dense(512, 8, 1)),
        signs: dense(576, 4, 8),
        sub_scales: dense(832, 1, 4),
        unit: 1.0,
        split_scale: None,
    };
}
