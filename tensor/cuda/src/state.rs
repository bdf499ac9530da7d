//! A program's state on the card, which grows as it is used, and how it is moved out and in.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvern_graph::ValueId;
use kvern_plan::{DeviceState, Error, PageLayout, SharedPages, unit_bytes};

use crate::driver::Buffer;
use crate::program::Loaded;

/// One state. Another program may have bound its buffer, and may move that between this one's runs.
pub struct State {
    buffer: Arc<Mutex<Buffer>>,
    /// As of the latest [`refresh`](Self::refresh).
    pub address: u64,
}

impl State {
    pub fn new(buffer: Buffer) -> Self {
        Self { address: buffer.address, buffer: Arc::new(Mutex::new(buffer)) }
    }

    pub fn buffer(&self) -> MutexGuard<'_, Buffer> {
        self.buffer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it has moved.
    pub fn refresh(&mut self) -> bool {
        let now = self.buffer().address;
        std::mem::replace(&mut self.address, now) != now
    }
}

impl DeviceState for Loaded {
    fn page_layout(&self, pages: ValueId) -> PageLayout {
        PageLayout { order: "CUDA's rows", bytes: unit_bytes(&self.memory.graph()[pages]) }
    }

    fn export(&mut self, state: ValueId, indices: &[usize], bytes: &mut [u8]) -> Result<(), Error> {
        let (unit, buffer) = (unit_bytes(&self.memory.graph()[state]), self.memory.states[&state].buffer());
        for (index, part) in indices.iter().zip(bytes.chunks_exact_mut(unit)) {
            // What the buffer has not grown to is zeros.
            if (index + 1) * unit <= buffer.bytes {
                buffer.read(index * unit, part)?;
            }
        }
        Ok(())
    }

    fn import(&mut self, state: ValueId, indices: &[usize], bytes: &[u8]) -> Result<(), Error> {
        let Some(highest) = indices.iter().max() else { return Ok(()) };
        self.memory.extend(state, highest + 1)?;
        let (unit, buffer) = (unit_bytes(&self.memory.graph()[state]), self.memory.states[&state].buffer());
        indices
            .iter()
            .zip(bytes.chunks_exact(unit))
            .try_for_each(|(index, part)| buffer.write(index * unit, part))
    }

    fn share_pages(&mut self, pages: ValueId) -> Result<SharedPages, Error> {
        self.memory.workspace.stream.wait()?;
        self.memory.shares_pages = true;
        Ok(self.memory.states[&pages].buffer.clone())
    }

    fn bind_pages(&mut self, pages: ValueId, shared: SharedPages) -> Result<bool, Error> {
        let Ok(buffer) = shared.downcast() else { return Ok(false) };
        // No buffer has this address, so the next run finds that it has moved.
        let (state, stream) = (State { buffer, address: 0 }, &self.memory.workspace.stream);
        if !state.buffer().is_beside(stream) {
            return Ok(false);
        }
        stream.wait()?;
        self.memory.shares_pages = true;
        self.memory.states.insert(pages, state);
        self.memory.arrangement.growth.restart(pages);
        Ok(true)
    }
}
