//! Sliding-window and recurrent state: the pages of a sequence's windows, and its slots.
//!
//! Unlike the pages of full attention, state cannot be cut back to any token. It reaches only to the last page
//! boundary, and checkpoints keep copies from earlier ones. A full page or a saved slot never changes, so a copy is
//! only a count of users, and a step that fails has overwritten nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;

use kvern_models::GraphLimits;

use super::history::{PAGE_LEN, last_boundary};
use super::sizes::StateSizes;

/// Empty if the model has neither kind of layer.
pub(crate) struct State {
    /// One for each of [`StateSizes::windows`].
    pub windows: Vec<Window>,
    slots: Vec<SavedSlot>,
}

#[derive(Clone, Default)]
pub(crate) struct Window {
    /// How many of the sequence's pages it has left behind.
    pub passed: usize,
    /// The pages after those.
    pub pages: Vec<i32>,
}

/// The recurrent state after some number of tokens.
#[derive(Clone, Copy)]
struct SavedSlot {
    tokens: usize,
    slot: i32,
}

/// Hands out what [`State`] is made of.
pub(crate) struct StatePool {
    pub sizes: StateSizes,
    pages: Vec<RefCounts>,
    slots: RefCounts,
    /// The most tokens in a step.
    step_len: usize,
}

/// Numbers with counts of their users. The lowest free one goes first, as back ends commit memory on use.
struct RefCounts {
    /// Of the numbers that have ever been taken.
    users: Vec<u32>,
    free: BinaryHeap<Reverse<i32>>,
}

impl State {
    /// The slot of the recurrent state after exactly this many tokens.
    pub fn slot(&self, tokens: usize) -> Option<i32> {
        self.slots.iter().find(|saved| saved.tokens == tokens).map(|saved| saved.slot)
    }
}

impl StatePool {
    pub fn new(sizes: StateSizes, limits: &GraphLimits) -> Self {
        let pages =
            sizes.windows.iter().map(|window| RefCounts::new(limits.window_pages[&window.len])).collect();
        Self { sizes, pages, slots: RefCounts::new(limits.state_slots), step_len: limits.tokens }
    }

    /// The state of an empty sequence, which will never allocate.
    pub fn open(&self) -> State {
        let step_len = self.step_len + PAGE_LEN;
        let windows = self
            .sizes
            .windows
            .iter()
            .map(|window| Window { passed: 0, pages: Vec::with_capacity(window.open_pages(1, step_len)) });
        let slots = Vec::with_capacity(self.sizes.open_slots(1) + step_len / PAGE_LEN);
        State { windows: windows.collect(), slots }
    }

    /// The memory that all sequences and checkpoints hold.
    pub fn bytes(&self) -> usize {
        self.bytes_of(self.pages.iter().map(RefCounts::in_use), self.slots.in_use())
    }

    /// The memory of one state. A page that several share counts for each.
    pub fn state_bytes(&self, state: &State) -> usize {
        self.bytes_of(state.windows.iter().map(|window| window.pages.len()), state.slots.len())
    }

    fn bytes_of(&self, pages: impl Iterator<Item = usize>, slots: usize) -> usize {
        let windows = pages.zip(&self.sizes.windows).map(|(pages, window)| pages * window.page_bytes);
        windows.sum::<usize>() + slots * self.sizes.slot_bytes
    }

    /// Makes room for a step from `start` tokens that may stop at any of `ends`. It also saves its state at `marks`.
    pub fn extend(&mut self, state: &mut State, start: usize, ends: RangeInclusive<usize>, marks: &[usize]) {
        let (boundary, end) = (last_boundary(*ends.start()), *ends.end());
        for (window, pool) in state.windows.iter_mut().zip(&mut self.pages) {
            window.pages.resize_with(end.div_ceil(PAGE_LEN) - window.passed, || pool.take());
        }
        if self.sizes.recurs() {
            for tokens in marks.iter().copied().chain([boundary]).chain(ends) {
                if (start + 1..=end).contains(&tokens) && state.slot(tokens).is_none() {
                    state.slots.push(SavedSlot { tokens, slot: self.slots.take() });
                }
            }
        }
    }

    /// Gives an empty state the pages and the slot of a checkpoint at the boundary after `len` tokens.
    pub fn allocate(&mut self, state: &mut State, len: usize) {
        for (index, window) in state.windows.iter_mut().enumerate() {
            let needed = self.sizes.windows[index].needed(len);
            window.passed = needed.start;
            window.pages.extend(needed.map(|_| self.pages[index].take()));
        }
        if self.sizes.recurs() {
            state.slots.push(SavedSlot { tokens: len, slot: self.slots.take() });
        }
    }

    /// Keeps only what is needed to go on from `len` tokens or from their last boundary, which the state must reach.
    pub fn trim(&mut self, state: &mut State, len: usize) {
        for (index, Window { passed, pages }) in state.windows.iter_mut().enumerate() {
            let (needed, pool) = (self.sizes.windows[index].needed(len), &mut self.pages[index]);
            let end = needed.end.saturating_sub(*passed).min(pages.len());
            pages.drain(end..).for_each(|page| pool.release(page));
            pages.drain(..needed.start.saturating_sub(*passed)).for_each(|page| pool.release(page));
            *passed = needed.start;
        }
        let is_spent = |saved: &mut SavedSlot| saved.tokens != len && saved.tokens != last_boundary(len);
        state.slots.extract_if(.., is_spent).for_each(|saved| self.slots.release(saved.slot));
    }

    /// What `state` was at the boundary after `len` tokens.
    pub fn snapshot(&mut self, state: &State, len: usize) -> State {
        let mut copy = State { windows: vec![Window::default(); state.windows.len()], slots: Vec::new() };
        self.copy(state, len, &mut copy);
        copy
    }

    /// Makes `copy` what `state` was at the boundary after `len` tokens.
    pub fn copy(&mut self, state: &State, len: usize, copy: &mut State) {
        self.trim(copy, 0);
        for (index, window) in state.windows.iter().enumerate() {
            window.pages.iter().for_each(|&page| self.pages[index].share(page));
            copy.windows[index].passed = window.passed;
            copy.windows[index].pages.extend(&window.pages);
        }
        state.slots.iter().for_each(|saved| self.slots.share(saved.slot));
        copy.slots.extend(&state.slots);
        self.trim(copy, len);
    }
}

impl RefCounts {
    fn new(size: usize) -> Self {
        Self { users: Vec::with_capacity(size), free: BinaryHeap::with_capacity(size) }
    }

    fn in_use(&self) -> usize {
        self.users.len() - self.free.len()
    }

    /// The pools have room for every sequence and checkpoint, so there is always a number.
    fn take(&mut self) -> i32 {
        let number = self.free.pop().map_or(self.users.len() as i32, |Reverse(number)| number);
        if number as usize == self.users.len() {
            self.users.push(0);
        }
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
