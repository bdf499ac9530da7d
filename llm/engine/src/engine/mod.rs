//! A loaded model, the sequences in its KV cache, and the step that extends them.

mod checks;
mod drafting;
mod head;
mod persistence;
mod places;
mod sharing;
mod step;

use std::ops::Range;

use kvern_base::log;
use kvern_graph::{Graph, Origin};
use kvern_models::{CacheLayout, DraftHead, GraphLimits, Model, Readout};
use kvern_plan::{Backend, Diagnostics, Session};

use crate::batch::Batch;
use crate::cache::{Checkpoints, HiddenStates, History, PAGE_LEN, PagePool, PageTable, State, StatePool};
use crate::entry::SequenceId;
use crate::error::{Error, check_range};
use crate::logits;
use crate::options::Options;
use crate::prompt::{Digest, Prompt};
pub(crate) use head::DraftCosts;
use head::Head;
use persistence::{Persistence, Saved};

struct Sequence {
    id: SequenceId,
    history: History,
    /// How many of those tokens the cache holds.
    computed: usize,
    pending: Option<Pending>,
    /// Its rows in the output of the latest pass.
    logit_rows: Range<usize>,
    table: PageTable,
    state: State,
    /// The boundaries at which it is to leave checkpoints, in order.
    marks: Vec<usize>,
    hidden: HiddenStates,
    /// The draft head's own hidden state, after its latest step.
    draft_state: Vec<f32>,
    /// The steps that the draft under way has had.
    draft_steps: usize,
    saved: Saved,
}

/// A sequence's part in a step that it has not committed.
#[derive(Clone)]
struct Pending {
    /// The indices of the tokens in the sequence.
    rows: Range<usize>,
    /// The place of the first among all rows of the step.
    offset: usize,
    /// Those that need logits, counted from the first.
    outputs: Range<usize>,
    /// How many at the end may be taken back.
    drafted: usize,
}

impl Sequence {
    fn pending(&self) -> &Pending {
        self.pending.as_ref().expect("the sequence is in the step")
    }
}

/// A model on a back end, with its KV cache.
pub struct Engine {
    session: Session,
    batch: Batch,
    head: Option<Head>,
    limits: GraphLimits,
    layout: CacheLayout,
    context: usize,
    vocabulary: usize,
    media_width: usize,
    /// The layers times the square of their width, in proportion to which a token takes time.
    token_cost: usize,
    /// The length of a row of a step's output.
    row_len: usize,
    /// Where every chain of page hashes starts.
    identity: Digest,
    pages: PagePool,
    states: StatePool,
    checkpoints: Checkpoints,
    persistence: Option<Persistence>,
    sequences: Vec<Sequence>,
    /// The places of those in the step that is being run, in the order of their rows.
    stepping: Vec<usize>,
    opened: u64,
}

impl Engine {
    /// Loads the weights and plans the graph.
    pub fn new(model: &Model, backend: &dyn Backend, options: &Options) -> Result<Self, Error> {
        Self::with_head(model, None, backend, options)
    }

