//! Sampling from the highest logits alone, where a device lists them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{Dry, Engine, Job, Options, Penalties, Sampling};
use kvern_graph::Graph;
use kvern_models::Model;
use kvern_plan::testing::{Hooked, Hooks};

use crate::rig::{Rig, decoding};
use crate::{CACHES, on_cpu, open, random_tokens, small};

/// The CPU with shortlists. It counts the reads of whole rows.
struct Listing(AtomicUsize);

impl Hooks for Listing {
    fn has_shortlists(&self) -> bool {
        true
    }

    fn read(&self, _: &Graph, _: &mut [f32]) {
        self.0.fetch_add(1, Ordering::Relaxed);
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
        let listing = Hooked::new(inner, Listing(AtomicUsize::new(0)));
        let found = answer(&model, Engine::new(&model, &listing, &options).unwrap(), &sampling);
        assert_eq!(found, answer(&model, on_cpu(&model, 1, &options), &sampling), "{sampling:?}");
        assert!(found.len() > 1);
        assert_eq!(listing.hooks.0.load(Ordering::Relaxed) > 0, needs_rows, "{sampling:?}");
    }
}

/// The same, but its first read is as slow as a grammar can be.
struct SlowAtFirst(AtomicUsize);

impl Hooks for SlowAtFirst {
    fn has_shortlists(&self) -> bool {
        true
    }

    fn read(&self, _: &Graph, _: &mut [f32]) {
        if self.0.fetch_add(1, Ordering::Relaxed) == 0 {
            std::thread::sleep(Duration::from_millis(260));
        }
    }
}

#[test]
fn a_step_that_has_sampled_for_long_puts_off_the_jobs_that_may_be_slow_and_they_lose_nothing() {
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let options = Options { sequences: 4, outputs: 4, ..Options::default() };
        let quick = Sampling { seed: Some(1), ignore_eos: true, ..Sampling::default() };
        let slow = Sampling { top_k: 0, dry: Dry { multiplier: 0.5, ..Dry::default() }, ..quick.clone() };
        let job = |sampling| Job::generate(random_tokens(&model, 1, 5), decoding(&model, sampling, Some(9)));

        let inner = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
        let backend = Hooked::new(inner, SlowAtFirst(AtomicUsize::new(0)));
        let mut rig = Rig::new(Engine::new(&model, &backend, &options).unwrap());
        let mut all = rig.submit_request([job(&slow), job(&slow), job(&slow)]);
        all.push(rig.submit(job(&quick)));
        rig.step();
        assert_eq!(Vec::from_iter(all.iter().map(|outputs| outputs.tokens().len())), [1, 0, 0, 1]);
        rig.finish();
        assert!(all.iter().all(|outputs| outputs.stats().prompt.tokens == 5));
        assert_eq!([all[1].tokens(), all[2].tokens()], [all[0].tokens(), all[0].tokens()], "{architecture}");
    }
}
