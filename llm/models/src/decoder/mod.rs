//! The graph of a transformer, over a ragged batch and a paged cache.
//!
//! This is also the one list of a model's tensors: each is declared, with its shape, where it is used. Nodes
//! are built in the order that back ends fuse them: the products that share an input follow one another, and
//! a GLU follows its two.

mod attention;
mod delta;
mod feed_forward;
mod scope;
mod tallies;

use std::collections::BTreeMap;

use kvern_graph::{BuildError, Builder, Graph, Origin, Tensor};
use kvern_quant::DType;

use crate::Config;
use crate::config::{LayerSizes, Mixer};
use attention::Group;
pub(crate) use scope::Scope;

/// The most that one run of a graph can hold, the layout of its caches, and what it gives.
#[derive(Clone, Debug)]
pub struct GraphLimits {
    /// Tokens in a batch.
    pub tokens: usize,
    /// Sequences in a batch.
    pub sequences: usize,
    /// Tokens in a batch whose results are wanted.
    pub outputs: usize,
    /// Pages in the cache of the layers that see everything.
    pub pages: usize,
    /// Pages in the cache of the sliding layers, by the length of their window. A window that is left out has one.
    pub window_pages: BTreeMap<usize, usize>,
    /// Slots of recurrent state.
    pub state_slots: usize,
    /// Entries in a row of a page table.
    pub pages_per_sequence: usize,
    /// Tokens in a page.
    pub page_len: usize,
    /// How keys are cached.
    pub key_type: DType,
    /// How values are cached.
    pub value_type: DType,
    /// What is computed for each output row.
    pub readout: Readout,
}

impl GraphLimits {
    /// One sequence of up to 32 tokens, with logits for each.
    pub const ONE_PAGE: Self = Self {
        tokens: 32,
        sequences: 1,
        outputs: 32,
        pages: 1,
        window_pages: BTreeMap::new(),
        state_slots: 1,
        pages_per_sequence: 1,
        page_len: 32,
        key_type: DType::F32,
        value_type: DType::F32,
        readout: Readout::Logits,
    };
}

/// What a graph gives for each output row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readout {
    /// A score for each token of the vocabulary.
    Logits,
    /// The last hidden state.
    Hidden,
    /// A raw score for each of the ranking head's labels.
    Ranks,
    /// The last hidden state. The graph also outputs what an importance matrix holds: as `WEIGHT.in_sum2`, the
    /// sums of the squares of each product's inputs, and for experts, as `WEIGHT.counts`, the rows that each took.
    Imatrix,
}

/// The part of a graph that leads from the tokens to the last hidden states of the output rows.
pub(crate) type Body = for<'g> fn(&Decoder<'g>) -> Tensor<'g>;

/// The type of each tensor that a model has, by name.
pub(crate) type Types<'a> = &'a dyn Fn(&str) -> Option<DType>;

/// The usual [`Body`]: each block reads a norm of the stream, and adds to it.
pub(crate) fn pre_norm<'g>(decoder: &Decoder<'g>) -> Tensor<'g> {
    let hidden = decoder.layers(decoder.embeddings(), |layer, x| {
        let x = layer.kept(x) + layer.mix(layer.norm("attn_norm", x));
        x + layer.feed_forward(layer.norm(layer.config.design.ffn_norm, x))
    });
    decoder.norm("output_norm", hidden)
}

/// Builds the graph that [`Model::graph`](crate::Model::graph) describes.
pub(crate) fn graph(config: &Config, types: Types, limits: &GraphLimits) -> Result<Graph, BuildError> {
    build(config, types, limits, &[])
}

/// The name and shape of every tensor that a model's graphs read. `has` decides on the optional ones.
pub(crate) fn tensors(
    config: &Config,
    has: impl Fn(&str) -> bool,
) -> Result<Vec<(String, Vec<usize>)>, BuildError> {
    let limits = GraphLimits { readout: Readout::Hidden, ..GraphLimits::ONE_PAGE };
    let heads = [(Readout::Logits, config.causal), (Readout::Ranks, config.labels > 0)];
    let heads: Vec<_> = heads.into_iter().filter_map(|(head, exists)| exists.then_some(head)).collect();
    let graph = build(config, &|name| has(name).then_some(DType::F32), &limits, &heads)?;
    let weights = graph.values().map(|(_, value)| value).filter(|value| value.origin == Origin::Weight);
    Ok(weights.map(|value| (value.name.clone(), value.shape.iter().map(|dim| dim.max()).collect())).collect())
}

fn build(
    config: &Config,
    types: Types,
    limits: &GraphLimits,
    unread: &[Readout],
) -> Result<Graph, BuildError> {
    let g = Builder::new();
    let decoder = Decoder::new(Scope::root(&g, config, types, limits.readout == Readout::Imatrix), limits);
    let hidden = (config.design.body)(&decoder);
    unread.iter().for_each(|&readout| _ = decoder.read_out(readout, hidden));
    g.output("logits", decoder.read_out(limits.readout, hidden).named("logits"));
    g.finish()
}

