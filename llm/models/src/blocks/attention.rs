//! Grouped-query attention over a paged KV cache.

use kvern_files::Value;
use kvern_graph::{Role, Scoring, Tensor};

use super::indexer::Selection;
use super::norm::{Norm, unweighted_rms_norm};
use super::rope::Rotations;
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS};
use crate::config::Config;
use crate::error::{Fault, unsupported};
use crate::keys::{Keys, all_but_every};
use crate::network::{KvCache, Network, as_heads, split};

const KV_HEADS: &str = "attention.head_count_kv";

#[derive(Clone, Copy, Default)]
pub(crate) struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// How many tokens a row sees, itself included, if not all.
    pub window: Option<usize>,
    /// What scores are multiplied by, if not one over the root of `head_dim`.
    pub scale: Option<f32>,
    /// The bound that a tanh keeps the scores within.
    pub soft_cap: Option<f32>,
    /// A norm on each head of the queries and keys.
    pub qk_norm: Option<Norm>,
    /// Whether that norm spans all the heads at once.
    pub norms_all_heads: bool,
    /// The epsilon of an RMS norm without a weight on each head of the values.
    pub value_norm: Option<f32>,
    /// Whether the keys' matmul also gives the values, in a file that has no weight for those.
    pub keys_as_values: bool,
    pub output_gate: Option<OutputGate>,
    /// Whether each head has one more, learned score, whose value is zero.
    pub sinks: bool,
    /// An earlier layer whose keys and values it attends to, in place of any of its own.
    pub shares_cache_of: Option<usize>,
}

/// What gives a sigmoid gate for the result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OutputGate {
    /// The queries' matmul, after each head.
    InQueries,
    /// A matmul of its own, for each element.
    EachElement,
    /// The same, for each head.
    EachHead,
}

/// Which layers slide, in a file that gives a window and no pattern.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SlidingPattern {
    /// All of them, unless the window covers the whole context.
    All,
    /// All but the last of every so many.
    FullEvery(usize),
}

impl Attention {
    /// The block of each layer, with none of the options that GGUF has no key for.
    pub fn read(keys: Keys, config: &Config, pattern: SlidingPattern) -> Result<Vec<Self>, Fault> {
        let layers: Option<_> = Self::read_hybrid(keys, config, pattern)?.into_iter().collect();
        Ok(layers.ok_or_else(|| keys.invalid(KV_HEADS, format!("from 1 to {MAX_HEADS} for each layer")))?)
    }

    /// As [`read`](Self::read), for an architecture in which a layer with no KV heads has another block.
    pub fn read_hybrid(
        keys: Keys,
        config: &Config,
        pattern: SlidingPattern,
    ) -> Result<Vec<Option<Self>>, Fault> {
        let heads = keys.count("attention.head_count", MAX_HEADS, None)?;
        let each_kv_heads = keys.optional_counts(KV_HEADS, config.layers, MAX_HEADS, Some(heads))?;
        if !each_kv_heads.iter().flatten().all(|&kv_heads| heads.is_multiple_of(kv_heads)) {
            return Err(keys.invalid(KV_HEADS, format!("a divisor of the {heads} heads")).into());
        }
        if each_kv_heads.iter().all(Option::is_none) {
            return unsupported!("no layer with attention");
        }
        let common = Self {
            heads,
            head_dim: read_head_dim(keys, "", config.width / heads)?,
            scale: keys.positive_unless_zero("attention.scale")?,
            soft_cap: keys.positive_unless_zero("attn_logit_softcapping")?,
            ..Self::default()
        };
        let layers = each_kv_heads.into_iter().zip(read_windows(keys, config, pattern)?);
        Ok(layers.map(|(kv_heads, window)| Some(Self { kv_heads: kv_heads?, window, ..common })).collect())
    }

    /// The length of a head in the layers of a hybrid that attend.
    pub fn head_dim_of(layers: &[Option<Self>]) -> usize {
        layers.iter().flatten().map(|layer| layer.head_dim).max().unwrap_or(0)
    }

