//! A loaded model, the sequences in its KV cache, and the step that extends them.

mod checks;
mod drafting;
mod sharing;

use std::slice::ChunksExact;

use kvern_base::log;
use kvern_models::{GraphLimits, Model, Readout};
use kvern_plan::{Backend, Diagnostics, Session};

use crate::batch::{Batch, Feed, Placement, Rows};
use crate::drafts::Drafter;
use crate::error::check_range;
use crate::logits::{self, Logits};
use crate::pages::{PAGE_LEN, PagePool, Table};
use crate::replay::Replay;
use crate::trail::{Checkpoints, Trail, TrailPool, TrailSizes};
use crate::{Error, FirstFault, Options, Speculation};

/// Names an open sequence of one [`Engine`]. Using it after [`Engine::close`] panics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceId(u64);

struct Sequence {
    id: SequenceId,
    tokens: Vec<u32>,
    second_segment: usize,
    table: Table,
    trail: Trail,
    /// The boundaries at which it is to leave checkpoints, in order.
    marks: Vec<usize>,
    drafter: Drafter,
}

impl Sequence {
    fn placement(&self) -> Placement<'_> {
        let Self { tokens, second_segment, table, trail, .. } = self;
        Placement { start: tokens.len(), second_segment: *second_segment, pages: &table.pages, trail }
    }
}

/// A model on a back end, with its KV cache.
pub struct Engine {
    session: Session,
    batch: Batch,
    limits: GraphLimits,
    context: usize,
    vocabulary: usize,
    /// The length of a row of a step's output.
    row_len: usize,
    pool: PagePool,
    trails: TrailPool,
    checkpoints: Checkpoints,
    speculation: Speculation,
    sequences: Vec<Sequence>,
    opened: u64,
}

impl Engine {
    /// Loads the weights and plans the graph.
    pub fn new(model: &Model, backend: &dyn Backend, options: &Options) -> Result<Self, Error> {
        let (context, limits) = options.resolve(model)?;
        let GraphLimits { tokens, pages, key_type, value_type, .. } = limits;
        log::debug!("the engine takes {tokens} tokens a step, and caches {} tokens", pages * PAGE_LEN);
        log::debug!("keys are cached as {key_type}, and values as {value_type}");
        let mut session = Session::new(backend, model.graph(&limits)?, model)?;
        session.diagnostics().profile.clone_from(&options.profile);
        let config = model.config();
        Ok(Self {
            session,
            batch: Batch::new(config, &limits),
            pool: PagePool::new(limits.pages),
            trails: TrailPool::new(TrailSizes::new(config, options, context), &limits),
            checkpoints: Checkpoints::default(),
            speculation: Speculation::default(),
            limits,
            context,
            vocabulary: config.vocabulary,
            row_len: match options.readout {
                Readout::Logits => config.vocabulary,
                Readout::Hidden | Readout::Tallies => config.width,
                Readout::Ranks => config.labels,
            },
            sequences: Vec::new(),
            opened: 0,
        })
    }

    /// What later steps check and record.
    pub fn diagnostics(&mut self) -> &mut Diagnostics {
        self.session.diagnostics()
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The most tokens in a step.
    pub fn chunk(&self) -> usize {
        self.limits.tokens
    }

    /// The most rows of logits from a step.
    pub fn outputs(&self) -> usize {
        self.limits.outputs
    }

    /// The most sequences open at once.
    pub fn sequences(&self) -> usize {
        self.limits.sequences
    }

    /// The length of a row of logits.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// Starts an empty sequence.
    pub fn open(&mut self) -> Result<SequenceId, Error> {
        check_range("the number of open sequences", self.sequences.len() + 1, 1, self.limits.sequences)?;
        self.opened += 1;
        let id = SequenceId(self.opened);
        let tokens = Vec::with_capacity(self.context);
        let table = Table::with_capacity(self.limits.pages_per_sequence);
        let (trail, marks, drafter) = (self.trails.trail(), Vec::new(), Drafter::new());
        self.sequences.push(Sequence {
            id,
            tokens,
            second_segment: usize::MAX,
            table,
            trail,
            marks,
            drafter,
        });
        Ok(id)
    }

    /// The tokens that a sequence holds.
    pub fn tokens(&self, id: SequenceId) -> &[u32] {
        &self.sequences[self.index(id)].tokens
    }

    /// Puts a sequence's tokens from position `at` in the second segment, as for the second text of a pair.
    pub(crate) fn start_second_segment(&mut self, id: SequenceId, at: usize) {
        let index = self.index(id);
        self.sequences[index].second_segment = at;
    }

    /// Appends any number of tokens to a sequence, a chunk at a time, and returns the logits of the last.
    pub fn feed(&mut self, sequence: SequenceId, tokens: &[u32]) -> Result<&[f32], Error> {
        self.check_fit(self.tokens(sequence).len(), tokens)?;
        let mut chunks = tokens.chunks(self.chunk());
        let last = chunks.next_back().ok_or(Error::EmptyPrompt)?;
        for tokens in chunks {
            self.run(&[Feed { sequence, tokens, logits: Rows::None }])?;
        }
        self.run(&[Feed { sequence, tokens: last, logits: Rows::Last }])
    }

    /// Runs the model once over tokens of several sequences, each named at most once, and returns
    /// the rows of logits asked for, in order. After an error, every sequence is as it was.
    pub fn step(&mut self, feeds: &[Feed]) -> Result<ChunksExact<'_, f32>, Error> {
        let row_len = self.row_len;
        Ok(self.run(feeds)?.chunks_exact(row_len))
    }

