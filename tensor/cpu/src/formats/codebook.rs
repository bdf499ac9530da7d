//! The IQ1, IQ2 and IQ3 formats, read as their [`Codebook`]s describe them.
//!
//! A grid's entry is one word with a nibble for each column. So one gather serves eight columns of a strip
//! (four in IQ3), their signs join them all at once, and a look-up turns nibbles into levels.

use std::ops::Range;

use bytemuck::cast;
use kvern_quant::DType;
use kvern_quant::formats::codebook::{Codebook, Field, table};

use super::families::{Centred, Family};
use super::{Layout, Quantised, Strip, Unpacking, strip::levels_of};
use crate::simd::{Isa, LANES};

pub trait Described: Layout {
    type Family: Family;
    const FORMAT: Codebook;
}

macro_rules! described {
    ($($name:ident: $dtype:ident within $reach:literal;)*) => {$(
        #[allow(clippy::upper_case_acronyms, reason = "these are the names users know")]
        pub struct $name;

        impl Layout for $name {
            const DTYPE: DType = DType::$dtype;
            const NARROW: Range<usize> = 0..table::$dtype.first_word();
        }

        impl Described for $name {
            type Family = Centred<256, 16, $reach>;
            const FORMAT: Codebook = table::$dtype;
        }
    )*};
}

described! {
    IQ1S: IQ1_S within 32;
    IQ1M: IQ1_M within 32;
    IQ2XXS: IQ2_XXS within 43;
    IQ2XS: IQ2_XS within 43;
    IQ2S: IQ2_S within 43;
    IQ3XXS: IQ3_XXS within 32;
    IQ3S: IQ3_S within 32;
}

impl<F: Described> Quantised for F {
    type Family = <F as Described>::Family;
    const CENTRE: i32 = <F as Described>::Family::REACH;
    const UNPACKING: Unpacking = Unpacking::Never;

    #[inline(always)]
    fn levels<I: Isa>(strip: Strip<I>, quad: usize) -> I::Ints {
        Self::octet(strip, quad / 8, quad / 2 % 4)[quad % 2]
    }

    #[inline(always)]
    fn octet<I: Isa>(strip: Strip<I>, slice: usize, index: usize) -> [I::Ints; 2] {
        let entries = if const { F::FORMAT.grid.width == 8 } {
            entry::<I, F>(strip, slice, index)
        } else {
            strip.join(entry::<I, F>(strip, slice, 2 * index), 4, entry::<I, F>(strip, slice, 2 * index + 1))
        };
        let (isa, levels) = (strip.isa, const { levels_of(F::FORMAT.values(), Self::CENTRE) });
        let codes = isa.xor(entries, signs::<I, F>(strip, slice, index));
        let (nibbles, upper) = (isa.splat_byte(15), isa.shift_right(codes, 4));
        [isa.look_up(levels, isa.and(codes, nibbles)), isa.look_up(levels, isa.and(upper, nibbles))]
    }

    #[inline(always)]
    fn sub_scale<I: Isa>(strip: Strip<I>, group: usize) -> I::Ints {
        let stored = item::<I, F>(strip, F::FORMAT.sub_scales, group / 2, group % 2);
        strip.isa.multiplier(strip.join(strip.isa.splat_int(1), 1, stored), 0)
    }

    #[inline(always)]
    fn scale<I: Isa>(strip: Strip<I>, _: usize) -> I::Floats {
        let isa = strip.isa;
        let Some(nibbles) = F::FORMAT.split_scale else {
            return isa.mul(strip.half(0), isa.splat(F::FORMAT.unit));
        };
        let mut bits = isa.splat_int(0);
        for nibble in 0..4 {
            bits = strip.join(bits, 4 * nibble, item::<I, F>(strip, nibbles, nibble, 0));
        }
        let halves = cast::<_, [u32; LANES]>(bits).map(|bits| bits as u16);
        isa.mul(isa.f16_to_floats(halves), isa.splat(F::FORMAT.unit))
    }
}

/// An item of a field. The shift for the slice comes first, so that its items can share it.
#[inline(always)]
fn item<I: Isa, F: Described>(strip: Strip<I>, field: Field, slice: usize, item: usize) -> I::Ints {
    let (start, offset) = (field.start(slice), item * field.step);
    let word = strip.word(F::NARROW.end + 4 * (start / 32 + offset / 32));
    strip.lane_bits(strip.isa.shift_right(word, start % 32), offset % 32, field.width)
}

#[inline(always)]
fn entry<I: Isa, F: Described>(strip: Strip<I>, slice: usize, entry: usize) -> I::Ints {
    let mut index = item::<I, F>(strip, F::FORMAT.low, slice, entry);
    if let Some(high) = F::FORMAT.high {
        index = strip.join(index, F::FORMAT.low.width, item::<I, F>(strip, high, slice, entry));
    }
    strip.isa.gather(F::FORMAT.grid.entries, index)
}

/// Eight columns' signs, each in the lowest bit of its nibble.
#[inline(always)]
fn signs<I: Isa, F: Described>(strip: Strip<I>, slice: usize, index: usize) -> I::Ints {
    let (isa, stored) = (strip.isa, item::<I, F>(strip, F::FORMAT.signs, slice, index));
    let every_nibble = isa.splat_byte(0x11);
    if const { F::FORMAT.signs.width == 1 } {
        return isa.mul_ints(stored, every_nibble);
    }
    // The product holds seven bits at shifts of 0, 7, 14 and 21, one of which is right for each.
    let copies = isa.mul_ints(isa.and(stored, isa.splat_int(127)), isa.splat_int(0x0020_4081));
    let seven = isa.and(copies, every_nibble);
    // This product's top nibble counts them.
    let eighth = if const { F::FORMAT.signs.width == 7 } {
        isa.mul_ints(seven, every_nibble)
    } else {
        isa.shift_left(stored, 21)
    };
    isa.xor(seven, isa.and(eighth, isa.splat_int(1 << 28)))
}
