//! Moves a program's state out and in, and shares its pages.

use bytemuck::cast_slice;
use kvern_graph::{StateKind, ValueId};
use kvern_plan::{DeviceState, Error, PageLayout, SharedPages, unit_bytes};

use super::Loaded;
use super::readback::Readback;
use crate::kernels;
use crate::upload::Uploader;

impl Loaded {
    fn unit_bytes(&self, state: ValueId) -> usize {
        let state = &self.plan.graph()[state];
        if state.state_kind() == Some(StateKind::Pages) {
            kernels::page_bytes(state)
        } else {
            unit_bytes(state)
        }
    }
}

impl DeviceState for Loaded {
    fn page_layout(&self, pages: ValueId) -> PageLayout {
        PageLayout { order: "the shaders' padded rows", bytes: self.unit_bytes(pages) }
    }

    fn export(&mut self, state: ValueId, indices: &[usize], bytes: &mut [u8]) -> Result<(), Error> {
        let (gpu, unit, buffer) = (&self.gpu, self.unit_bytes(state), self.buffers.latest(state));
        gpu.guarded(|| {
            self.receipts.check(gpu)?;
            for (index, part) in indices.iter().zip(bytes.chunks_exact_mut(unit)) {
                // What the buffer has not grown to is zeros.
                if (index + 1) * unit <= buffer.size() as usize {
                    let words = Readback::range(gpu, &buffer, index * unit / 4..(index + 1) * unit / 4)?;
                    part.copy_from_slice(cast_slice(&words));
                }
            }
            Ok(())
        })
    }

    fn import(&mut self, state: ValueId, indices: &[usize], bytes: &[u8]) -> Result<(), Error> {
        let Some(highest) = indices.iter().max() else { return Ok(()) };
        let (gpu, graph, unit) = (&self.gpu, self.plan.graph(), self.unit_bytes(state));
        self.fetched = None;
        gpu.guarded(|| {
            self.growth.extend(graph, state, highest + 1, |bytes| self.buffers.grow(graph, state, bytes))?;
            let (mut uploader, buffer) = (Uploader::new(gpu, bytes.len())?, self.buffers.latest(state));
            for (index, part) in indices.iter().zip(bytes.chunks_exact(unit)) {
                uploader.write(&buffer, index * unit, part)?;
            }
            uploader.flush()
        })
    }

    /// A device has one queue, which orders the runs of all its programs.
    fn share_pages(&mut self, pages: ValueId) -> Result<SharedPages, Error> {
        Ok(self.buffers.share(pages))
    }

    fn bind_pages(&mut self, pages: ValueId, shared: SharedPages) -> Result<bool, Error> {
        let is_bound = self.buffers.bind(pages, shared);
        self.growth.restart(pages);
        Ok(is_bound)
    }
}