    /// Visits what the latest step tallied, by name. Only [`Readout::Tallies`] gives any.
    pub fn tallies(&mut self, mut visit: impl FnMut(&str, &[f32])) -> Result<(), Error> {
        let outputs = self.session.graph().outputs().to_vec();
        for (name, _) in outputs.iter().filter(|(name, _)| name != "logits") {
            visit(name, self.session.output(name)?);
        }
        Ok(())
    }

    fn run(&mut self, feeds: &[Feed]) -> Result<&[f32], Error> {
        self.run_judged(feeds, &mut |number, _| feeds[number].drafted())?;
        Ok(self.session.output("logits")?)
    }

    fn run_judged(
        &mut self,
        feeds: &[Feed],
        judge: &mut dyn FnMut(usize, Logits) -> usize,
    ) -> Result<(), Error> {
        self.check_batch(feeds)?;
        self.batch.clear();
        let pages = self.pool.counts();
        for feed in feeds {
            let index = self.index(feed.sequence);
            let Sequence { tokens, table, trail, marks, .. } = &mut self.sequences[index];
            let end = tokens.len() + feed.tokens.len();
            self.pool.fit(table, end);
            self.trails.extend(trail, tokens.len(), end - feed.drafted()..=end, marks);
            self.batch.push(feed, self.sequences[index].placement());
        }
        let outcome = match self.compute() {
            Ok(true) => Ok(()),
            Ok(false) | Err(kvern_plan::Error::BadNumber(_)) => {
                Err(Error::NotFinite(self.first_fault(feeds)))
            }
            Err(cause @ kvern_plan::Error::Memory { .. }) if pages.used + pages.cached > 0 => {
                Err(Error::DeviceFull { cause, tokens: (pages.used + pages.cached) * PAGE_LEN })
            }
            Err(error) => Err(error.into()),
        };
        if let Err(error) = outcome {
            feeds.iter().for_each(|feed| self.append(feed.sequence, &[]));
            return Err(error);
        }
        let mut start = 0;
        for (number, feed) in feeds.iter().enumerate() {
            let len = feed.output_rows().len();
            let standing = judge(
                number,
                Logits { session: &mut self.session, row_len: self.row_len, rows: start..start + len },
            );
            let rejected = feed.drafted().saturating_sub(standing);
            self.append(feed.sequence, &feed.tokens[..feed.tokens.len() - rejected]);
            start += len;
        }
        Ok(())
    }

    /// Adds the tokens of a step that stand, and frees what it took for any others.
    fn append(&mut self, id: SequenceId, standing: &[u32]) {
        let index = self.index(id);
        let Sequence { tokens, table, trail, marks, .. } = &mut self.sequences[index];
        let start = tokens.len();
        tokens.extend_from_slice(standing);
        // A mark before the step is one that the sequence leapt over, to a later checkpoint.
        for mark in marks.extract_if(.., |mark| *mark <= tokens.len()).filter(|&mark| mark > start) {
            self.checkpoints.keep(&mut self.trails, table.scope, &tokens[..mark], trail);
        }
        self.pool.fit(table, tokens.len());
        self.trails.settle(trail, tokens.len());
    }

    /// Runs the batch, and returns whether its logits are finite.
    fn compute(&mut self) -> Result<bool, kvern_plan::Error> {
        self.batch.submit(&mut self.session)?;
        logits::are_finite(&mut self.session)
    }

    fn first_fault(&mut self, feeds: &[Feed]) -> Option<FirstFault> {
        log::debug!("running the tokens again with the numeric checks on");
        // The replay takes the room that the step had.
        self.sequences.iter_mut().for_each(|each| self.trails.settle(&mut each.trail, each.tokens.len()));
        feeds.iter().find_map(|feed| {
            let sequence = &self.sequences[self.index(feed.sequence)];
            let Self { session, batch, trails, limits, .. } = self;
            let mut replay = Replay { session, batch, trails, chunk: limits.tokens };
            replay.first_fault(&sequence.tokens, sequence.placement(), feed)
        })
    }

    fn index(&self, id: SequenceId) -> usize {
        self.sequences.iter().position(|sequence| sequence.id == id).expect("the sequence is open")
    }
}
