//! The checks of a run: for faults that kernels report, and of single steps while diagnostics look at them.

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
                self.receipts.submit(gpu, self.record(index..index + 1, &[]).finish());
                gpu.wait()?;
                self.check_faults()?;
                step.writes.iter().filter(|_| checks_numbers).try_for_each(|&value| self.check_numbers(value))
            })
        })
    }

    /// Waits for the device, if it may have computed indices that are out of range, or have cut a loop short.
    pub(super) fn check_faults(&self) -> Result<(), Error> {
        if !self.checks_faults {
            return Ok(());
        }
        let words = Readback::once(&self.gpu, &self.buffers.fault, 2)?;
        let fault = match (self.plan.graph().nodes().get(!words[0].to_bits() as usize), words[1].to_bits()) {
            (None, 0) => return Ok(()),
            (Some(node), 0) => Error::stray_index(node, &self.counts),
            _ => Error::Device(
                "lavapipe cut a long loop short: use fewer tokens in a step, or another device".into(),
            ),
        };
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        encoder.clear_buffer(&self.buffers.fault, 0, None);
        self.gpu.queue.submit([encoder.finish()]);
        Err(fault)
    }

    fn check_numbers(&self, id: ValueId) -> Result<(), Error> {
        let buffer = self.buffers.of(&self.plan, id);
        let read = |len: usize| Readback::once(&self.gpu, buffer, len.min(buffer.size() as usize / 4));
        check_written(self.plan.graph(), id, &self.counts, read)
    }
}
