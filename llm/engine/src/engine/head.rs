//! A draft head on a back end: a second program, which shares the model's weights and the numbers of its pages.

use kvern_base::log;
use kvern_graph::{Graph, Op};
use kvern_models::{CacheLayout, DraftHead, DraftVocabulary, FrequentTokens, GraphCount, GraphLimits, Model};
use kvern_plan::{Backend, Session};

use crate::batch::Batch;
use crate::cache::PAGE_LEN;
use crate::entry::SequenceId;
use crate::error::Error;

pub(super) struct Head {
    pub session: Session,
    pub batch: Batch,
    pub cache: CacheLayout,
    pub costs: DraftCosts,
    pub frequent: FrequentTokens,
    /// The sequences of its latest step, in order.
    pub drafting: Vec<SequenceId>,
    /// The most of those.
    pub sequences: usize,
}

/// The weights that are read for one token, as shares of those that the model reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DraftCosts {
    /// By a step of the head with the whole vocabulary.
    pub whole: f32,
    /// By one with the frequent tokens, if it can take such a step.
    pub frequent: Option<f32>,
    /// By the model's experts, which another token of the step is unlikely to share.
    pub experts: f32,
}

impl Head {
    /// Loads it beside the model's session, which has these limits.
    pub fn load(
        head: &DraftHead,
        model: &Model,
        model_session: &mut Session,
        backend: &dyn Backend,
        limits: &GraphLimits,
        drafts: usize,
    ) -> Result<Self, Error> {
        let sequences = limits.sequences.min(drafts).max(1);
        // Between steps, the head is less than a page behind the model in each sequence.
        let tokens = (limits.tokens + PAGE_LEN).max(sequences * PAGE_LEN);
        let limits = GraphLimits {
            tokens,
            sequences,
            outputs: sequences,
            media: false,
            hidden: false,
            ..limits.clone()
        };
        let graph = head.graph(&limits)?;
        let batch = Batch::new(model, &graph, &limits);
        let mut session = Session::new(backend, graph, head)?;
        if head.cache().is_borrowed {
            bind_pages(&mut session, head.cache(), model_session, model.cache())?;
        }
        Ok(Self {
            costs: DraftCosts::new(session.graph(), model_session.graph()),
            session,
            batch,
            cache: head.cache().clone(),
            frequent: FrequentTokens::of(model.config().vocabulary),
            drafting: Vec::with_capacity(sequences),
            sequences,
        })
    }

    /// The names of the pages that it writes.
    pub fn arrays(&self) -> &[String] {
        if self.cache.is_borrowed { &[] } else { &self.cache.full.arrays }
    }
}

/// Says why a head is left aside.
pub(super) fn warn(error: &Error) {
    log::warn!("going on without MTP: {error}");
}

/// Gives a head the keys and values of the model's last layer in each pool.
fn bind_pages(
    head: &mut Session,
    borrowed: &CacheLayout,
    model: &mut Session,
    owned: &CacheLayout,
) -> Result<(), Error> {
    let windows = borrowed.windows.iter().map(|(len, pool)| (pool, &owned.windows[len]));
    for (borrowed, owned) in windows.chain([(&borrowed.full, &owned.full)]) {
        for (name, owner_name) in borrowed.arrays.iter().rev().zip(owned.arrays.iter().rev()) {
            head.bind_pages(name, model, owner_name)?;
        }
    }
    Ok(())
}

impl DraftCosts {
    fn new(head: &Graph, model: &Graph) -> Self {
        use DraftVocabulary::{Frequent, Whole};
        let [dense, experts] = bytes_read(model, None);
        let without = |other| bytes_read(head, Some(GraphCount::Drafts(other))).iter().sum::<f32>();
        let has_frequent = head.outputs().iter().any(|(name, _)| name == Frequent.output());
        Self {
            whole: without(Frequent) / (dense + experts),
            frequent: has_frequent.then(|| without(Whole) / (dense + experts)),
            experts: experts / (dense + experts),
        }
    }
}

/// The bytes of dense matrices, and of experts, that a graph reads for one token while one count is 0.
fn bytes_read(graph: &Graph, zero: Option<GraphCount>) -> [f32; 2] {
    let counts = graph.counts().iter().map(|count| usize::from(GraphCount::from_name(count.name) != zero));
    let counts: Vec<usize> = counts.collect();
    let (mut dense, mut experts) = (0.0, 0.0);
    for node in graph.nodes().iter().filter(|node| node.op.is_weight_matmul()) {
        let (rows, weight) = (node.inputs[0].rows(&counts), &graph[node.inputs[1].value]);
        if node.op == Op::ExpertLinear {
            experts += (rows * (weight.max_bytes() / weight.shape[0].max())) as f32;
        } else if rows > 0 {
            dense += weight.max_bytes() as f32;
        }
    }
    [dense, experts]
}