    /// The length of a head in the sliding layers, for an architecture that lets it differ.
    pub fn read_local_head_dim(keys: Keys, default: usize) -> Result<usize, Fault> {
        read_head_dim(keys, "_swa", default)
    }

    /// What the [kept](Network::kept) rows learn from the tokens that they see.
    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>, rope: Option<Rotations<'g>>) -> Tensor<'g> {
        self.forward_over(net, x, rope, None)
    }

    /// The same from just the tokens that an [`Indexer`](super::Indexer) has selected, if any has.
    pub fn forward_over<'g>(
        &self,
        net: &Network<'g>,
        x: Tensor<'g>,
        rope: Option<Rotations<'g>>,
        selection: Option<Selection<'g>>,
    ) -> Tensor<'g> {
        net.g.in_role(Role::Attention, || {
            let (queries, gate, cache) = self.queries_and_cache(net, x, rope);
            let gate = gate.or_else(|| self.own_gate(net, x));
            let attended = match net.training() {
                Some(_) if !self.sinks && selection.is_none() => {
                    net.attend_in_rows(queries, cache, self.scale(), self.soft_cap)
                }
                _ => queries.paged_attention(
                    cache.keys,
                    cache.values,
                    cache.visible,
                    self.scoring(net, selection),
                ),
            };
            let attended = attended.named(net.name("attention"));
            let gated = gate.map_or(attended, |gate| attended * gate.sigmoid());
            let joined = gated.reshape((x.shape()[0], self.heads * self.head_dim));
            net.linear("attn_output", net.config.width, net.kept(joined))
        })
    }

    /// The queries, any gate, and the cache with this step's keys and values in it.
    fn queries_and_cache<'g>(
        &self,
        net: &Network<'g>,
        x: Tensor<'g>,
        rope: Option<Rotations<'g>>,
    ) -> (Tensor<'g>, Option<Tensor<'g>>, KvCache<'g>) {
        if let Some(layer) = self.shares_cache_of {
            // Files often hold these all the same.
            ["attn_k.weight", "attn_v.weight", "attn_k_norm.weight"]
                .into_iter()
                .for_each(|name| net.ignore(name));
            let q = as_heads(net.linear("attn_q", self.heads * self.query_dim(), x), self.query_dim());
            let (queries, gate) = self.queries(net, q, rope);
            return (queries, gate, net.kv_cache_of(layer));
        }
        let [q, k, v] = self.project(net, x);
        let q = as_heads(q, self.query_dim());
        let (k, v) = (as_heads(k, self.head_dim), as_heads(v, self.head_dim));
        let (queries, gate) = self.queries(net, q, rope);
        let values = self.value_norm.map_or(v, |epsilon| unweighted_rms_norm(net, v, 1.0, epsilon));
        let keys = self.norm_and_turn(net, "attn_k", k, rope);
        (queries, gate, net.write_kv_cache(self.window, self.kv_heads, keys, values))
    }

    fn project<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> [Tensor<'g>; 3] {
        let (queries, keys) = (self.heads * self.query_dim(), self.kv_heads * self.head_dim);
        if net.has("attn_qkv.weight") {
            split(net.linear("attn_qkv", queries + 2 * keys, x), 1, [queries, keys, keys])
        } else if self.keys_as_values && !net.has("attn_v.weight") {
            let [q, k] = net.linears([("attn_q", queries), ("attn_k", keys)], x);
            [q, k, k]
        } else {
            net.linears([("attn_q", queries), ("attn_k", keys), ("attn_v", keys)], x)
        }
    }

    /// A gate that has a matmul of its own, as heads.
    fn own_gate<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Option<Tensor<'g>> {
        let dim = match self.output_gate? {
            OutputGate::InQueries => return None,
            OutputGate::EachElement => self.head_dim,
            OutputGate::EachHead => 1,
        };
        Some(as_heads(net.linear("attn_gate", self.heads * dim, x), dim))
    }

    /// The outputs of the queries' matmul for each head.
    fn query_dim(&self) -> usize {
        if self.output_gate == Some(OutputGate::InQueries) { 2 * self.head_dim } else { self.head_dim }
    }

    /// The heads of the queries, and of any gate, from that matmul's result.
    fn queries<'g>(
        &self,
        net: &Network<'g>,
        projected: Tensor<'g>,
        rope: Option<Rotations<'g>>,
    ) -> (Tensor<'g>, Option<Tensor<'g>>) {
        let (queries, gate) = if self.output_gate == Some(OutputGate::InQueries) {
            let [queries, gate] = split(projected, 2, [self.head_dim; 2]);
            (queries, Some(gate))
        } else {
            (projected, None)
        };
        let queries = self.norm_and_turn(net, "attn_q", queries, rope);
        let scale = rope.and_then(|rope| rope.query_scale);
        (scale.map_or(queries, |scale| queries * scale), gate)
    }

    fn norm_and_turn<'g>(
        &self,
        net: &Network<'g>,
        name: &str,
        heads: Tensor<'g>,
        rope: Option<Rotations<'g>>,
    ) -> Tensor<'g> {
        let (weight, shape) = (format!("{name}_norm"), heads.shape());
        let heads = match self.qk_norm {
            Some(norm) if self.norms_all_heads => {
                let joined = heads.reshape((shape[0], shape[1].max() * self.head_dim));
                as_heads(norm.forward(net, &weight, joined), self.head_dim)
            }
            Some(norm) => norm.forward(net, &weight, heads),
            None => heads,
        };
        rope.map_or(heads, |rope| rope.turn(heads).named(net.name(&format!("{name}_rope"))))
    }

    fn scale(&self) -> f32 {
        self.scale.unwrap_or((self.head_dim as f32).sqrt().recip())
    }

    fn scoring<'g>(&self, net: &Network<'g>, selection: Option<Selection<'g>>) -> Scoring<'g> {
        let mut scoring = Scoring::new(self.scale());
        if let Some(cap) = self.soft_cap {
            scoring = scoring.soft_cap(cap);
        }
        if self.sinks {
            scoring = scoring.sinks(net.weight("attn_sinks", [self.heads]));
        }
        if let Some(Selection { mask, block_len }) = selection {
            scoring = scoring.sparse(mask, block_len);
        }
        scoring
    }
}

