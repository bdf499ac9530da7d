//! A run of training, a step at a time.

use std::collections::HashMap;
use std::path::Path;

use kvern_base::log;
use kvern_files::{StoredTensor, TensorEntry};
use kvern_graph::StateKind;
use kvern_models::{Adapter, Model, Training};
use kvern_plan::{Backend, Profile, Session};
use kvern_quant::DType;

use super::Settings;
use super::checkpoint::Checkpoint;
use super::data::Example;
use super::graph::{self, Batch};
use super::packing::{Packed, Rows};
use super::source::Source;
use crate::Error;

const MAX_HELD_OUT: usize = 100;
/// By default there are at least two passes, and more until there are so many steps.
const EPOCHS: std::ops::RangeInclusive<usize> = 2..=20;
const ENOUGH_STEPS: usize = 100;
const MAX_STEPS: usize = 1 << 24;
/// How often in a run the held-out lines are worth scoring.
const MILESTONES: usize = 5;

/// A model, an adapter and the steps that are to train it.
pub struct Trainer<'a> {
    model: &'a Model,
    backend: &'a dyn Backend,
    settings: Settings,
    /// As it was at the start, or when it was last asked for.
    adapter: Adapter,
    examples: Vec<Example>,
    rows: Rows,
    outputs: usize,
    plan: Vec<Packed>,
    held_out: Vec<Packed>,
    /// Names all that the steps depend on, but for `transposes`.
    run: String,
    /// Free memory decides it when a run starts, and the checkpoint after that.
    transposes: bool,
    done: usize,
    /// It is loaded for the first step, so that a checkpoint can come before.
    session: Option<Session>,
    profile: Option<Profile>,
}

/// How a step went.
pub struct Step {
    /// The mean over its learnt tokens, before the step changed the adapter.
    pub loss: f32,
    /// All its tokens but the padding.
    pub tokens: usize,
    /// Whether it ends a fifth of the run.
    pub is_milestone: bool,
}

impl<'a> Trainer<'a> {
    /// Plans every step. Each of `lines` is the examples from one line of data, which are held out as one.
    pub fn new(
        model: &'a Model,
        backend: &'a dyn Backend,
        adapter: Adapter,
        mut lines: Vec<Vec<Example>>,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let mut rng = settings.shuffle.map(fastrand::Rng::with_seed);
        rng.iter_mut().for_each(|rng| rng.shuffle(&mut lines));
        let held = ((lines.len() as f32 * settings.held_out) as usize).min(MAX_HELD_OUT);
        let trained: usize = lines[..lines.len() - held].iter().map(Vec::len).sum();
        log::info!("training on {} lines, with {held} held out", lines.len() - held);
        let examples = lines.concat();

        let rows = Rows::new(&examples, settings.batch_tokens);
        let (mut order, mut plan) = (Vec::from_iter(0..trained), rows.pack(&examples, 0..trained));
        let usual = ENOUGH_STEPS.div_ceil(plan.len()).clamp(*EPOCHS.start(), *EPOCHS.end());
        let epochs = settings.epochs.unwrap_or(usual);
        if epochs.saturating_mul(plan.len()) > MAX_STEPS {
            return Err(Error::Training(format!("{epochs} passes would take over {MAX_STEPS} steps")));
        }
        for _ in 1..epochs {
            rng.iter_mut().for_each(|rng| rng.shuffle(&mut order));
            plan.extend(rows.pack(&examples, order.iter().copied()));
        }
        log::info!("{epochs} passes take {} steps of {} × {} tokens", plan.len(), rows.count, rows.len);
        let held_out = rows.pack(&examples, trained..examples.len());
        let learnt = |step: &Packed| step.iter().flatten().map(|&index| examples[index].learnt_len()).sum();
        let outputs = plan.iter().chain(&held_out).map(learnt).max().unwrap_or(1);

        let mut hasher = blake3::Hasher::new_keyed(&model.fingerprint());
        hasher.update(
            format!("{:?} {examples:?} {plan:?}", Settings { free_memory: 0, ..settings.clone() }).as_bytes(),
        );
        for (name, change) in &adapter.changes {
            hasher.update(name.as_bytes()).update(&change.scale.to_le_bytes());
            hasher.update(&DType::F32.encode_to_vec(&change.a)).update(&DType::F32.encode_to_vec(&change.b));
        }
        let (run, settings) = (hasher.finalize().to_string(), settings.clone());
        let transposes = has_room_for_transposes(model, settings.free_memory);
        Ok(Self {
            model,
            backend,
            settings,
            adapter,
            examples,
            rows,
            outputs,
            plan,
            held_out,
            run,
            transposes,
            done: 0,
            session: None,
            profile: None,
        })
    }

