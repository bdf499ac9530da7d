//! A loaded model, the sequences in its KV cache, and the step that extends them.

mod sharing;

use std::slice::ChunksExact;

use kvern_base::log;
use kvern_models::{GraphLimits, Model};
use kvern_plan::{Backend, Diagnostics, Session};

use crate::batch::{Batch, Feed, Rows};
use crate::error::{check_range, check_tokens};
use crate::pages::{PAGE_LEN, PagePool, Table};
use crate::replay::Replay;
use crate::{Error, FirstFault, Options};

/// Names an open sequence of one [`Engine`]. Using it after [`Engine::close`] panics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceId(u64);

struct Sequence {
    id: SequenceId,
    tokens: Vec<u32>,
    table: Table,
}

/// A model on a back end, with its KV cache.
pub struct Engine {
    session: Session,
    batch: Batch,
    limits: GraphLimits,
    context: usize,
    vocabulary: usize,
    pool: PagePool,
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
        Ok(Self {
            session,
            batch: Batch::new(&limits),
            pool: PagePool::new(limits.pages),
            limits,
            context,
            vocabulary: model.config().vocabulary,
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
        self.sequences.push(Sequence { id, tokens, table });
        Ok(id)
    }

    /// Ends a sequence and frees its pages.
    pub fn close(&mut self, id: SequenceId) {
        self.truncate(id, 0);
        self.sequences.swap_remove(self.index(id));
    }

    /// The tokens that a sequence holds.
    pub fn tokens(&self, id: SequenceId) -> &[u32] {
        &self.sequences[self.index(id)].tokens
    }

    /// Forgets all but the first `len` tokens of a sequence, or fewer if that would cut a shared page.
    pub fn truncate(&mut self, id: SequenceId, len: usize) {
        let index = self.index(id);
        let Sequence { tokens, table, .. } = &mut self.sequences[index];
        tokens.truncate(if len < table.shared_tokens() { len - len % PAGE_LEN } else { len });
        self.pool.fit(table, tokens.len());
    }

    /// Keeps as much of a sequence as `prompt` begins with, and returns the rest of `prompt`.
    ///
    /// That is at least its last token, since logits are not cached. A refusal changes nothing.
    pub fn reuse_prefix<'p>(&mut self, id: SequenceId, prompt: &'p [u32]) -> Result<&'p [u32], Error> {
        self.check_prompt(prompt)?;
        let reusable = &prompt[..prompt.len() - 1];
        self.truncate(id, self.tokens(id).iter().zip(reusable).take_while(|(held, new)| held == new).count());
        Ok(&prompt[self.tokens(id).len()..])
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
        let vocabulary = self.vocabulary;
        Ok(self.run(feeds)?.chunks_exact(vocabulary))
    }

    fn run(&mut self, feeds: &[Feed]) -> Result<&[f32], Error> {
        self.check_batch(feeds)?;
        self.batch.clear();
        for feed in feeds {
            let index = self.index(feed.sequence);
            let Sequence { tokens, table, .. } = &mut self.sequences[index];
            self.pool.fit(table, tokens.len() + feed.tokens.len());
            self.batch.push(feed, tokens.len(), &table.pages);
        }
        let outcome = match self.compute() {
            Ok(true) => Ok(()),
            Ok(false) | Err(kvern_plan::Error::BadNumber(_)) => {
                Err(Error::NotFinite(self.first_fault(feeds)))
            }
            Err(error) => Err(error.into()),
        };
        for Sequence { id, tokens, table } in &mut self.sequences {
            if let Some(feed) = feeds.iter().find(|feed| outcome.is_ok() && feed.sequence == *id) {
                tokens.extend_from_slice(feed.tokens);
            }
            self.pool.fit(table, tokens.len());
        }
        outcome?;
        Ok(self.session.output("logits")?)
    }

    /// Runs the batch, and returns whether its logits are finite.
    fn compute(&mut self) -> Result<bool, kvern_plan::Error> {
        self.batch.submit(&mut self.session)?;
        // With no early exit, this compiles to vector code.
        Ok(self.session.output("logits")?.iter().fold(true, |finite, logit| finite & logit.is_finite()))
    }

    fn first_fault(&mut self, feeds: &[Feed]) -> Option<FirstFault> {
        log::debug!("running the tokens again with the numeric checks on");
        feeds.iter().find_map(|feed| {
            let Sequence { tokens, table, .. } = &self.sequences[self.index(feed.sequence)];
            let mut replay =
                Replay { session: &mut self.session, batch: &mut self.batch, chunk: self.limits.tokens };
            replay.first_fault(tokens, &table.pages, feed)
        })
    }

    fn check_batch(&self, feeds: &[Feed]) -> Result<(), Error> {
        for (index, feed) in feeds.iter().enumerate() {
            if feed.tokens.is_empty() {
                return Err(Error::Batch("a feed has no tokens"));
            }
            if feed.output_rows().end > feed.tokens.len() {
                return Err(Error::Batch("a feed asks for logits beyond its tokens"));
            }
            if feeds[..index].iter().any(|earlier| earlier.sequence == feed.sequence) {
                return Err(Error::Batch("two feeds name one sequence"));
            }
            self.check_fit(self.tokens(feed.sequence).len(), feed.tokens)?;
        }
        let new_pages = |feed: &Feed| {
            self.pages_to_hold(feed.sequence, self.tokens(feed.sequence).len() + feed.tokens.len())
        };
        if feeds.iter().map(new_pages).sum::<usize>() + self.pages().used > self.limits.pages {
            return Err(Error::CacheFull);
        }
        let tokens = feeds.iter().map(|feed| feed.tokens.len()).sum();
        let outputs = feeds.iter().map(|feed| feed.output_rows().len()).sum();
        check_range("the number of tokens in a step", tokens, 1, self.limits.tokens)?;
        check_range("the number of outputs", outputs, 0, self.limits.outputs)
    }

    pub(crate) fn check_prompt(&self, prompt: &[u32]) -> Result<(), Error> {
        if prompt.is_empty() { Err(Error::EmptyPrompt) } else { self.check_fit(0, prompt) }
    }

    fn check_fit(&self, held: usize, tokens: &[u32]) -> Result<(), Error> {
        if held + tokens.len() > self.context {
            return Err(Error::ContextExceeded { tokens: held + tokens.len(), context: self.context });
        }
        check_tokens(tokens.iter().copied(), self.vocabulary)
    }

    fn index(&self, id: SequenceId) -> usize {
        self.sequences.iter().position(|sequence| sequence.id == id).expect("the sequence is open")
    }
}
