//! Look-ups in a table that is too long for a shuffle.
//!
//! Plain loads beat the gather instructions of AMD's processors, and of Intel's with current microcode. They
//! come in long batches, since a load stalls on a recent store of another width.

use bytemuck::cast_slice_mut;

use super::{Isa, LANES, unrolled};

/// Fills each lane with `table[low] + FACTOR * table[high]`, where `pair` gives those indices as the lane's
/// halves, for a row and a place in it. The table's length is a power of two, at which indices wrap.
#[inline(always)]
pub fn gather_pairs<I: Isa, const FACTOR: u32, const LEN: usize>(
    isa: I,
    table: &[u32],
    rows: &mut [[I::Ints; LEN]],
    pair: impl Fn(usize, usize) -> I::Ints,
) {
    assert!(table.len().is_power_of_two() && table.len() <= 1 << 15);
    let mask = isa.splat_int((table.len() as i32 - 1) * 0x0001_0001);
    for (row, vectors) in rows.iter_mut().enumerate() {
        unrolled!(if { I::UNROLLS }, for place in 0..{ LEN } {
            vectors[place] = isa.and(pair(row, place), mask);
        });
    }
    // SAFETY: the mask keeps both halves within the table.
    unsafe { load_pairs::<FACTOR>(table, cast_slice_mut(rows.as_flattened_mut())) }
}

/// # Safety
/// Both halves of every pair must be indices of the table.
#[inline(never)]
unsafe fn load_pairs<const FACTOR: u32>(table: &[u32], pairs: &mut [[u32; LANES]]) {
    for vector in pairs {
        for pair in vector {
            // SAFETY: the caller vouches for the indices, and a reference can be written. The write is
            // volatile so that the compiler does not vectorise the loop, which would slow it.
            unsafe {
                let (low, high) =
                    (table.get_unchecked(*pair as usize & 0xffff), table.get_unchecked(*pair as usize >> 16));
                (&raw mut *pair).write_volatile(low.wrapping_add(high.wrapping_mul(FACTOR)));
            }
        }
    }
}
