//! What blocks and architectures build a graph with: weights by name, inputs, and caches.
//!
//! The graph is the one description of a model. Each tensor and each cache is declared where it is used, and opening
//! a model builds a small graph to learn what its file must hold and what its sequences keep.

mod adapters;
mod caches;
mod draft;
mod imatrix;
mod shapes;
mod training;
mod weights;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use kvern_graph::{BuildError, Builder, Count, Dim, Graph, Origin, Shape, Tensor};
use kvern_quant::DType;

use crate::cache::CacheLayout;
use crate::config::Config;
use crate::inputs::{GraphCount, GraphInput};
use crate::limits::{GraphLimits, Readout};
use crate::lora::Matrix;
pub(crate) use adapters::{LORA_A, LORA_B, LORA_TYPE};
pub(crate) use caches::KvCache;
pub(crate) use draft::{Draft, FREQUENT, OWN, draft_graph, survey_draft};
pub(crate) use shapes::{as_heads, columns, split};
pub(crate) use training::training_graph;
pub use training::{Training, TrainingRun};
pub(crate) use weights::Tensors;

/// The config of one architecture, which knows how its blocks are joined.
pub(crate) trait Forward: Send + Sync {
    /// Builds the way from a batch to the result for each of its output rows.
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g>;

    /// Builds the head that drafts further tokens, if the architecture has one.
    fn draft<'g>(&self, _net: &Network<'g>) -> Option<Draft<'g>> {
        None
    }

    /// Builds the encoder whose output the model attends to, if the architecture has one.
    fn encode<'g>(&self, _net: &Network<'g>) -> Option<Tensor<'g>> {
        None
    }
}

/// What a model needs, as its graph shows.
#[derive(Default)]
pub(crate) struct Declarations {
    /// The name and shape of every tensor that is read.
    pub tensors: Vec<(String, Vec<usize>)>,
    /// Tensors that the file may hold though they have no use.
    pub ignored: Vec<String>,
    pub cache: CacheLayout,
    pub adaptable: Vec<Matrix>,
}

/// What a graph is built for.
#[derive(Clone, Copy)]
enum Purpose<'a> {
    Run,
    /// Only for its [`Declarations`].
    Survey,
    Train(&'a Training<'a>),
}

/// A graph that is being built, seen from one layer or from outside them all. Names are relative to that.
pub(crate) struct Network<'g> {
    pub g: &'g Builder,
    pub config: &'g Config,
    pub limits: &'g GraphLimits,
    /// What its names start with.
    prefix: &'static str,
    layer: Option<usize>,
    /// Whether only the output rows are [kept](Self::kept).
    is_last: bool,
    shared: Rc<Shared<'g>>,
}

/// What all layers have in common.
struct Shared<'g> {
    tensors: &'g dyn Tensors,
    purpose: Purpose<'g>,
    tokens: Dim,
    sequences: Dim,
    outputs: Dim,
    media: Option<Count>,
    /// The inputs, and what is computed from them [once](Network::once).
    made: RefCell<HashMap<String, Tensor<'g>>>,
    /// Those of an adapter that is trained.
    parameters: RefCell<Vec<Tensor<'g>>>,
    /// The keys and values that each layer wrote.
    caches: RefCell<HashMap<usize, KvCache<'g>>>,
    /// The pages that all of an encoder's layers take turns with.
    scratch: Cell<Option<KvCache<'g>>>,
    declared: RefCell<Declarations>,
}

/// Builds the graph that [`Model::graph`](crate::Model::graph) describes.
pub(crate) fn graph(
    model: &dyn Forward,
    config: &Config,
    tensors: &dyn Tensors,
    limits: &GraphLimits,
) -> Result<Graph, BuildError> {
    Ok(build(config, tensors, limits, Purpose::Run, |net| output_logits(model, net))?.0)
}

/// What any graph of a model needs. `has` decides on the optional tensors.
pub(crate) fn survey(
    model: &dyn Forward,
    config: &Config,
    has: impl Fn(&str) -> bool,
) -> Result<Declarations, BuildError> {
    let mut declared = survey_with(config, &has, |net| output_logits(model, net))?;
    if config.transcribes() {
        declared.tensors.extend(survey_with(config, &has, |net| output_encoding(model, net))?.tensors);
    }
    Ok(declared)
}

/// Builds the graph that [`Model::encoder_graph`](crate::Model::encoder_graph) describes.
pub(crate) fn encoder_graph(
    model: &dyn Forward,
    config: &Config,
    tensors: &dyn Tensors,
    limits: &GraphLimits,
) -> Result<Graph, BuildError> {
    Ok(build(config, tensors, limits, Purpose::Run, |net| output_encoding(model, net))?.0)
}

fn output_encoding(model: &dyn Forward, net: &Network) {
    model.encode(net).into_iter().for_each(|rows| net.g.output("logits", rows));
}

fn survey_with(
    config: &Config,
    has: impl Fn(&str) -> bool,
    body: impl FnOnce(&Network),
) -> Result<Declarations, BuildError> {
    let limits = GraphLimits { readout: Readout::Hidden, ..GraphLimits::ONE_PAGE };
    let (graph, mut declared) = build(config, &weights::Names(has), &limits, Purpose::Survey, body)?;
    let weights = graph.values().map(|(_, value)| value).filter(|value| value.origin == Origin::Weight);
    let weights =
        weights.map(|value| (value.name.clone(), value.shape.iter().map(|dim| dim.max()).collect()));
    declared.tensors.splice(..0, weights);
    Ok(declared)
}