    /// The same, with any head that is to [draft](Self::draft) for the model. One that fails, now or later, is left
    /// aside with a warning.
    pub fn with_head(
        model: &Model,
        head: Option<&DraftHead>,
        backend: &dyn Backend,
        options: &Options,
    ) -> Result<Self, Error> {
        let (context, mut limits) = options.resolve(model)?;
        limits.hidden = head.is_some();
        let GraphLimits { tokens, pages, key_type, value_type, .. } = limits;
        log::debug!("the engine takes {tokens} tokens a step, and caches {} tokens", pages * PAGE_LEN);
        log::debug!("keys are cached as {key_type}, and values as {value_type}");
        let graph = model.graph(&limits)?;
        let (batch, identity) = (Batch::new(model, &graph, &limits), identity(model, head, &graph, &limits));
        let mut session = Session::new(backend, graph, model)?;
        session.diagnostics().profile.clone_from(&options.profile);
        let head = head.and_then(|head| {
            Head::load(head, model, &mut session, backend, &limits, options.drafts)
                .inspect_err(head::warn)
                .ok()
        });
        let config = model.config();
        Ok(Self {
            session,
            batch,
            head,
            layout: model.cache().clone(),
            identity,
            pages: PagePool::new(limits.pages),
            states: StatePool::new(options.state_sizes(model, context), &limits),
            checkpoints: Checkpoints::default(),
            persistence: None,
            stepping: Vec::with_capacity(limits.sequences),
            limits,
            context,
            vocabulary: config.vocabulary,
            media_width: config.media_width(),
            token_cost: config.layers * config.width * config.width,
            row_len: match options.readout {
                Readout::Logits => config.vocabulary,
                Readout::Hidden => config.pooled_width,
                Readout::Imatrix => config.width,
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

    /// The most drafted tokens in a step.
    pub fn max_drafts(&self) -> usize {
        self.states.sizes.drafts
    }

    /// Starts an empty sequence.
    pub fn open(&mut self) -> Result<SequenceId, Error> {
        self.open_for(&Prompt::default())
    }

    /// Starts an empty sequence that is to begin with `prompt`, and has its media, salt and adapter.
    pub fn open_for(&mut self, prompt: &Prompt) -> Result<SequenceId, Error> {
        check_range("the number of open sequences", self.sequences.len() + 1, 1, self.limits.sequences)?;
        self.check_media(prompt)?;
        self.opened += 1;
        let id = SequenceId(self.opened);
        let hidden_len = self.head.as_ref().map_or(0, |head| head.cache.hidden_len);
        self.sequences.push(Sequence {
            id,
            history: History::new(&self.identity, prompt, self.context),
            computed: 0,
            pending: None,
            logit_rows: 0..0,
            table: PageTable::with_capacity(self.limits.pages_per_sequence),
            state: self.states.open(),
            marks: Vec::new(),
            hidden: HiddenStates::new(hidden_len, PAGE_LEN + 1 + self.max_drafts()),
            draft_state: Vec::with_capacity(hidden_len),
            draft_steps: 0,
            saved: Saved::new(),
        });
        Ok(id)
    }

    /// The tokens of a sequence that have been computed.
    pub fn tokens(&self, id: SequenceId) -> &[u32] {
        let sequence = self.sequence(id);
        &sequence.history.tokens()[..sequence.computed]
    }

    /// Visits the imatrix statistics of the latest step, by name. Only [`Readout::Imatrix`] gives any.
    pub fn imatrix_statistics(&mut self, mut visit: impl FnMut(&str, &[f32])) -> Result<(), Error> {
        let outputs = self.session.graph().outputs().to_vec();
        for (name, _) in outputs.iter().filter(|(name, _)| name != logits::OUTPUT) {
            visit(name, self.session.output(name)?);
        }
        Ok(())
    }

    fn sequence(&self, id: SequenceId) -> &Sequence {
        &self.sequences[self.index(id)]
    }

    fn index(&self, id: SequenceId) -> usize {
        self.sequences.iter().position(|sequence| sequence.id == id).expect("the sequence is open")
    }
}

/// Names what the numbers in a cache depend on, other than a prompt.
fn identity(model: &Model, head: Option<&DraftHead>, graph: &Graph, limits: &GraphLimits) -> Digest {
    let mut hasher = blake3::Hasher::new_keyed(&model.fingerprint());
    hasher.update(format!("{} {}\n", limits.key_type, limits.value_type).as_bytes());
    if let Some(head) = head.filter(|head| !head.cache().is_borrowed) {
        hasher.update(&head.fingerprint());
    }
    // These hold RoPE's frequencies, which may depend on the context.
    for (_, value) in graph.values() {
        if let Origin::Constant(numbers) = &value.origin {
            numbers.iter().for_each(|number| _ = hasher.update(&number.to_le_bytes()));
        }
    }
    hasher.finalize().into()
}
