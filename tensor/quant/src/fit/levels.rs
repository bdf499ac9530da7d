//! The sets of integers that formats store.

/// The levels that a step is multiplied by.
pub(crate) trait Levels: Copy {
    /// Whether a group has a base of its own, which is the value of level zero.
    const HAS_BASE: bool = false;

    /// The lowest and the highest.
    fn ends(self) -> (f32, f32);

    /// The one nearest to `position`.
    #[inline(always)]
    fn nearest(self, position: f32) -> f32 {
        let (low, high) = self.ends();
        round(clamp(position, low, high))
    }
}

/// Every integer from one to another, around zero.
#[derive(Clone, Copy)]
pub(crate) struct Centred(pub i8, pub i8);

/// Every integer from zero to this one, above a base.
#[derive(Clone, Copy)]
pub(crate) struct Based(pub i8);

/// Those of an ascending list.
#[derive(Clone, Copy)]
pub(crate) struct Listed(pub [i8; 16]);

impl Levels for Centred {
    #[inline(always)]
    fn ends(self) -> (f32, f32) {
        (self.0.into(), self.1.into())
    }
}

impl Levels for Based {
    const HAS_BASE: bool = true;

    #[inline(always)]
    fn ends(self) -> (f32, f32) {
        (0.0, self.0.into())
    }
}

impl Levels for Listed {
    #[inline(always)]
    fn ends(self) -> (f32, f32) {
        (self.0[0].into(), self.0[15].into())
    }

    #[inline(always)]
    fn nearest(self, position: f32) -> f32 {
        let mut level = f32::from(self.0[0]);
        for index in 1..16 {
            let (below, above) = (f32::from(self.0[index - 1]), f32::from(self.0[index]));
            level += if position > 0.5 * (below + above) { above - below } else { 0.0 };
        }
        level
    }
}

/// Adding this pushes a small number's fraction out of its bits, and leaves the integer in the lowest.
pub(super) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

// These compile to one or two vector instructions on any processor, which the standard library's do not.

#[inline(always)]
pub(super) fn round(value: f32) -> f32 {
    value + ROUNDER - ROUNDER
}

#[inline(always)]
pub(super) fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
pub(super) fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
pub(super) fn clamp(value: f32, low: f32, high: f32) -> f32 {
    min(max(value, low), high)
}

/// One over `value`, or zero if that is too small to store.
#[inline(always)]
pub(crate) fn inverse(value: f32) -> f32 {
    if value.abs() > 1e-20 { 1.0 / value } else { 0.0 }
}

/// The nearest finite number of half precision.
#[inline(always)]
pub(super) fn to_half(value: f32) -> f32 {
    let power = f32::from_bits(value.to_bits() & f32::INFINITY.to_bits());
    let rounder = clamp(power, 1.0 / 16384.0, 32768.0) * (ROUNDER / 1024.0);
    value.clamp(-65504.0, 65504.0) + rounder - rounder
}
