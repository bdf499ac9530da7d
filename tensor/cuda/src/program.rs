//! A planned graph on the device, and how a run goes.

use std::sync::Arc;

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::ValueId;
use kvern_plan::{Diagnostics, Error, Input, Plan, Program, check_written};

use crate::driver::Context;
use crate::launches;
use crate::memory::{Memory, NO_FAULT};

pub struct Loaded {
    plan: Plan<()>,
    memory: Memory,
    inputs: Vec<ValueId>,
    /// What was last read.
    words: Vec<f32>,
}

impl Loaded {
    pub fn new(context: &Arc<Context>, plan: Plan<()>, weights: &dyn TensorSource) -> Result<Self, Error> {
        let (memory, inputs) = (Memory::new(context, &plan, weights)?, plan.graph().inputs().collect());
        Ok(Self { plan, memory, inputs, words: Vec::new() })
    }

    /// Grows state to what a run reaches, and uploads its inputs.
    fn prepare(&mut self, inputs: &[Input]) -> Result<(), Error> {
        self.memory.grow(self.plan.graph(), inputs)?;
        self.inputs.iter().zip(inputs).try_for_each(|(&id, input)| {
            let (buffer, offset) = self.memory.of(&self.plan, id);
            buffer.write(offset, cast_slice(input.words()))
        })
    }

    /// Waits for the device, and fails if a kernel has met a stray index.
    fn finish(&self, counts: &[usize]) -> Result<(), Error> {
        let mut fault = [0.0];
        self.memory.context.wait()?;
        self.memory.fault.read(0, &mut fault)?;
        let Some(node) = self.plan.graph().nodes().get(fault[0].to_bits() as usize) else { return Ok(()) };
        self.memory.fault.write(0, &NO_FAULT.to_le_bytes())?;
        Err(Error::stray_index(node, counts))
    }

    /// Those of a value's first `len` words that its buffer has grown to.
    fn download(&self, value: ValueId, len: usize) -> Result<Vec<f32>, Error> {
        let (buffer, offset) = self.memory.of(&self.plan, value);
        let mut words = vec![0.0; len.min((buffer.bytes - offset) / size_of::<f32>())];
        buffer.read(offset, &mut words).map(|()| words)
    }
}

impl Program for Loaded {
    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        self.prepare(inputs)?;
        let (is_watched, checks_numbers) = (diagnostics.watches_steps(), diagnostics.check_numbers);
        self.plan.run(counts, diagnostics, |index, step| {
            launches::queue(&self.plan, &self.memory, counts, index)?;
            if is_watched {
                self.finish(counts)?;
            }
            let check =
                |&id: &ValueId| check_written(self.plan.graph(), id, counts, |len| self.download(id, len));
            step.writes.iter().filter(|_| checks_numbers).try_for_each(check)
        })?;
        self.finish(counts)
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        self.words = self.download(value, len)?;
        // Slots that no run has reached are zeros.
        self.words.resize(len, 0.0);
        Ok(&self.words)
    }
}