/// A graph's inputs, and through [`Scope`] the weights that belong to no layer.
pub(crate) struct Decoder<'g> {
    scope: Scope<'g>,
    limits: &'g GraphLimits,
    pub ids: Tensor<'g>,
    pub positions: Tensor<'g>,
    pub segments: Option<Tensor<'g>>,
    output_rows: Tensor<'g>,
    state_slots: Option<Tensor<'g>>,
    full: Group<'g>,
    sliding: Option<Group<'g>>,
}

impl<'g> Decoder<'g> {
    fn new(scope: Scope<'g>, limits: &'g GraphLimits) -> Self {
        let (g, config) = (scope.g, scope.config);
        let tokens = g.count("tokens", limits.tokens);
        let sequences = g.count("sequences", limits.sequences);
        let outputs = g.count("outputs", limits.outputs);
        let each_token = |name: &str| g.input(name, DType::I32, [tokens]);
        let (ids, positions) = (each_token("ids"), each_token("positions"));
        let group =
            |prefix, heads, pages| Group::new(&scope, prefix, heads, pages, limits, positions, sequences);
        let full = group("", &config.full, limits.pages);
        let output_rows = g.input("output_rows", DType::I32, [outputs]);
        let sliding = config.window.map(|len| {
            group("sliding_", config.sliding(), limits.window_pages.get(&len).copied().unwrap_or(1))
        });
        let state_slots =
            (config.cache().state_len > 0).then(|| g.input("state_slots", DType::I32, (tokens, 2)));
        let segments = (config.segments > 0).then(|| each_token("segments"));
        Self { scope, limits, ids, positions, segments, output_rows, state_slots, full, sliding }
    }

    pub fn embeddings(&self) -> Tensor<'g> {
        self.look_up("token_embd", [self.config.vocabulary, self.config.width], self.ids)
    }

    /// The embeddings of the positions, for a model without RoPE.
    pub fn position_embeddings(&self) -> Tensor<'g> {
        self.look_up("position_embd", [self.config.context_length, self.config.width], self.positions)
    }

    /// Passes the stream through `each` layer.
    pub fn layers(
        &self,
        x: Tensor<'g>,
        each: impl Fn(&Layer<'_, 'g>, Tensor<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        self.config.layers.iter().enumerate().fold(x, |x, (index, &sizes)| {
            let layer = Layer { scope: self.within(&format!("blk.{index}.")), decoder: self, index, sizes };
            each(&layer, x).named(layer.name("residual"))
        })
    }

    fn read_out(&self, readout: Readout, hidden: Tensor<'g>) -> Tensor<'g> {
        let &Config { vocabulary, width, labels, logit_cap, .. } = self.config;
        let head = if self.has("output.weight") { "output" } else { "token_embd" };
        match readout {
            Readout::Hidden => hidden,
            Readout::Imatrix => {
                if self.config.causal {
                    self.tally(head, hidden);
                }
                hidden
            }
            Readout::Logits => {
                let logits = hidden.linear(self.weight(head, [vocabulary, width]));
                logit_cap.map_or(logits, |cap| (logits.named("output") / cap).tanh() * cap)
            }
            Readout::Ranks => {
                let pooled =
                    if self.has("cls.weight") { self.linear("cls", width, hidden).tanh() } else { hidden };
                self.linear("cls.output", labels, pooled)
            }
        }
    }
}

/// One layer's blocks, and through [`Scope`] its weights.
pub(crate) struct Layer<'d, 'g> {
    scope: Scope<'g>,
    decoder: &'d Decoder<'g>,
    pub index: usize,
    sizes: LayerSizes,
}

impl<'g> Layer<'_, 'g> {
    /// The rows that outlive this layer's [`mix`](Self::mix). After the last, the caches are complete, so
    /// only the output rows have any use.
    pub fn kept(&self, x: Tensor<'g>) -> Tensor<'g> {
        if self.index + 1 == self.config.layers.len() { x.gather(self.decoder.output_rows) } else { x }
    }

    /// What the [`kept`](Self::kept) rows learn from the other tokens.
    pub fn mix(&self, x: Tensor<'g>) -> Tensor<'g> {
        let (mixed, output) = match (self.sizes.mixer, &self.decoder.sliding) {
            (Mixer::Delta(delta), _) => (self.gated_delta(delta, x), "ssm_out"),
            (Mixer::Sliding, Some(sliding)) => (self.attention(sliding, x), "attn_output"),
            _ => (self.attention(&self.decoder.full, x), "attn_output"),
        };
        self.linear(output, self.config.width, self.kept(mixed))
    }
}

impl<'g> std::ops::Deref for Decoder<'g> {
    type Target = Scope<'g>;

    fn deref(&self) -> &Scope<'g> {
        &self.scope
    }
}

impl<'g> std::ops::Deref for Layer<'_, 'g> {
    type Target = Scope<'g>;

    fn deref(&self) -> &Scope<'g> {
        &self.scope
    }
}