    /// How many steps the run has.
    pub fn steps(&self) -> usize {
        self.plan.len()
    }

    /// How many have been taken.
    pub fn done(&self) -> usize {
        self.done
    }

    /// Records the steps in `profile`. It must come before the first.
    pub fn profile(&mut self, profile: Option<Profile>) {
        self.profile = profile;
    }

    /// Takes the next step.
    pub fn step(&mut self) -> Result<Step, Error> {
        let (batch, rate) =
            (Batch::new(&self.training(), &self.examples, &self.plan[self.done]), self.rate());
        let loss = batch.run(self.session()?, rate)?;
        if !loss.is_finite() {
            return Err(Error::Training(format!(
                "the loss is {loss} at step {}; try a lower learning rate",
                self.done + 1
            )));
        }
        self.done += 1;
        let fifth = |done: usize| done * MILESTONES / self.steps();
        Ok(Step { loss, tokens: batch.tokens, is_milestone: fifth(self.done) > fifth(self.done - 1) })
    }

    /// The mean loss of the learnt tokens of the lines that were held out, if any were.
    pub fn held_out_loss(&mut self) -> Result<Option<f32>, Error> {
        if self.held_out.is_empty() {
            return Ok(None);
        }
        let (state, training) = (self.state(&[StateKind::Parameter])?, self.training());
        let source = Source { model: self.model, state: &state };
        let scoring = graph::build(self.model, &Training { transposes: false, ..training }, None)?;
        let (mut session, mut sum, mut count) = (Session::new(self.backend, scoring, &source)?, 0.0, 0);
        for packed in &self.held_out {
            let batch = Batch::new(&training, &self.examples, packed);
            sum += batch.run(&mut session, 0.0)? * batch.learnt as f32;
            count += batch.learnt;
        }
        Ok(Some(sum / count as f32))
    }

    /// The adapter as it is now.
    pub fn adapter(&mut self) -> Result<&Adapter, Error> {
        if let Some(session) = &mut self.session {
            for (name, change) in &mut self.adapter.changes {
                for (ending, numbers) in Training::ENDINGS.iter().zip([&mut change.a, &mut change.b]) {
                    numbers.copy_from_slice(session.state(&format!("{name}{ending}"))?);
                }
                if !change.a.iter().chain(&change.b).all(|number| number.is_finite()) {
                    return Err(Error::Training(format!(
                        "{name} is no longer finite; try a lower learning rate"
                    )));
                }
            }
        }
        Ok(&self.adapter)
    }

    /// Writes a checkpoint, from which the same run goes on exactly as this would.
    pub fn save(&mut self, path: &Path) -> Result<(), Error> {
        let state = self.state(&[StateKind::Parameter, StateKind::Variable])?;
        Checkpoint { steps: self.done, transposes: self.transposes, state }.save(path, &self.run)
    }

    /// Goes on from a checkpoint, unless that is another run's.
    pub fn resume(&mut self, path: &Path) -> Result<(), Error> {
        let Checkpoint { steps, transposes, state } = Checkpoint::open(path, &self.run)?;
        if transposes && !self.transposes {
            log::warn!("memory may run out: this run holds transposed weights, and began with more free");
        }
        self.transposes = transposes;
        (self.session, self.done) = (Some(self.load(&state)?), steps.min(self.steps()));
        Ok(())
    }

    /// It rises over the first twentieth of the steps, and then falls in a line.
    fn rate(&self) -> f32 {
        let (step, steps, rising) = (self.done, self.steps(), self.steps().div_ceil(20));
        let share = if step < rising {
            (step + 1) as f32 / rising as f32
        } else {
            (steps - step) as f32 / (steps - rising) as f32
        };
        self.settings.learning_rate * share
    }

