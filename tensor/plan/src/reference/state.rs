//! The interpreter's state, which is row-major and widened to `f32`.

use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_graph::ValueId;

use super::Interpreter;
use crate::{DeviceState, Error, PageLayout, SharedPages};

/// Pages that several interpreters use. Each takes them for as long as it needs them.
pub type Shared = Arc<Mutex<Vec<f32>>>;

impl Interpreter {
    /// Does some work with the shared pages in their places among its data.
    pub(super) fn with_shared<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.swap_shared();
        let result = work(self);
        self.swap_shared();
        result
    }

    fn swap_shared(&mut self) {
        for (id, shared) in &self.shared {
            std::mem::swap(&mut self.data[id.0], &mut shared.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }

    fn unit_bytes(&self, state: ValueId) -> usize {
        let shape = &self.graph[state].shape;
        shape.max_len() / shape[0].max() * size_of::<f32>()
    }
}

impl DeviceState for Interpreter {
    fn page_layout(&self, pages: ValueId) -> PageLayout {
        PageLayout { order: "widened rows", bytes: self.unit_bytes(pages) }
    }

    fn export(&mut self, state: ValueId, indices: &[usize], bytes: &mut [u8]) -> Result<(), Error> {
        let unit = self.unit_bytes(state);
        self.with_shared(|this| {
            let held: &[u8] = cast_slice(&this.data[state.0]);
            for (index, part) in indices.iter().zip(bytes.chunks_exact_mut(unit)) {
                part.copy_from_slice(&held[index * unit..][..unit]);
            }
        });
        Ok(())
    }

    fn import(&mut self, state: ValueId, indices: &[usize], bytes: &[u8]) -> Result<(), Error> {
        let unit = self.unit_bytes(state);
        self.with_shared(|this| {
            let held: &mut [u8] = cast_slice_mut(&mut this.data[state.0]);
            for (index, part) in indices.iter().zip(bytes.chunks_exact(unit)) {
                held[index * unit..][..unit].copy_from_slice(part);
            }
        });
        Ok(())
    }

    fn share_pages(&mut self, pages: ValueId) -> Result<SharedPages, Error> {
        let own = || Arc::new(Mutex::new(std::mem::take(&mut self.data[pages.0])));
        Ok(self.shared.entry(pages).or_insert_with(own).clone())
    }

    fn bind_pages(&mut self, pages: ValueId, shared: SharedPages) -> Result<bool, Error> {
        let Ok(shared) = shared.downcast() else { return Ok(false) };
        self.data[pages.0] = Vec::new();
        self.shared.insert(pages, shared);
        Ok(true)
    }
}
