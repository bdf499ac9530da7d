//! The rates that no kernel can pass: memory's, which bounds decoding, and those of products, which bound prefill.

use std::hint::black_box;
use std::time::Instant;

use kvern_plan::Error;

use crate::memory::mapping;
use crate::pool::{Pool, Tiling};
use crate::simd::{Isa, LANES, VECTOR_BYTES, load, prefetch, vectorised};

/// Far more than any cache holds.
const READ_BYTES: usize = 1 << 30;
const TASK_BYTES: usize = 4 << 20;
const TASKS: usize = READ_BYTES / TASK_BYTES;
/// The products that a task adds to each of its sums.
const STEPS: usize = 1 << 16;

/// A task, with its part of the memory.
type Work<I> = fn(I, &[u8]);

/// What all the threads reach together, at the best of a few tries.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    /// Bytes read from memory in a second.
    pub bytes: f64,
    /// Products of two bytes that are summed in a second.
    pub byte_products: f64,
    /// The same of two `f32`s.
    pub float_products: f64,
}

pub fn measure<I: Isa>(isa: I, pool: &mut Pool) -> Result<Ceilings, Error> {
    let memory = &mut mapping::commit(READ_BYTES, "timing memory", pool)?[..];
    let tiling = Tiling { row_len: TASK_BYTES, tile: [1, TASK_BYTES] };
    pool.for_each_tile(memory, tiling, |mut tile, _| tile.row(tile.rows().start).fill(1));
    let mut best_rate = |each_task: usize, work: Work<I>| {
        let tries = (0..5).map(|_| {
            let started = Instant::now();
            pool.for_each_tile(memory, tiling, |mut tile, _| work(isa, tile.row(tile.rows().start)));
            (TASKS * each_task) as f64 / started.elapsed().as_secs_f64()
        });
        tries.fold(0.0, f64::max)
    };
    // Which way of reading is fastest depends on the processor.
    let ways = [read_ahead, read_streams::<I, 1>, read_streams::<I, 4>];
    let bytes = ways.map(|read| best_rate(TASK_BYTES, read)).into_iter().fold(0.0, f64::max);
    // Enough sums to hide the instruction's latency, and few enough to stay in registers.
    let (sums, [of_bytes, of_floats]): (_, [Work<I>; 2]) = match I::MANY_REGISTERS {
        true => (16, [multiply_bytes::<I, 16>, multiply_floats::<I, 16>]),
        false => (6, [multiply_bytes::<I, 6>, multiply_floats::<I, 6>]),
    };
    let lanes = STEPS * sums * LANES;
    Ok(Ceilings {
        bytes,
        byte_products: best_rate(lanes * if I::SQUARES { 8 } else { 4 }, of_bytes),
        float_products: best_rate(lanes, of_floats),
    })
}

/// As one stream, with requests far ahead.
fn read_ahead<I: Isa>(isa: I, bytes: &[u8]) {
    vectorised!(isa, {
        let mut sum = isa.splat_int(0);
        for line in bytes.as_chunks::<VECTOR_BYTES>().0 {
            prefetch(line, 0);
            sum = isa.add(sum, load(line, 0));
        }
        black_box(sum);
    });
}

/// In parts side by side, with only the hardware to fetch ahead.
fn read_streams<I: Isa, const STREAMS: usize>(isa: I, bytes: &[u8]) {
    vectorised!(isa, {
        let (mut sum, len) = (isa.splat_int(0), bytes.len() / STREAMS);
        for at in (0..len).step_by(VECTOR_BYTES) {
            for stream in 0..STREAMS {
                sum = isa.add(sum, load(bytes, stream * len + at));
            }
        }
        black_box(sum);
    });
}

/// With nothing to load. Each sum is an operand of its own next product, so that the compiler can share none.
fn multiply_bytes<I: Isa, const SUMS: usize>(isa: I, bytes: &[u8]) {
    vectorised!(isa, {
        let (mut sums, factor, words): ([I::Ints; SUMS], _, _) =
            (load(bytes, 0), load(bytes, 0), load(bytes, 0));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum =
                    if I::SQUARES { isa.dot_squares(*sum, *sum, words) } else { isa.dot(*sum, *sum, factor) };
            }
        }
        black_box(sums);
    });
}

fn multiply_floats<I: Isa, const SUMS: usize>(isa: I, _: &[u8]) {
    vectorised!(isa, {
        let (mut sums, factor) = black_box(([isa.splat(1.0); SUMS], isa.splat(0.5)));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = isa.mul_add(factor, factor, *sum);
            }
        }
        black_box(sums);
    });
}
