//! The time that steps take, as totals by op and as a trace that Perfetto opens.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};
use std::{fmt, io};

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::{StepReport, label};

/// The most steps in a trace. They take 32 MiB of memory, and about twice that in a file.
const MAX_EVENTS: usize = 1 << 19;

/// A record of the steps of any number of sessions. Its clones share that record, and it displays as a table
/// of time by op. The trace keeps the first 524,288 steps, and the table counts all.
#[derive(Clone, Default)]
pub struct Profile(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    ops: IndexMap<String, Total>,
    tensors: IndexSet<String>,
    threads: IndexSet<ThreadId>,
    events: Vec<Event>,
}

#[derive(Clone, Copy, Default)]
struct Total {
    steps: usize,
    time: Duration,
}

/// One run of one step. Its op, tensors and thread are places in the [`Record`]'s tables.
struct Event {
    time: Range<Instant>,
    step: usize,
    op: usize,
    tensors: usize,
    thread: usize,
}

impl Profile {
    /// Whether no step has been recorded.
    pub fn is_empty(&self) -> bool {
        self.lock().events.is_empty()
    }

    /// Writes the trace in the JSON trace event format. A failure leaves any old file whole.
    pub fn save(&self, path: &Path) -> Result<(), kvern_files::Error> {
        kvern_files::replace_file(path, |file| self.lock().write_trace(file))
    }

    pub(super) fn record(&self, step: &StepReport, time: Range<Instant>) {
        let mut ops: Vec<_> = step.nodes().iter().map(|node| node.op.name()).collect();
        ops.dedup();
        let tensors: Vec<_> = step.nodes().iter().map(|node| label(step.graph, node.output())).collect();

        let record = &mut *self.lock();
        let entry = record.ops.entry(ops.join(" + "));
        let (op, total) = (entry.index(), entry.or_default());
        total.steps += 1;
        total.time += time.end - time.start;
        if record.events.len() < MAX_EVENTS {
            let (tensors, _) = record.tensors.insert_full(tensors.join(", "));
            let (thread, _) = record.threads.insert_full(thread::current().id());
            record.events.push(Event { time, step: step.index, op, tensors, thread });
        }
    }

    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Record {
    fn write_trace(&self, out: &mut impl io::Write) -> io::Result<()> {
        let first = self.events.iter().map(|event| event.time.start).min().unwrap_or_else(Instant::now);
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let process = json!({ "ph": "M", "pid": 1, "name": "process_name", "args": { "name": "kvern" } });
        write!(out, "{{\"traceEvents\":[\n{process}")?;
        for &Event { time: Range { start, end }, step, op, tensors, thread } in &self.events {
            let event = json!({
                "ph": "X",
                "pid": 1,
                "tid": thread + 1,
                "ts": microseconds(start - first),
                "dur": microseconds(end - start),
                "name": self.ops.keys()[op],
                "args": { "step": step, "tensors": self.tensors[tensors] },
            });
            write!(out, ",\n{event}")?;
        }
        writeln!(out, "\n]}}")
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = self.lock();
        let mut rows: Vec<_> = record.ops.iter().map(|(op, &total)| (op.as_str(), total)).collect();
        rows.sort_by_key(|(_, total)| Reverse(total.time));
        let (steps, time) =
            (rows.iter().map(|row| row.1.steps).sum(), rows.iter().map(|row| row.1.time).sum());
        rows.push(("all", Total { steps, time }));

        let width = rows.iter().map(|(op, _)| op.len()).max().unwrap_or(0);
        write!(f, "{:width$} {:>10} {:>12} {:>7}", "op", "steps", "ms", "share")?;
        for (op, total) in rows {
            let share = 100.0 * total.time.div_duration_f64(time.max(Duration::from_nanos(1)));
            write!(
                f,
                "\n{op:width$} {:>10} {:>12.3} {share:>6.1}%",
                total.steps,
                1e3 * total.time.as_secs_f64()
            )?;
        }
        if steps > record.events.len() {
            write!(f, "\nThe trace holds only the first {} steps.", record.events.len())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use kvern_graph::Builder;
    use kvern_quant::DType;

    use super::*;

    #[test]
    fn the_trace_stops_growing_and_the_totals_go_on() {
        let g = Builder::new();
        g.output("y", g.input("x", DType::F32, [1]).cos());
        let (graph, profile, start) = (&g.finish().unwrap(), Profile::default(), Instant::now());
        let step = StepReport { graph, counts: &[], index: 0, nodes: 0..1, concurrent: false };
        (0..600_000).for_each(|_| profile.record(&step, start..start + Duration::from_micros(2)));
        assert!(profile.lock().events.capacity() * size_of::<Event>() <= 32 << 20);
        let table = "\
op       steps           ms   share
cos     600000     1200.000  100.0%
all     600000     1200.000  100.0%
The trace holds only the first 524288 steps.";
        assert_eq!(profile.to_string(), table);
    }
}
