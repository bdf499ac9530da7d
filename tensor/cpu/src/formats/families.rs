//! What the arithmetic of a matmul depends on. A family's formats share all code that reads unpacked weights.

pub trait Family: 'static {
    const BLOCK_LEN: usize;
    /// The columns that share a sub-scale and a minimum; a whole block if there are none.
    const GROUP: usize;
    /// The furthest that a level lies from the format's centre. Below 128, levels are too.
    const REACH: i32;
    const HAS_MINIMUMS: bool;
}

/// Blocks of `BLOCK_LEN` in groups of `GROUP`, whose levels lie within `REACH` of a centre.
pub type Centred<const BLOCK_LEN: usize, const GROUP: usize, const REACH: i32> =
    Blocks<BLOCK_LEN, GROUP, REACH, false>;
/// Blocks of `BLOCK_LEN` in groups of `GROUP`, whose levels run from a minimum up to `REACH`.
pub type FromMinimum<const BLOCK_LEN: usize, const GROUP: usize, const REACH: i32> =
    Blocks<BLOCK_LEN, GROUP, REACH, true>;

pub struct Blocks<const BLOCK_LEN: usize, const GROUP: usize, const REACH: i32, const HAS_MINIMUMS: bool>;

impl<const BLOCK_LEN: usize, const GROUP: usize, const REACH: i32, const HAS_MINIMUMS: bool> Family
    for Blocks<BLOCK_LEN, GROUP, REACH, HAS_MINIMUMS>
{
    const BLOCK_LEN: usize = BLOCK_LEN;
    const GROUP: usize = GROUP;
    const REACH: i32 = REACH;
    const HAS_MINIMUMS: bool = HAS_MINIMUMS;
}
