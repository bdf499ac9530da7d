//! How a layer declares what it keeps between steps: pages of keys and values, or slots of recurrent state.

use kvern_graph::{PageMap, Tensor};

use super::Network;
use super::shapes::columns;
use crate::inputs::GraphInput;

/// A layer's pages, with this step's rows in them.
#[derive(Clone, Copy)]
pub(crate) struct KvCache<'g> {
    pub keys: Tensor<'g>,
    pub values: Tensor<'g>,
    /// What each row sees of them.
    pub visible: PageMap<'g>,
}

enum Part {
    Keys,
    Values,
}

impl<'g> Network<'g> {
    /// Gives this layer a KV cache, and writes keys and values of `[tokens, heads, dim]` to it. Layers with the same
    /// `window` share a pool of pages.
    pub fn write_kv_cache(
        &self,
        window: Option<usize>,
        heads: usize,
        keys: Tensor<'g>,
        values: Tensor<'g>,
    ) -> KvCache<'g> {
        // In training nothing outlives a step, so they stay as they are.
        let kept = |name, part, rows| {
            self.training().map_or_else(|| self.write_pages(name, part, window, heads, rows), |_| rows)
        };
        let (keys, values) = (kept("keys", Part::Keys, keys), kept("values", Part::Values, values));
        let cache = KvCache { keys, values, visible: self.page_map(window) };
        self.shared.caches.borrow_mut().extend(self.layer.map(|layer| (layer, cache)));
        cache
    }

    /// Attention of an encoder's rows, `[tokens, heads, dim]`, to each other. Nothing of it outlives the layer, so all
    /// layers use the same pages.
    pub fn attend_within(&self, [queries, keys, values]: [Tensor<'g>; 3], scale: f32) -> Tensor<'g> {
        let (shape, slots) = (queries.shape(), self.input(GraphInput::Slots(None)));
        let cache = match self.shared.scratch.get() {
            None => self.write_kv_cache(None, shape[1].max(), keys, values),
            Some(old) => KvCache {
                keys: old.keys.write_rows(keys, slots),
                values: old.values.write_rows(values, slots),
                ..old
            },
        };
        self.shared.scratch.set(Some(cache));
        let attended = queries.paged_attention(cache.keys, cache.values, cache.visible, scale);
        attended.named(self.name("attention")).reshape((shape[0], shape[1].max() * columns(values)))
    }

    /// Gives this layer a cache of the keys and values, `[media, heads, dim]`, of an encoder's output.
    pub fn write_source_cache(&self, keys: Tensor<'g>, values: Tensor<'g>) -> KvCache<'g> {
        let (page_len, page_table) = (self.limits.page_len, self.input(GraphInput::SourcePages));
        let write = |name: &str, dtype, rows: Tensor<'g>| {
            let shape = [columns(page_table), rows.shape()[1].max(), page_len, columns(rows)];
            self.g.pages(&self.name(name), dtype, shape).write_rows(rows, self.input(GraphInput::SourceSlots))
        };
        KvCache {
            keys: write("source_keys", self.limits.key_type, keys),
            values: write("source_values", self.limits.value_type, values),
            visible: PageMap { spans: self.input(GraphInput::SourceSpans), page_table },
        }
    }

    /// Gives this layer pages of one key for each token, and no values, and writes keys of `[tokens, 1, dim]` to them.
    pub fn write_key_cache(&self, name: &str, keys: Tensor<'g>) -> (Tensor<'g>, PageMap<'g>) {
        (self.write_pages(name, Part::Keys, None, 1, keys), self.page_map(None))
    }

    /// Makes the model's pages with this window the [KV cache of](Self::kv_cache_of) one of a draft head's layers.
    pub fn borrow_kv_cache(&self, layer: usize, window: Option<usize>, heads: usize, head_dim: usize) {
        self.shared.declared.borrow_mut().cache.is_borrowed = true;
        let cache = KvCache {
            keys: self.pages(&format!("blk.{layer}.keys"), Part::Keys, window, [heads, head_dim]),
            values: self.pages(&format!("blk.{layer}.values"), Part::Values, window, [heads, head_dim]),
            visible: self.page_map(window),
        };
        self.shared.caches.borrow_mut().insert(layer, cache);
    }

    fn write_pages(
        &self,
        name: &str,
        part: Part,
        window: Option<usize>,
        heads: usize,
        rows: Tensor<'g>,
    ) -> Tensor<'g> {
        let slots = self.input(GraphInput::Slots(window));
        self.pages(name, part, window, [heads, columns(rows)]).write_rows(rows, slots)
    }

    /// Declares an array of the pool that has this window. Borrowed pages take no memory of their own.
    fn pages(&self, name: &str, part: Part, window: Option<usize>, [heads, dim]: [usize; 2]) -> Tensor<'g> {
        let layout = &mut self.shared.declared.borrow_mut().cache;
        let (pool, pages) = match window {
            None => (&mut layout.full, self.limits.pages),
            Some(len) => {
                (layout.windows.entry(len).or_default(), *self.limits.window_pages.get(&len).unwrap_or(&1))
            }
        };
        let (token_len, dtype) = match part {
            Part::Keys => (&mut pool.key_len, self.limits.key_type),
            Part::Values => (&mut pool.value_len, self.limits.value_type),
        };
        if !layout.is_borrowed {
            *token_len += heads * dim;
        }
        pool.arrays.push(self.name(name));
        self.g.pages(&self.name(name), dtype, [pages, heads, self.limits.page_len, dim])
    }

    fn page_map(&self, window: Option<usize>) -> PageMap<'g> {
        PageMap {
            spans: self.input(GraphInput::Spans(window)),
            page_table: self.input(GraphInput::PageTable(window)),
        }
    }

    /// The KV cache that an earlier layer wrote.
    pub fn kv_cache_of(&self, layer: usize) -> KvCache<'g> {
        self.shared.caches.borrow()[&layer]
    }

    /// Gives this layer recurrent state of this shape. The result has one more axis before those, for the slots that
    /// [`GraphInput::StateSlots`] names.
    pub fn recurrent_state(&self, name: &str, shape: &[usize]) -> Tensor<'g> {
        let layout = &mut self.shared.declared.borrow_mut().cache;
        layout.state_len += shape.iter().product::<usize>();
        layout.states.push(self.name(name));
        self.g.variable(&self.name(name), &[&[self.limits.state_slots], shape].concat()[..])
    }
}
