//! Attention over the pages of a cache.

use std::cell::Cell;

use kvern_graph::{Count, PageMap, Rotation, Scoring, Tensor};
use kvern_quant::DType;

use super::scope::{as_heads, split};
use super::{GraphLimits, Layer, Scope};
use crate::config::{Heads, Mixer};

/// What the attention layers of one kind, full or sliding, have in common.
pub(super) struct Group<'g> {
    dim: usize,
    pages: usize,
    slots: Tensor<'g>,
    visible: PageMap<'g>,
    rotation: Option<Rotation<'g>>,
    /// What each token's queries are multiplied by.
    query_scale: Option<Tensor<'g>>,
    /// The keys and values that were written last.
    cache: Cell<Option<[Tensor<'g>; 2]>>,
}

impl<'g> Group<'g> {
    /// Declares the group's inputs, whose names start with `prefix`.
    pub fn new(
        scope: &Scope<'g>,
        prefix: &str,
        heads: &Heads,
        pages: usize,
        limits: &GraphLimits,
        positions: Tensor<'g>,
        sequences: Count,
    ) -> Self {
        let (g, tokens) = (scope.g, positions.shape()[0]);
        let slots = g.input(&format!("{prefix}slots"), DType::I32, [tokens]);
        let spans = g.input(&format!("{prefix}spans"), DType::I32, (tokens, 3));
        let page_table =
            g.input(&format!("{prefix}page_table"), DType::I32, (sequences, limits.pages_per_sequence));
        let rotation = heads.rope.as_ref().map(|rope| {
            let frequencies = rope.frequencies(limits.pages_per_sequence * limits.page_len);
            Rotation::new(positions, g.constant(frequencies)) * rope.magnitude
        });
        let query_scale = scope.config.query_growth.map(|(rate, step)| {
            let steps = (positions.float() / step as f32).floor();
            ((steps + 1.0).log() * rate + 1.0).unsqueeze(1).unsqueeze(2)
        });
        let visible = PageMap { spans, page_table };
        Self { dim: heads.dim, pages, slots, visible, rotation, query_scale, cache: Cell::new(None) }
    }
}

impl<'g> Layer<'_, 'g> {
    pub(super) fn attention(&self, group: &Group<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let (config, dim) = (self.config, group.dim);
        let (q, new) = self.project(dim, x);
        let (q, gate) = if config.design.gated_attention {
            let [q, gate] = split(q, 2, [dim; 2]);
            (q, Some(gate))
        } else {
            (q, None)
        };
        let q = self.prepare("attn_q", group, q);
        let q = group.query_scale.map_or(q, |scale| q * scale);
        if let Some([k, v]) = new {
            let v = if config.design.value_norms { self.bare_norm(v, 1.0, config.epsilon) } else { v };
            self.cache(group, self.prepare("attn_k", group, k), v);
        }

        let mut scoring = Scoring::new(config.attention_scale.unwrap_or((dim as f32).sqrt().recip()));
        if let Some(cap) = config.attention_cap {
            scoring = scoring.soft_cap(cap);
        }
        if config.design.sinks {
            scoring = scoring.sinks(self.weight("attn_sinks", [config.heads]));
        }
        let [keys, values] = group.cache.get().expect("a layer that shares a cache follows one that owns it");
        let attended = q.paged_attention(keys, values, group.visible, scoring).named(self.name("attention"));
        gate.map_or(attended, |gate| attended * gate.sigmoid()).reshape((x.shape()[0], config.heads * dim))
    }

    /// The heads of the queries and, if the layer has its own, of the keys and values.
    fn project(&self, dim: usize, x: Tensor<'g>) -> (Tensor<'g>, Option<[Tensor<'g>; 2]>) {
        let design = &self.config.design;
        let query_dim = if design.gated_attention { 2 * dim } else { dim };
        let (queries, keys) = (self.config.heads * query_dim, self.sizes.kv_heads * dim);
        let [q, k, v] = if self.has("attn_qkv.weight") {
            split(self.linear("attn_qkv", queries + 2 * keys, x), 1, [queries, keys, keys])
        } else if !self.sizes.owns_cache {
            [self.linear("attn_q", queries, x); 3]
        } else if design.value_norms && self.sizes.mixer == Mixer::Full && !self.has("attn_v.weight") {
            let [q, k] = self.linears([("attn_q", queries), ("attn_k", keys)], x);
            [q, k, k]
        } else {
            self.linears([("attn_q", queries), ("attn_k", keys), ("attn_v", keys)], x)
        };
        (as_heads(q, query_dim), self.sizes.owns_cache.then(|| [as_heads(k, dim), as_heads(v, dim)]))
    }

    /// Normalises and turns queries or keys.
    fn prepare(&self, name: &str, group: &Group<'g>, heads: Tensor<'g>) -> Tensor<'g> {
        let design = &self.config.design;
        let heads = if design.head_norms { self.norm(&format!("{name}_norm"), heads) } else { heads };
        group.rotation.zip(design.pairing).map_or(heads, |(rotation, pairing)| {
            heads.rope(rotation, pairing).named(self.name(&format!("{name}_rope")))
        })
    }

    fn cache(&self, group: &Group<'g>, k: Tensor<'g>, v: Tensor<'g>) {
        let &GraphLimits { page_len, key_type, value_type, .. } = self.decoder.limits;
        let shape = [group.pages, self.sizes.kv_heads, page_len, group.dim];
        let write =
            |name, dtype, rows| self.g.pages(&self.name(name), dtype, shape).write_rows(rows, group.slots);
        group.cache.set(Some([write("keys", key_type, k), write("values", value_type, v)]));
    }
}
