//! One thread's share of a job's tasks. Its owner takes them from the front, and others from the back.

use std::iter;
use std::ops::Range;

use super::sync::atomic::AtomicU64;
use super::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The first and the end of the unclaimed tasks. It has cache lines to itself, as its owner polls it.
#[derive(Default)]
#[repr(align(128))]
pub struct Lane(AtomicU64);

impl Lane {
    /// No range may end later.
    pub const MAX_TASKS: usize = u32::MAX as usize;

    /// The lane must be empty. Whoever claims a task sees all that was written before this.
    pub fn offer(&self, tasks: Range<usize>) {
        self.0.store(pack(tasks), Release);
    }

    pub fn is_empty(&self) -> bool {
        unpack(self.0.load(Relaxed)).is_empty()
    }

    /// Takes half of what is left, so that little is lost if the claimant turns out to be slow.
    pub fn claim(&self, from_front: bool) -> Option<Range<usize>> {
        let split = |word: u64| {
            let Range { start, end } = Some(unpack(word)).filter(|left| !left.is_empty())?;
            let half = (end - start).div_ceil(2);
            Some(if from_front {
                [start..start + half, start + half..end]
            } else {
                [end - half..end, start..end - half]
            })
        };
        let before =
            self.0.fetch_update(Acquire, Relaxed, |word| split(word).map(|[_, left]| pack(left))).ok()?;
        split(before).map(|[claimed, _]| claimed)
    }

    /// Withdraws the unclaimed tasks, and returns how many they were. An empty lane is not written, since it
    /// may be about to get its offer.
    pub fn cancel(&self) -> usize {
        iter::from_fn(|| self.claim(true)).map(|claimed| claimed.len()).sum()
    }
}

fn pack(tasks: Range<usize>) -> u64 {
    (tasks.end as u64) << 32 | tasks.start as u64
}

fn unpack(word: u64) -> Range<usize> {
    word as u32 as usize..(word >> 32) as usize
}