    fn training(&self) -> Training<'_> {
        Training {
            rows: self.rows.count,
            row_len: self.rows.len,
            outputs: self.outputs,
            changes: &self.adapter.changes,
            transposes: self.transposes,
        }
    }

    fn session(&mut self) -> Result<&mut Session, Error> {
        if self.session.is_none() {
            let mut state = HashMap::new();
            for (name, change) in &self.adapter.changes {
                let [a, b] = Training::ENDINGS.map(|ending| format!("{name}{ending}"));
                state.insert(a, tensor(&change.a, vec![change.rank, change.a.len() / change.rank]));
                state.insert(b, tensor(&change.b, vec![change.b.len() / change.rank, change.rank]));
            }
            self.session = Some(self.load(&state)?);
        }
        Ok(self.session.as_mut().expect("it was just loaded"))
    }

    fn load(&self, state: &HashMap<String, StoredTensor>) -> Result<Session, Error> {
        let graph = graph::build(self.model, &self.training(), Some(self.settings.weight_decay))?;
        let mut session = Session::new(self.backend, graph, &Source { model: self.model, state })?;
        session.diagnostics().profile.clone_from(&self.profile);
        Ok(session)
    }

    fn state(&mut self, kinds: &[StateKind]) -> Result<HashMap<String, StoredTensor>, Error> {
        let session = self.session()?;
        let graph = session.graph();
        let wanted = graph.states().filter(|(_, kind)| kinds.contains(kind));
        let values = Vec::from_iter(wanted.map(|(id, _)| &graph[id]).map(|value| {
            let shape = Vec::from_iter(value.shape.iter().map(|dim| dim.max()));
            (value.name.clone(), shape)
        }));
        let mut state = HashMap::new();
        for (name, shape) in values {
            let numbers = session.state(&name)?;
            state.insert(name, tensor(numbers, shape));
        }
        Ok(state)
    }
}

fn has_room_for_transposes(model: &Model, free_memory: u64) -> bool {
    let matrices = model.tensors().filter(|entry| entry.dtype().is_some_and(DType::is_quantised));
    let dtype = Training::TRANSPOSED_TYPE;
    let bytes_with_transpose = |entry: &TensorEntry| {
        entry.bytes() + entry.shape.iter().product::<usize>() * dtype.block_bytes() / dtype.block_len()
    };
    let bytes: usize = matrices.map(bytes_with_transpose).sum();
    // The rest is for the activations.
    bytes as u64 <= free_memory / 3 * 2
}

fn tensor(numbers: &[f32], shape: Vec<usize>) -> StoredTensor {
    StoredTensor { dtype: DType::F32, shape, data: DType::F32.encode_to_vec(numbers).into() }
}

#[cfg(test)]
mod tests {
    use kvern_devices::{DeviceChoice, DeviceOptions};
    use kvern_models::testing::TinyModel;

    use super::*;
    use crate::finetune::new_adapter;

    /// Every `B`, after the remaining steps.
    fn finish(mut trainer: Trainer) -> Vec<f32> {
        while trainer.done() < trainer.steps() {
            trainer.step().unwrap();
        }
        let changes = &trainer.adapter().unwrap().changes;
        changes.values().flat_map(|change| change.b.iter().copied()).collect()
    }

    #[test]
    fn a_resumed_run_has_the_same_bits_whatever_memory_is_free() {
        let folder = tempfile::tempdir().unwrap();
        let tiny = TinyModel { layers: 1, dtype: DType::Q4_0, ..TinyModel::default() };
        let model = Model::open(tiny.write_in(folder.path())).unwrap();
        let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
        let start = |free_memory: u64| {
            let settings = Settings {
                epochs: Some(4),
                learning_rate: 0.01,
                weight_decay: 0.0,
                batch_tokens: 16,
                held_out: 0.0,
                shuffle: None,
                free_memory,
            };
            let example = Example { tokens: vec![5, 6, 7, 8], learnt: vec![false, true, true, true] };
            let adapter = new_adapter(&model, 16, 32.0, 0, u64::MAX).unwrap();
            Trainer::new(&model, &*backend, adapter, vec![vec![example]], &settings).unwrap()
        };
        let [plain, transposed] = [(0, u64::MAX), (u64::MAX, 0)].map(|(free_at_first, free_later)| {
            let checkpoint = folder.path().join(format!("{free_at_first}.checkpoint"));
            let (mut whole, mut resumed) = (start(free_at_first), start(free_later));
            whole.step().unwrap();
            whole.save(&checkpoint).unwrap();
            resumed.resume(&checkpoint).unwrap();
            let expected = finish(whole);
            assert!(finish(resumed) == expected, "it began with {free_at_first} bytes free");
            expected
        });
        assert!(plain != transposed, "the choice must matter for this to test anything");
    }
}
