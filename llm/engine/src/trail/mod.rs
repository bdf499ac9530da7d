//! What sliding and recurrent layers hold of a sequence: the pages of its window, and slots of state.
//!
//! Unlike full pages, a trail cannot be cut back to any position. It reaches only to the last page boundary, and
//! [`Checkpoints`] keeps copies from earlier ones. A full page or a saved slot never changes, so a copy is only
//! a count of users, and a step that fails has overwritten nothing.

mod checkpoints;
mod sizes;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;

use kvern_models::GraphLimits;

use crate::pages::{PAGE_LEN, last_boundary};
pub(crate) use checkpoints::Checkpoints;
pub(crate) use sizes::TrailSizes;

/// Empty if the model has neither kind of layer.
#[derive(Default)]
pub(crate) struct Trail {
    /// How many of the sequence's pages the window has left behind.
    pub passed: usize,
    /// The sliding layers' pages after those.
    pub pages: Vec<i32>,
    /// Slots of recurrent state, each with the number of tokens that it has read.
    states: Vec<(usize, i32)>,
}

/// Hands out what trails are made of.
pub(crate) struct TrailPool {
    pub sizes: TrailSizes,
    pages: Counted,
    slots: Counted,
    /// The most page boundaries in a step.
    step_pages: usize,
}

/// Numbers with counts of their users. The lowest free one goes first, as back ends commit memory on use.
struct Counted {
    users: Vec<u32>,
    free: BinaryHeap<Reverse<i32>>,
}

impl Trail {
    /// The slot of the state after exactly `len` tokens.
    pub fn slot(&self, len: usize) -> Option<i32> {
        self.states.iter().find(|&&(read, _)| read == len).map(|&(_, slot)| slot)
    }
}

impl TrailPool {
    pub fn new(sizes: TrailSizes, limits: &GraphLimits) -> Self {
        let (pages, slots) = (Counted::new(limits.sliding_pages), Counted::new(limits.state_slots));
        Self { sizes, pages, slots, step_pages: limits.tokens.div_ceil(PAGE_LEN) }
    }

    /// An empty trail that will never allocate.
    pub fn trail(&self) -> Trail {
        Trail {
            passed: 0,
            pages: Vec::with_capacity(self.sizes.pages_a_sequence() + self.step_pages),
            states: Vec::with_capacity(self.sizes.slots_a_sequence() + self.step_pages + self.sizes.drafts),
        }
    }

    /// The memory that all trails hold.
    pub fn bytes(&self) -> usize {
        self.sizes.bytes(self.pages.in_use(), self.slots.in_use())
    }

    /// Makes room for a step from `start` tokens that may stop at any of `ends`. It also saves its state at `marks`.
    pub fn extend(&mut self, trail: &mut Trail, start: usize, ends: RangeInclusive<usize>, marks: &[usize]) {
        let (boundary, end) = (last_boundary(*ends.start()), *ends.end());
        if self.sizes.slides() {
            trail.pages.resize_with(end.div_ceil(PAGE_LEN) - trail.passed, || self.pages.take());
        }
        if self.sizes.recurs() {
            for len in marks.iter().copied().chain([boundary]).chain(ends) {
                if (start + 1..=end).contains(&len) && trail.slot(len).is_none() {
                    trail.states.push((len, self.slots.take()));
                }
            }
        }
    }

    /// Keeps only what is needed to go on from `len` tokens or from their last boundary, which the trail must reach.
    pub fn settle(&mut self, trail: &mut Trail, len: usize) {
        let Trail { passed, pages, states } = trail;
        let needed = self.sizes.window_pages(len);
        let end = needed.end.saturating_sub(*passed).min(pages.len());
        pages.drain(end..).for_each(|page| self.pages.release(page));
        pages.drain(..needed.start.saturating_sub(*passed)).for_each(|page| self.pages.release(page));
        *passed = needed.start;
        let spent = states.extract_if(.., |&mut (read, _)| read != len && read != last_boundary(len));
        spent.for_each(|(_, slot)| self.slots.release(slot));
    }

    /// Makes `copy` what `trail` was at the boundary after `len` tokens.
    fn copy(&mut self, trail: &Trail, len: usize, copy: &mut Trail) {
        self.settle(copy, 0);
        copy.passed = trail.passed;
        copy.pages.extend(trail.pages.iter().inspect(|&&page| self.pages.share(page)));
        copy.states.extend(trail.states.iter().inspect(|&&(_, slot)| self.slots.share(slot)));
        self.settle(copy, len);
    }
}

impl Counted {
    fn new(size: usize) -> Self {
        Self { users: vec![0; size], free: (0..size as i32).map(Reverse).collect() }
    }

    fn in_use(&self) -> usize {
        self.users.len() - self.free.len()
    }

    fn take(&mut self) -> i32 {
        let Reverse(number) = self.free.pop().expect("the pool has room for every sequence and checkpoint");
        self.share(number);
        number
    }

    fn share(&mut self, number: i32) {
        self.users[number as usize] += 1;
    }

    fn release(&mut self, number: i32) {
        self.users[number as usize] -= 1;
        if self.users[number as usize] == 0 {
            self.free.push(Reverse(number));
        }
    }
}
