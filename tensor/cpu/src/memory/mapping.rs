//! Zeroed memory from the operating system.

use std::io;

use kvern_plan::Error;
use memmap2::{MmapMut, MmapOptions};

use crate::pool::{Pool, Tiling};

pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Addresses that take memory only where they are touched, a small page at a time.
pub fn reserve(bytes: usize, purpose: &str) -> Result<MmapMut, Error> {
    let mapping = explain(MmapOptions::new().len(bytes).no_reserve_swap().map_anon(), bytes, purpose)?;
    // It is only advice, which a kernel without huge pages refuses.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::NoHugePage);
    Ok(mapping)
}

/// Memory that will all be used, in huge pages where they can be had.
pub fn commit(bytes: usize, purpose: &str, pool: &mut Pool) -> Result<MmapMut, Error> {
    let mut mapping = explain(MmapMut::map_anon(bytes), bytes, purpose)?;
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    // Threads that met on an untouched huge page would each clear one, and all but one for nothing.
    let tiling = Tiling { row_len: bytes.max(1), tile: [1, HUGE_PAGE_BYTES] };
    pool.for_each_tile(&mut mapping, tiling, |mut tile, _| tile.row(0)[0] = 0);
    Ok(mapping)
}

fn explain(mapping: io::Result<MmapMut>, bytes: usize, purpose: &str) -> Result<MmapMut, Error> {
    mapping.map_err(|cause| Error::Memory { bytes, purpose: purpose.into(), cause: cause.to_string() })
}