fn read_head_dim(keys: Keys, suffix: &str, default: usize) -> Result<usize, Fault> {
    let dim = keys.count(&format!("attention.key_length{suffix}"), MAX_HEAD_DIM, Some(default))?;
    match keys.count(&format!("attention.value_length{suffix}"), MAX_HEAD_DIM, Some(dim))? {
        same if same == dim => Ok(dim),
        other => unsupported!("a value_length of {other} beside a key_length of {dim}"),
    }
}

/// The window of each layer.
fn read_windows(keys: Keys, config: &Config, usual: SlidingPattern) -> Result<Vec<Option<usize>>, Fault> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    let window = keys.get("attention.sliding_window")?.unwrap_or(0_usize);
    if window == 0 || (usual == SlidingPattern::All && window >= config.context_length) {
        return Ok(vec![None; config.layers]);
    }
    let slides: Vec<bool> = match (keys.metadata.value(&keys.name(PATTERN)), usual) {
        (Some(Value::Array(_)), _) => keys.each_layer(PATTERN, config.layers)?.unwrap_or_default(),
        (Some(_), _) => all_but_every(keys.count(PATTERN, MAX_LAYERS, None)?, config.layers),
        (None, SlidingPattern::FullEvery(period)) => all_but_every(period, config.layers),
        (None, SlidingPattern::All) => vec![true; config.layers],
    };
    Ok(slides.into_iter().map(|slides| slides.then_some(window)).collect())
}
