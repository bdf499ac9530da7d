//! Look-ups in a table that is too long for a shuffle.
//!
//! Plain loads, each straight into its lane, beat the gather instructions of AMD's processors, and of Intel's with
//! current microcode.

use std::hint::black_box;
use std::ptr;

use bytemuck::{cast, cast_ref};

use super::{Isa, LANES, unrolled};

/// Rows of `LEN` vectors, in which each lane's halves are two indices of a table.
pub struct Pairs<'a, I: Isa, const ROWS: usize, const LEN: usize> {
    table: &'a [u32],
    indices: [[I::Ints; LEN]; ROWS],
}

impl<'a, I: Isa, const ROWS: usize, const LEN: usize> Pairs<'a, I, ROWS, LEN> {
    /// The table's length is a power of two, at which indices wrap.
    #[inline(always)]
    pub fn new(isa: I, table: &'a [u32]) -> Self {
        assert!(table.len().is_power_of_two() && table.len() <= 1 << 15);
        Self { table, indices: [[isa.splat_int(0); LEN]; ROWS] }
    }

    /// Takes each vector from `pair`, for a row and a place in it. They are read back from memory, lane by lane.
    #[inline(always)]
    pub fn fill(&mut self, isa: I, pair: impl Fn(usize, usize) -> I::Ints) {
        let mask = isa.splat_int((self.table.len() as i32 - 1) * 0x0001_0001);
        for (row, vectors) in self.indices.iter_mut().enumerate() {
            unrolled!(if { I::UNROLLS }, for place in 0..{ LEN } {
                vectors[place] = isa.and(pair(row, place), mask);
            });
        }
        black_box(&mut self.indices);
    }

    /// The entries that the low halves of a vector pick, and those that the high halves do.
    #[inline(always)]
    pub fn gather(&self, row: usize, place: usize) -> [I::Ints; 2] {
        let pairs: &[u32; LANES] = cast_ref(&self.indices[row][place]);
        let mut entries = [[0; LANES]; 2];
        unrolled!(if { I::UNROLLS }, for lane in 0..{ LANES } {
            // SAFETY: the mask keeps both halves within the table. Being volatile, the reads stay plain loads.
            unsafe {
                let pair = ptr::read_volatile(&pairs[lane]) as usize;
                entries[0][lane] = ptr::read_volatile(self.table.get_unchecked(pair & 0xffff));
                entries[1][lane] = ptr::read_volatile(self.table.get_unchecked(pair >> 16));
            }
        });
        [cast(entries[0]), cast(entries[1])]
    }
}
