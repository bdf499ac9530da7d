//! The kernels. Each takes a node, cuts its output into tiles, and hands those to the pool.

pub mod adamw;
pub mod attention;
pub mod cast;
mod elementwise;
mod floats;
pub mod linear;
pub mod matmul;
mod page_blocks;
pub mod recurrent;
pub mod rows;
mod rowwise;
pub mod scatter;
pub mod spatial;
mod strided;
pub mod weighted_sum;
pub mod write_rows;

use kvern_graph::Graph;

use crate::formats::PANEL;
use crate::memory::Memory;
use crate::pool::Pool;
use crate::watch::Watch;

/// Light work on fewer elements than this costs less than handing it to another thread.
const GRAIN: usize = 1 << 14;

/// What a kernel works with during one run.
pub struct Run<'a, I> {
    pub isa: I,
    pub pool: &'a mut Pool,
    pub graph: &'a Graph,
    pub counts: &'a [usize],
    pub memory: &'a mut Memory,
    pub watch: &'a Watch,
}

/// Puts as many of a panel's results at the start of `row` as fit.
#[inline(always)]
fn store_line(sums: &[f32; PANEL], row: &mut [f32]) {
    match row.first_chunk_mut() {
        Some(whole_panel) => *whole_panel = *sums,
        None => row.copy_from_slice(&sums[..row.len()]),
    }
}
