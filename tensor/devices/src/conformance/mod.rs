//! Runs every op and weight type on a back end, and compares the results with the reference interpreter's.

mod attention;
mod cases;
mod sample;

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use kvern_graph::Graph;
use kvern_plan::{Backend, Error, Reference};

pub use cases::cases;
use sample::Sample;

/// Compares a device with the CPU, which is far quicker than the reference, on the case that has a name.
pub(crate) fn agrees(name: &str, device: &dyn Backend, cpu: &dyn Backend) -> Result<Outcome, Error> {
    let case = cases().into_iter().find(|case| case.name == name).expect("the case exists");
    Ok(Outcome::of(&case.result(device)?, &case.result(cpu)?, device.rounding(&case.graph()?)))
}

/// One op, type and size to check.
pub struct Case {
    name: String,
    build: Box<dyn Fn() -> Result<Sample, Error> + Send + Sync>,
    /// The reference's result, which takes far longer than a back end's.
    expected: OnceLock<Vec<f32>>,
}

/// How a back end did on a [`Case`].
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// The largest difference from the reference, as a share of the reference's largest magnitude.
    pub error: f32,
    /// The largest error that passes.
    pub tolerance: f32,
}

impl Outcome {
    /// Inputs are chosen so that only the order of sums may differ, unless a back end declares some rounding.
    const REORDERING: f32 = 2e-5;

    fn of(found: &[f32], expected: &[f32], rounding: f32) -> Self {
        let largest = expected.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        // A total order ranks NaN above every number, so that it fails.
        let worst = found.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp);
        Self { error: worst.unwrap_or(0.0) / largest, tolerance: Self::REORDERING + rounding }
    }

    /// Whether the error is small enough.
    pub fn passed(self) -> bool {
        self.error <= self.tolerance
    }
}

impl Case {
    /// The op, and its type and size where they vary.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Compares `backend` with the reference.
    pub fn check(&self, backend: &dyn Backend) -> Result<Outcome, Error> {
        let sample = (self.build)()?;
        let found = sample.run(&mut sample.load(backend)?)?.to_vec();
        let expected = match self.expected.get() {
            Some(expected) => expected,
            None => self.result(&Reference).map(|result| self.expected.get_or_init(|| result))?,
        };
        Ok(Outcome::of(&found, expected, backend.rounding(&sample.graph)))
    }

    /// What is run.
    pub fn graph(&self) -> Result<Graph, Error> {
        Ok((self.build)()?.graph)
    }

    /// What `backend` computes.
    pub fn result(&self, backend: &dyn Backend) -> Result<Vec<f32>, Error> {
        let sample = (self.build)()?;
        Ok(sample.run(&mut sample.load(backend)?)?.to_vec())
    }

    /// The shortest time that a run takes, over 20 milliseconds of them.
    pub fn time(&self, backend: &dyn Backend) -> Result<Duration, Error> {
        let sample = (self.build)()?;
        let mut session = sample.load(backend)?;
        let (began, mut best) = (Instant::now(), Duration::MAX);
        while best == Duration::MAX || began.elapsed() < Duration::from_millis(20) {
            let start = Instant::now();
            sample.run(&mut session)?;
            best = best.min(start.elapsed());
        }
        Ok(best)
    }
}
