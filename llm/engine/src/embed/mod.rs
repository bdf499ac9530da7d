//! Turns passages into embeddings or ranking scores, with as many in a step as fit.

mod norm;
mod recipe;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use kvern_plan::Backend;

use crate::scheduler::Pace;
use crate::{BatchEntry, Engine, Error, Load, Options, Prompt, Rows, SequenceId};
pub use norm::Norm;
pub use recipe::{Passage, Recipe};

/// Reads passages in the order that they came. Each has a ticket, `T`, which comes back with its result.
///
/// On the CPU, a result does not depend on the other passages, or on how its own was divided.
///
/// ```
/// use kvern_engine::{Embedder, Options, Recipe};
/// use kvern_models::{Model, Pooling, testing::TinyModel};
///
/// let folder = tempfile::tempdir()?;
/// let model = Model::open(TinyModel::default().write_in(folder.path()))?;
/// let recipe = Recipe::new(&model, Some(Pooling::Mean))?;
/// let mut embedder = Embedder::new(recipe, &kvern_plan::Reference, &Options::default())?;
///
/// embedder.submit(recipe.text("rye"), "the ticket");
/// let (ticket, vector) = embedder.step().remove(0);
/// assert_eq!((ticket, vector?.len()), ("the ticket", model.config().width));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Embedder<'m, T> {
    engine: Engine,
    recipe: Recipe<'m>,
    /// The oldest first. Between steps, only that one can have been read in part.
    tasks: VecDeque<Task<T>>,
    pace: Pace,
}

struct Task<T> {
    passage: Passage,
    ticket: T,
    sequence: Option<SequenceId>,
    /// How many tokens have been read.
    read: usize,
    /// Of the rows that are pooled, added in their own order.
    sums: Vec<f64>,
    error: Option<Error>,
}

impl<T> Task<T> {
    fn unread(&self) -> usize {
        if self.error.is_some() { 0 } else { self.passage.tokens.len() - self.read }
    }
}

impl<'m, T> Embedder<'m, T> {
    /// Loads the weights and plans the graph. An encoder's steps are at least as long as its context, which is
    /// never longer than the one that it was trained on.
    pub fn new(recipe: Recipe<'m>, backend: &dyn Backend, options: &Options) -> Result<Self, Error> {
        let engine = Engine::new(recipe.model, backend, &recipe.options(options))?;
        Ok(Self { engine, recipe, tasks: VecDeque::new(), pace: Pace::default() })
    }

    /// How it makes its results.
    pub fn recipe(&self) -> Recipe<'m> {
        self.recipe
    }

    /// The engine, for its limits.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Refuses a passage that is empty, longer than the context or not in the vocabulary.
    pub fn check(&self, passage: &Passage) -> Result<(), Error> {
        self.engine.check_whole(&passage.tokens)
    }

    /// Queues a passage. One that fails [`check`](Self::check) gets that error as its result.
    pub fn submit(&mut self, passage: Passage, ticket: T) {
        let error = self.check(&passage).err();
        self.tasks.push_back(Task { passage, ticket, sequence: None, read: 0, sums: Vec::new(), error });
    }

    /// Drops the passages that are no longer wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(&T) -> bool) {
        self.tasks.retain_mut(|task| {
            let stays = is_wanted(&task.ticket);
            task.sequence.take_if(|_| !stays).inspect(|&sequence| self.engine.close(sequence));
            stays
        });
    }

    /// The counts of passages and pages.
    pub fn load(&self) -> Load {
        let running = self.tasks.len().min(self.engine.sequences());
        let (pages, state_bytes) = (self.engine.pages(), self.engine.state_bytes());
        Load { running, waiting: self.tasks.len() - running, pages, state_bytes, preemptions: 0 }
    }

    /// Runs the model once, and returns the results of the passages that are then complete, in order.
    pub fn step(&mut self) -> Vec<(T, Result<Vec<f32>, Error>)> {
        let shares = self.divide_step();
        if !shares.is_empty() && self.compute(&shares).is_err() {
            // The engine is as it was, so each can try alone, and only the one at fault fails.
            for share in shares.chunks(1) {
                self.tasks[share[0].0].error = self.compute(share).err();
            }
        }
        let complete = self.tasks.iter().take_while(|task| task.unread() == 0).count();
        let results =
            self.tasks.drain(..complete).map(|Task { ticket, sequence, read, sums, error, .. }| {
                sequence.inspect(|&sequence| self.engine.close(sequence));
                (ticket, error.map_or_else(|| Ok(self.recipe.finish(sums, read)), Err))
            });
        results.collect()
    }

    /// The tasks that the next step reads, each with the positions of those tokens.
    fn divide_step(&mut self) -> Vec<(usize, Range<usize>)> {
        let mut room = self.engine.chunk().min(self.pace.prompt_tokens(false));
        let mut shares = Vec::new();
        for (index, task) in self.tasks.iter_mut().enumerate().take(self.engine.sequences()) {
            let len = match task.unread() {
                0 => continue,
                unread if self.recipe.is_causal() && room > 0 => unread.min(room),
                unread if unread <= room || shares.is_empty() => unread,
                _ => break,
            };
            task.sequence.get_or_insert_with(|| {
                let prompt = Prompt { second_segment: task.passage.second_segment, ..Prompt::default() };
                self.engine.open_for(&prompt).expect("a sequence is free")
            });
            shares.push((index, task.read..task.read + len));
            room = room.saturating_sub(len);
        }
        shares
    }

    fn compute(&mut self, shares: &[(usize, Range<usize>)]) -> Result<(), Error> {
        let recipe = self.recipe;
        let pooled = |task: &Task<T>, positions: &Range<usize>| {
            let Range { start, end } = recipe.rows(task.passage.tokens.len());
            let [start, end] =
                [start, end].map(|row| row.clamp(positions.start, positions.end) - positions.start);
            start..end
        };
        let feeds = shares.iter().map(|(index, positions)| {
            let task = &self.tasks[*index];
            BatchEntry {
                sequence: task.sequence.expect("a task in a step has a sequence"),
                tokens: &task.passage.tokens[positions.clone()],
                logits: Rows::Range(pooled(task, positions)),
            }
        });
        let started = Instant::now();
        let mut rows = self.engine.step(&feeds.collect::<Vec<_>>())?;
        self.pace.record(shares.iter().map(|(_, positions)| positions.len()).sum(), started.elapsed());
        for (index, positions) in shares {
            let task = &mut self.tasks[*index];
            for row in rows.by_ref().take(pooled(task, positions).len()) {
                task.sums.resize(row.len(), 0.0);
                task.sums.iter_mut().zip(row).for_each(|(sum, &number)| *sum += f64::from(number));
            }
            task.read = positions.end;
        }
        Ok(())
    }
}
