//! The few vector operations that kernels are written in, once for every instruction set.
//!
//! A vector always has 16 lanes of 32 bits, however many registers that takes, so that packed
//! weights and the order of every sum are the same everywhere.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(all(target_arch = "x86_64", not(fewer_kernels)))]
mod avx512;
mod gather;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod prefetch;
mod uncached;

#[cfg(target_arch = "x86_64")]
pub use avx2::Avx2;
#[cfg(all(target_arch = "x86_64", not(fewer_kernels)))]
pub use avx512::Avx512;
use bytemuck::{Pod, cast, pod_read_unaligned};
pub use gather::Pairs;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
pub use prefetch::{Stream, fetch_line, prefetch, request, request_soon};
pub use uncached::fill_uncached;
use wide::f32x4;

/// The lanes in a vector.
pub const LANES: usize = 16;
/// The bytes in a vector, and in a cache line.
pub const VECTOR_BYTES: usize = 64;

/// An instruction set. Holding a value of the type proves that the processor has it.
///
/// Its operations are fast only when inlined into a `vectorised!` expression, so everything
/// between the two is `#[inline(always)]` and uses loops rather than closures.
pub trait Isa: Copy + Send + Sync + 'static {
    /// Lanes of `f32`.
    type Floats: Pod;
    /// Lanes of `i32`, or of the two halves or four bytes of one.
    type Ints: Pod;

    /// Whether [`dot`](Self::dot) sums in the two 16-bit halves of a lane, which hold only a short run.
    const NARROW_SUMS: bool = false;
    /// Whether [`dot`](Self::dot) takes the levels as signed bytes.
    const SIGNED_LEVELS: bool = false;
    /// Whether [`dot_squares`](Self::dot_squares) and its helpers exist.
    const SQUARES: bool = false;
    /// The most halves that [`permute_halves`](Self::permute_halves) picks from faster than plain loads do.
    const PERMUTED: usize = 0;
    /// Whether the registers hold 32 vectors rather than 8.
    const MANY_REGISTERS: bool = false;
    /// The panels that a lone token reads side by side. The hardware's prefetcher follows each by itself, and one is
    /// too few to keep memory busy.
    const STREAMS: usize = 4;
    /// Whether writing a loop out gains enough to pay for its code.
    const UNROLLS: bool = true;
    /// Whether a multiply and an add are one instruction.
    const FUSED: bool = true;

    /// Runs `work` compiled for this instruction set.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn f16_to_floats(self, halves: [u16; LANES]) -> Self::Floats;
    fn bf16_to_floats(self, halves: [u16; LANES]) -> Self::Floats;
    fn ints_to_floats(self, a: Self::Ints) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;

    fn add(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, a: Self::Ints, bits: usize) -> Self::Ints;
    fn shift_right(self, a: Self::Ints, bits: usize) -> Self::Ints;
    /// The low 32 bits of each lane's product.
    fn mul_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// The byte of `table` that each byte picks. All are below 16.
    fn look_up(self, table: [u8; 16], indices: Self::Ints) -> Self::Ints;

    /// A running sum, plus the four products of each lane's unsigned and signed bytes. Narrow sums wrap.
    fn dot(self, sum: Self::Ints, levels: Self::Ints, signed: Self::Ints) -> Self::Ints;
    /// One signed byte of each lane, in the form that [`scale_sum`](Self::scale_sum) takes.
    fn multiplier(self, bytes: Self::Ints, byte: usize) -> Self::Ints;
    /// A running sum times a multiplier, as `i32`.
    fn scale_sum(self, sum: Self::Ints, multiplier: Self::Ints) -> Self::Ints;
    /// `total` plus the two products of each lane's signed halves.
    fn dot_halves(self, total: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;

    /// The half of `table` that each half of a lane picks. The table's length is a power of two, from 64 up.
    fn permute_halves(self, _table: &[u16], _indices: Self::Ints) -> Self::Ints {
        unreachable!("this instruction set has no such permutes")
    }

    /// Pairs each row's words from two vectors of levels, for [`dot_squares`](Self::dot_squares).
    fn zip_quads(self, _quads: [Self::Ints; 2]) -> [Self::Ints; 2] {
        unreachable!("this instruction set has no squares")
    }

    /// Undoes [`zip_quads`](Self::zip_quads).
    fn unzip_quads(self, _zipped: [Self::Ints; 2]) -> [Self::Ints; 2] {
        unreachable!("this instruction set has no squares")
    }

    /// Turns two tokens' sums into squares of two tokens by two rows, or back.
    fn swap_squares(self, _sums: [Self::Ints; 2]) -> [Self::Ints; 2] {
        unreachable!("this instruction set has no squares")
    }

    /// Running squares, plus the products of eight columns of their rows and of two tokens.
    fn dot_squares(self, _squares: Self::Ints, _zipped: Self::Ints, _tokens: [[i32; 2]; 2]) -> Self::Ints {
        unreachable!("this instruction set has no squares")
    }

    /// A running sum plus a product, which the compiler keeps in its place among others.
    #[inline(always)]
    fn add_product(self, sum: Self::Floats, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        self.mul_add(a, b, sum)
    }

    /// Transposes the square of four words by four that each quarter of the vectors makes.
    #[inline(always)]
    fn transpose_squares(self, rows: [Self::Ints; 4]) -> [Self::Ints; 4] {
        let [a, b, c, d]: [[f32x4; 4]; 4] = cast(rows);
        let mut columns = [[f32x4::ZERO; 4]; 4];
        for quarter in 0..4 {
            let turned = f32x4::transpose([a[quarter], b[quarter], c[quarter], d[quarter]]);
            (0..4).for_each(|column| columns[column][quarter] = turned[column]);
        }
        cast(columns)
    }

    /// A running sum as `i32`.
    #[inline(always)]
    fn finish_sum(self, sum: Self::Ints) -> Self::Ints {
        if Self::NARROW_SUMS { self.scale_sum(sum, self.splat_int(0x0001_0001)) } else { sum }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Floats {
        cast([value; LANES])
    }

    #[inline(always)]
    fn splat_int(self, value: i32) -> Self::Ints {
        cast([value; LANES])
    }

    #[inline(always)]
    fn splat_byte(self, value: u8) -> Self::Ints {
        cast([value; VECTOR_BYTES])
    }
}

/// The value whose bytes start at `at`, aligned or not.
#[inline(always)]
pub fn load<T: Pod>(bytes: &[u8], at: usize) -> T {
    pod_read_unaligned(&bytes[at..][..size_of::<T>()])
}

/// Aligns the caller's frame. The compiler would otherwise spill registers across cache lines, or even pages.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn align_stack() {
    #[repr(align(64))]
    struct Line(#[expect(dead_code, reason = "it only takes room")] u8);
    std::hint::black_box(&mut Line(0));
}

/// Evaluates an expression compiled for an instruction set.
macro_rules! vectorised {
    ($isa:expr, $work:expr) => {
        $isa.enter(
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use vectorised;

/// A loop that is written out if a constant condition holds and it has at most 16 turns.
/// Left to itself, the compiler would keep loops whose bodies are this long.
macro_rules! unrolled {
    (if $wanted:block, for $index:ident in 0..$count:block $body:block) => {
        unrolled!($wanted, $index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($wanted:block, $index:ident, $count:block, $body:block, $($turn:literal)*) => {
        if const { ($wanted) && $count <= 16 } {
            $(if const { $turn < $count } {
                let $index: usize = $turn;
                $body
            })*
        } else {
            for $index in 0..$count $body
        }
    };
}
pub(crate) use unrolled;

/// Defines methods of [`Isa`] whose bodies call the intrinsics of the implementing instruction set.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $kind),*) -> $result {
            // SAFETY: `self` proves that the processor has these instructions, and none touches memory.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