fn output_logits(model: &dyn Forward, net: &Network) {
    net.g.output("logits", model.forward(net).named("logits"));
}

fn build(
    config: &Config,
    tensors: &dyn Tensors,
    limits: &GraphLimits,
    purpose: Purpose,
    body: impl FnOnce(&Network),
) -> Result<(Graph, Declarations), BuildError> {
    let g = Builder::new();
    let count = |count: GraphCount, max| g.count(count.name(), max);
    // No gradient passes through a shape that has a count.
    let len = |name, max: usize| {
        if matches!(purpose, Purpose::Train(_)) { max.into() } else { count(name, max).into() }
    };
    let shared = Shared {
        tensors,
        purpose,
        tokens: len(GraphCount::Tokens, limits.tokens),
        sequences: len(GraphCount::Sequences, limits.sequences),
        outputs: len(GraphCount::Outputs, limits.outputs),
        media: (limits.media || config.transcribes())
            .then(|| count(GraphCount::Media, limits.tokens.max(config.source_len))),
        made: RefCell::default(),
        parameters: RefCell::default(),
        caches: RefCell::default(),
        scratch: Cell::new(None),
        declared: RefCell::default(),
    };
    let net =
        Network { g: &g, config, limits, prefix: "", layer: None, is_last: false, shared: Rc::new(shared) };
    body(&net);
    let declared = net.shared.declared.take();
    drop(net);
    Ok((g.finish()?, declared))
}

impl<'g> Network<'g> {
    /// Passes the residual stream through `each` layer, which is also given its index.
    pub fn layers(&self, x: Tensor<'g>, each: impl Fn(&Self, usize, Tensor<'g>) -> Tensor<'g>) -> Tensor<'g> {
        self.stack(self.config.layers, x, each)
    }

    /// The same for another number of layers.
    pub fn stack(
        &self,
        layers: usize,
        mut x: Tensor<'g>,
        each: impl Fn(&Self, usize, Tensor<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        for layer in 0..layers {
            let is_last = layer + 1 == layers && !self.limits.hidden;
            let net = Self { layer: Some(layer), is_last, shared: self.shared.clone(), ..*self };
            x = self.g.in_layer(layer, || each(&net, layer, x).named(net.name("residual")));
        }
        x
    }

    /// The same graph, seen from where names start with `prefix`.
    pub fn under(&self, prefix: &'static str) -> Self {
        Self { prefix, layer: None, shared: self.shared.clone(), ..*self }
    }

    /// The same layer, in which every row is [kept](Self::kept).
    pub fn keeping_all_rows(&self) -> Self {
        Self { is_last: false, shared: self.shared.clone(), ..*self }
    }

    /// The rows that outlive this layer's attention or recurrence. After the last layer's, the caches are complete, so
    /// only the output rows have any use, unless a draft head reads the others.
    pub fn kept(&self, x: Tensor<'g>) -> Tensor<'g> {
        if self.is_last { x.gather(self.input(GraphInput::OutputRows)) } else { x }
    }

    /// Whether every weight must be declared, even those that this graph's readout does not need.
    pub fn is_survey(&self) -> bool {
        matches!(self.shared.purpose, Purpose::Survey)
    }

    /// An input, which the graph gains when it is first asked for.
    pub fn input(&self, input: GraphInput) -> Tensor<'g> {
        use GraphInput::*;
        let &Shared { tokens, sequences, outputs, media, .. } = &*self.shared;
        let media = || media.expect("only a graph with media asks for them");
        let shape: Shape = match input {
            Ids | Positions(_) | Segments | Slots(_) | IsToken => [tokens].into(),
            Hidden(len) | Features(len) | AdapterScales(len) => (tokens, len).into(),
            LastPlace => [2].into(),
            Groups(len) => (outputs, len).into(),
            OutputRows => [outputs].into(),
            Spans(_) | SourceSpans => (tokens, 3).into(),
            PageTable(_) => (sequences, self.limits.pages_per_sequence).into(),
            StateSlots => (tokens, 2).into(),
            NgramRows => (tokens, self.config.ngrams.as_ref().map_or(1, |hash| hash.heads())).into(),
            MediaRows | SourceSlots => [media()].into(),
            Spectrogram(bands) => [bands, 2 * self.config.source_len].into(),
            Source => (media(), self.config.width).into(),
            SourcePages => [1, self.config.source_len.div_ceil(self.limits.page_len)].into(),
            MediaEmbeddings => (media(), self.config.media_width()).into(),
        };
        let dtype = if matches!(
            input,
            MediaEmbeddings | Hidden(_) | AdapterScales(_) | Features(_) | Spectrogram(_) | Source
        ) {
            DType::F32
        } else {
            DType::I32
        };
        self.once(input.name(), || self.g.input(&input.name(), dtype, shape))
    }

    /// What `make` gave when any layer first asked for it by this key.
    fn once(&self, key: String, make: impl FnOnce() -> Tensor<'g>) -> Tensor<'g> {
        let known = self.shared.made.borrow().get(&key).copied();
        let tensor = known.unwrap_or_else(make);
        self.shared.made.borrow_mut().insert(key, tensor);
        tensor
    }

    /// The full name of something in this layer.
    pub fn name(&self, name: &str) -> String {
        match self.layer {
            Some(layer) => format!("{}blk.{layer}.{name}", self.prefix),
            None => format!("{}{name}", self.prefix),
        }
    }
}
