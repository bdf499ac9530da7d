//! Sampling from the highest logits alone, where a device lists them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{Engine, Job, Options, Penalties, Sampling};
use kvern_files::TensorSource;
use kvern_graph::{Graph, ValueId};
use kvern_models::Model;
use kvern_plan::{Backend, Diagnostics, Error, Input, Program, Shortlist};

use crate::rig::{Rig, decoding};
use crate::{on_cpu, open, random_tokens, small};

/// The CPU with shortlists. It counts the reads of whole rows.
struct Listing<T> {
    inner: T,
    row_len: usize,
    reads: Arc<AtomicUsize>,
    lists: Vec<Shortlist>,
}

impl Backend for Listing<Box<dyn Backend>> {
    fn name(&self) -> &str {
        "listing"
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let (inner, reads) = (self.inner.load(graph, weights)?, self.reads.clone());
        Ok(Box::new(Listing { inner, row_len: self.row_len, reads, lists: Vec::new() }))
    }
}

impl Program for Listing<Box<dyn Program>> {
    fn submit(&mut self, counts: &[usize], inputs: &[Input], watch: &mut Diagnostics) -> Result<(), Error> {
        self.inner.submit(counts, inputs, watch)
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.inner.read(value, len)
    }

    fn shortlists(&mut self, value: ValueId, rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        self.lists =
            self.inner.read(value, rows * self.row_len)?.chunks(self.row_len).map(Shortlist::of).collect();
        Ok(Some(&self.lists))
    }
}

fn answer(model: &Model, engine: Engine, sampling: &Sampling) -> Vec<u32> {
    Rig::new(engine)
        .run(Job::generate(random_tokens(model, 1, 9), decoding(model, sampling, Some(30))))
        .tokens()
}

#[test]
fn a_seed_gives_the_same_tokens_and_rows_are_read_only_when_needed() {
    let ((model, _folder), options) = (open(&small("llama")), Options::default());
    let usual = Sampling { seed: Some(1), temperature: 3.0, ignore_eos: true, ..Sampling::default() };
    let penalties = Penalties { repeat: 1.3, presence: 0.5, ..Penalties::default() };
    for (sampling, needs_rows) in [
        (Sampling { ignore_eos: false, ..usual.clone() }, false),
        (Sampling { temperature: 0.0, ..usual.clone() }, false),
        (Sampling { penalties, ..usual.clone() }, false),
        (Sampling { top_k: 0, ..usual.clone() }, true),
        // These lift tokens from below the list, and push the listed ones below the others.
        (Sampling { logit_bias: (10..30).map(|token| (token, 4.0)).collect(), ..usual.clone() }, true),
        (Sampling { logit_bias: (0..200).map(|token| (token, -50.0)).collect(), ..usual.clone() }, true),
    ] {
        let inner = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
        let listing =
            Listing { inner, row_len: model.config().vocabulary, reads: Arc::default(), lists: Vec::new() };
        let found = answer(&model, Engine::new(&model, &listing, &options).unwrap(), &sampling);
        assert_eq!(found, answer(&model, on_cpu(&model, 1, &options), &sampling), "{sampling:?}");
        assert!(found.len() > 1);
        assert_eq!(listing.reads.load(Ordering::Relaxed) > 0, needs_rows, "{sampling:?}");
    }
}
