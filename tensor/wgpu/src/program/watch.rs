//! The checks of a run: for stray indices, and of single steps while diagnostics look at them.

use kvern_graph::ValueId;
use kvern_plan::{Diagnostics, Error, check_written};

use super::Loaded;
use super::readback::Readback;

impl Loaded {
    /// Submits each step alone and waits for it, so that its time is its own and its failure comes next in the trace.
    pub(super) fn run_watched(&self, counts: &[usize], diagnostics: &mut Diagnostics) -> Result<(), Error> {
        let (gpu, checks_numbers) = (&self.gpu, diagnostics.check_numbers);
        self.plan.run(counts, diagnostics, |index, step| {
            gpu.guarded(|| {
                self.receipts.submit(gpu, self.record(index..index + 1).finish());
                gpu.wait()?;
                self.check_indices()?;
                step.writes.iter().filter(|_| checks_numbers).try_for_each(|&value| self.check_numbers(value))
            })
        })
    }

    /// Waits for the device, if it has computed indices that may be out of range.
    pub(super) fn check_indices(&self) -> Result<(), Error> {
        let fault = if self.checks_indices {
            Readback::once(&self.gpu, &self.buffers.fault, 1)?[0].to_bits()
        } else {
            0
        };
        let Some(node) = self.plan.graph().nodes().get(!fault as usize) else { return Ok(()) };
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        encoder.clear_buffer(&self.buffers.fault, 0, None);
        self.gpu.queue.submit([encoder.finish()]);
        Err(Error::stray_index(node, &self.counts))
    }

    fn check_numbers(&self, id: ValueId) -> Result<(), Error> {
        let buffer = self.buffers.of(&self.plan, id);
        let read = |len: usize| Readback::once(&self.gpu, buffer, len.min(buffer.size() as usize / 4));
        check_written(self.plan.graph(), id, &self.counts, read)
    }
}
