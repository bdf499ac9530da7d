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
        let layout = &mut self.shared.declared.borrow_mut().cache;
        let (pool, pages) = match window {
            None => (&mut layout.full, self.limits.pages),
            Some(len) => {
                (layout.windows.entry(len).or_default(), *self.limits.window_pages.get(&len).unwrap_or(&1))
            }
        };
        pool.key_len += heads * columns(keys);
        pool.value_len += heads * columns(values);

        let slots = self.input(GraphInput::Slots(window));
        let mut write = |name, dtype, rows| {
            let shape = [pages, heads, self.limits.page_len, columns(rows)];
            pool.arrays.push(self.name(name));
            self.g.pages(&self.name(name), dtype, shape).write_rows(rows, slots)
        };
        let cache = KvCache {
            keys: write("keys", self.limits.key_type, keys),
            values: write("values", self.limits.value_type, values),
            visible: PageMap {
                spans: self.input(GraphInput::Spans(window)),
                page_table: self.input(GraphInput::PageTable(window)),
            },
        };
        self.shared.caches.borrow_mut().extend(self.layer.map(|layer| (layer, cache)));
        cache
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
