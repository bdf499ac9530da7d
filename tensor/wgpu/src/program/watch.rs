//! The checks of a run: for stray indices, and of single steps while diagnostics look at them.

use kvern_graph::{StateKind, ValueId, View};
use kvern_plan::{BadNumber, Diagnostics, Error};
use kvern_quant::DType;

use super::Loaded;
use super::readback::Readback;

impl Loaded {
    /// Submits each step alone and waits for it, so that its time is its own and its failure comes next in the trace.
    pub(super) fn run_watched(&self, counts: &[usize], diagnostics: &mut Diagnostics) -> Result<(), Error> {
        let (gpu, checks_numbers) = (&self.gpu, diagnostics.check_numbers);
        self.plan.run(counts, diagnostics, |index, step| {
            gpu.guarded(|| {
                gpu.queue.submit([self.record(index..index + 1).finish()]);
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
        self.gpu.queue.write_buffer(&self.buffers.fault, 0, &[0; 4]);
        let (op, limit) = (node.op.name(), node.picks().map_or(0, |(_, limit)| limit.at(&self.counts)));
        Err(Error::Call(format!(
            "an operand of {op} holds an index outside 0..{limit} (built at {})",
            node.location
        )))
    }

    fn check_numbers(&self, id: ValueId) -> Result<(), Error> {
        let (graph, buffer) = (self.plan.graph(), self.buffers.of(&self.plan, id));
        let value = &graph[id];
        if value.dtype != DType::F32 || value.state_kind() == Some(StateKind::Pages) {
            return Ok(());
        }
        let len =
            if value.shape.is_gapless() { value.shape.len_at(&self.counts) } else { value.shape.max_len() };
        let numbers = Readback::once(&self.gpu, buffer, len.min(buffer.size() as usize / 4))?;
        let op = graph.nodes().iter().find(|node| node.outputs.contains(&id)).expect("a step wrote it").op;
        let view = View::whole(id, value.shape.clone());
        let mut positions = view.positions(&self.counts).take_while(|&at| at < numbers.len());
        match positions.find(|&at| BadNumber::find(op, &numbers[at..=at]).is_some()) {
            Some(at) => Err(BadNumber::new(graph, id, at, numbers[at]).into()),
            None => Ok(()),
        }
    }
}
