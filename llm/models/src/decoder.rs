//! The graph of a decoder-only transformer, over a ragged batch and a paged cache.
//!
//! Nodes are built in the order that back ends fuse them: the products that share an input follow one
//! another, and a GLU follows its two.

use kvern_graph::{BuildError, Builder, Graph, PageMap, Rotation, Tensor};
use kvern_quant::DType;

use crate::Config;
use crate::weights::Weights;

/// The most that one run of a graph can hold, and the layout of its cache.
#[derive(Clone, Copy, Debug)]
pub struct GraphLimits {
    /// Tokens in a batch.
    pub tokens: usize,
    /// Sequences in a batch.
    pub sequences: usize,
    /// Tokens in a batch whose logits are wanted.
    pub outputs: usize,
    /// Pages in the cache.
    pub pages: usize,
    /// Entries in a row of the page table.
    pub pages_per_sequence: usize,
    /// Tokens in a page.
    pub page_len: usize,
    /// How keys are cached.
    pub key_type: DType,
    /// How values are cached.
    pub value_type: DType,
}

/// Builds the graph that [`Model::graph`](crate::Model::graph) describes.
pub(crate) fn graph(config: &Config, weights: &Weights, limits: &GraphLimits) -> Result<Graph, BuildError> {
    let g = Builder::new();
    let tokens = g.count("tokens", limits.tokens);
    let sequences = g.count("sequences", limits.sequences);
    let outputs = g.count("outputs", limits.outputs);

    let ids = g.input("ids", DType::I32, [tokens]);
    let positions = g.input("positions", DType::I32, [tokens]);
    let slots = g.input("slots", DType::I32, [tokens]);
    let spans = g.input("spans", DType::I32, (tokens, 3));
    let page_table = g.input("page_table", DType::I32, (sequences, limits.pages_per_sequence));
    let output_rows = g.input("output_rows", DType::I32, [outputs]);

    let rotation = Rotation::new(positions, g.constant(&config.rope.frequencies)) * config.rope.magnitude;
    let visible = PageMap { spans, page_table };
    let decoder = Decoder { g: &g, config, weights, limits, rotation, slots, visible };

    let model = decoder.scope(String::new());
    let embeddings = model.weight("token_embd").gather(ids).named("token_embd");
    let hidden = decoder.layers(embeddings, output_rows);
    let head = model.find("output.weight").unwrap_or_else(|| model.weight("token_embd"));
    g.output("logits", model.norm("output_norm", hidden).linear(head).named("logits"));
    g.finish()
}

struct Decoder<'g> {
    g: &'g Builder,
    config: &'g Config,
    weights: &'g Weights,
    limits: &'g GraphLimits,
    rotation: Rotation<'g>,
    slots: Tensor<'g>,
    visible: PageMap<'g>,
}

impl<'g> Decoder<'g> {
    /// From the embeddings of all tokens to the hidden states of the output rows.
    fn layers(&self, mut x: Tensor<'g>, output_rows: Tensor<'g>) -> Tensor<'g> {
        for index in 0..self.config.layers {
            let layer = self.scope(format!("blk.{index}."));
            let mut attended = self.attention(&layer, layer.norm("attn_norm", x));
            if index + 1 == self.config.layers {
                // The cache is complete, so the other rows have no further use.
                (x, attended) = (x.gather(output_rows), attended.gather(output_rows));
            }
            let [update] = layer.linears(["attn_output"], attended);
            x = (x + update).named(layer.name("attn_residual"));
            x = (x + self.feed_forward(&layer, layer.norm("ffn_norm", x))).named(layer.name("ffn_residual"));
        }
        x
    }

    fn attention(&self, layer: &Scope<'_, 'g>, x: Tensor<'g>) -> Tensor<'g> {
        let &Config { heads, kv_heads, head_dim, ref rope, .. } = self.config;
        let &GraphLimits { pages, page_len, key_type, value_type, .. } = self.limits;
        let rows = x.shape()[0];
        let cache =
            |name, dtype| self.g.pages(&layer.name(name), dtype, [pages, kv_heads, page_len, head_dim]);

        let [q, k, v] = layer.linears(["attn_q", "attn_k", "attn_v"], x);
        let q =
            q.reshape((rows, heads, head_dim)).rope(self.rotation, rope.pairing).named(layer.name("rope_q"));
        let k = k
            .reshape((rows, kv_heads, head_dim))
            .rope(self.rotation, rope.pairing)
            .named(layer.name("rope_k"));
        let v = v.reshape((rows, kv_heads, head_dim));

        let keys = cache("keys", key_type).write_rows(k, self.slots);
        let values = cache("values", value_type).write_rows(v, self.slots);
        let attended = q.paged_attention(keys, values, self.visible, (head_dim as f32).sqrt().recip());
        attended.named(layer.name("attention")).reshape((rows, heads * head_dim))
    }

    fn feed_forward(&self, layer: &Scope<'_, 'g>, x: Tensor<'g>) -> Tensor<'g> {
        let [gate, up] = layer.linears(["ffn_gate", "ffn_up"], x);
        let hidden = gate.glu(up, self.config.activation).named(layer.name("ffn_glu"));
        let [down] = layer.linears(["ffn_down"], hidden);
        down
    }

    fn scope(&self, prefix: String) -> Scope<'_, 'g> {
        Scope { decoder: self, prefix }
    }
}

/// The weights whose names share a prefix. A result is named after the weight that made it.
struct Scope<'d, 'g> {
    decoder: &'d Decoder<'g>,
    prefix: String,
}

impl<'g> Scope<'_, 'g> {
    fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn find(&self, name: &str) -> Option<Tensor<'g>> {
        let name = self.name(name);
        let (dtype, shape) = self.decoder.weights.describe(&name)?;
        Some(self.decoder.g.weight(&name, dtype, shape))
    }

    fn weight(&self, name: &str) -> Tensor<'g> {
        self.find(&format!("{name}.weight")).expect("opening a model checks its required tensors")
    }

    #[track_caller]
    fn norm(&self, name: &str, x: Tensor<'g>) -> Tensor<'g> {
        x.rms_norm(self.weight(name), self.decoder.config.epsilon).named(self.name(name))
    }

    /// The products of `x` with each weight, and then the biases of those that have one.
    fn linears<const N: usize>(&self, names: [&str; N], x: Tensor<'g>) -> [Tensor<'g>; N] {
        let products = names.map(|name| (name, x.linear(self.weight(name)).named(self.name(name))));
        products.map(|(name, product)| match self.find(&format!("{name}.bias")) {
            Some(bias) => (product + bias).named(self.name(&format!("{name}_biased"))),
            None => product,
        })
    }
}
