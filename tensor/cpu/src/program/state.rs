//! Moves a program's state out and in. Pages have memory of their own, and variables lie in the arena.

use kvern_graph::ValueId;
use kvern_plan::{DeviceState, Error, PageLayout, SharedPages, unit_bytes};

use super::Loaded;
use crate::memory::{Area, Role};
use crate::pool::lock;

impl<I> Loaded<I> {
    /// Calls `visit` with each run of bytes that holds these pages or slots, and its place in their export.
    fn visit(&mut self, state: ValueId, indices: &[usize], mut visit: impl FnMut(&mut [u8], usize)) {
        let Some(pages) = self.states.0.get(&state) else {
            let unit = unit_bytes(&self.plan.graph()[state]);
            let (slots, _) = self.memory.write(Area::Value(state));
            for (number, slot) in indices.iter().enumerate() {
                visit(&mut slots[slot * unit..][..unit], number * unit);
            }
            return;
        };
        let pages = &mut *lock(pages);
        let (heads, head_bytes) = (pages.heads, pages.head_bytes);
        for (number, &page) in indices.iter().enumerate() {
            for head in 0..heads {
                visit(pages.head_mut(page, head), (number * heads + head) * head_bytes);
            }
        }
    }
}

impl<I> DeviceState for Loaded<I> {
    fn page_layout(&self, pages: ValueId) -> PageLayout {
        let pages = lock(&self.states.0[&pages]);
        let order = if pages.role == Role::Keys { "the CPU's keys" } else { "the CPU's values" };
        PageLayout { order, bytes: pages.heads * pages.head_bytes }
    }

    fn export(&mut self, state: ValueId, indices: &[usize], bytes: &mut [u8]) -> Result<(), Error> {
        self.visit(state, indices, |held, at| bytes[at..][..held.len()].copy_from_slice(held));
        Ok(())
    }

    fn import(&mut self, state: ValueId, indices: &[usize], bytes: &[u8]) -> Result<(), Error> {
        self.visit(state, indices, |held, at| held.copy_from_slice(&bytes[at..][..held.len()]));
        Ok(())
    }

    fn share_pages(&mut self, pages: ValueId) -> Result<SharedPages, Error> {
        Ok(self.states.0[&pages].clone())
    }

    fn bind_pages(&mut self, pages: ValueId, shared: SharedPages) -> Result<bool, Error> {
        let Ok(shared) = shared.downcast() else { return Ok(false) };
        self.states.0.insert(pages, shared);
        Ok(true)
    }
}
