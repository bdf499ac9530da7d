//! Runs a model over a text, and adds up the imatrix statistics that its graph gives.

use std::collections::BTreeMap;

use kvern_engine::{BatchEntry, Engine, Options, Rows};
use kvern_models::{Model, Readout};
use kvern_plan::Backend;

use super::file::{COUNTS, SUMS};
use super::{Entry, Imatrix};
use crate::Error;

impl Imatrix {
    /// Runs each of `chunks`, which have one length, from an empty cache, and calls `progress` after it.
    pub fn collect(
        model: &Model,
        backend: &dyn Backend,
        options: Options,
        chunks: &[Vec<u32>],
        mut progress: impl FnMut(),
    ) -> Result<Self, Error> {
        let chunk_len = chunks.first().map_or(1, Vec::len);
        let step_len = if model.config().causal { options.chunk } else { chunk_len };
        let (context, readout) = (Some(chunk_len), Readout::Imatrix);
        let options = Options { context, readout, chunk: step_len, outputs: step_len, ..options };
        let mut engine = Engine::new(model, backend, &options)?;

        let mut totals = BTreeMap::<String, Vec<f64>>::new();
        for chunk in chunks {
            let sequence = engine.open()?;
            for tokens in chunk.chunks(engine.chunk()) {
                _ = engine.step(&[BatchEntry { sequence, tokens, logits: Rows::Range(0..tokens.len()) }])?;
                engine.imatrix_statistics(|name, sums| {
                    let total = totals.entry(name.into()).or_insert_with(|| vec![0.0; sums.len()]);
                    total.iter_mut().zip(sums).for_each(|(total, &part)| *total += f64::from(part));
                })?;
            }
            engine.close(sequence);
            progress();
        }

        let narrow = |totals: &Vec<f64>| totals.iter().map(|&total| total as f32).collect::<Vec<_>>();
        let mut entries = BTreeMap::new();
        for (weight, sums) in totals.iter().filter_map(|(name, sums)| Some((name.strip_suffix(SUMS)?, sums)))
        {
            let every_token = || vec![(chunks.len() * chunk_len) as f32];
            let counts = totals.get(&format!("{weight}{COUNTS}")).map_or_else(every_token, narrow);
            let entry = Entry { sums: narrow(sums), counts };
            if !entry.sums.iter().all(|sum| sum.is_finite()) {
                return Err(Error::Tensor(weight.into(), "has inputs too large to square".into()));
            }
            entries.insert(weight.into(), entry);
        }
        Ok(Self { entries, datasets: Vec::new(), chunks: chunks.len() as u32, chunk_len: chunk_len as u32 })
    }
}
