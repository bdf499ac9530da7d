//! What a model's layers keep of a sequence between steps.
//!
//! Nothing lists this by hand. Each layer declares its cache, or none, as it builds its part of the graph.

use std::collections::BTreeMap;

/// The caches that a model's layers have declared.
#[derive(Clone, Debug, Default)]
pub struct CacheLayout {
    /// The pages of the layers that see every token.
    pub full: PoolLayout,
    /// The pages of the sliding layers, by the length of their window.
    pub windows: BTreeMap<usize, PoolLayout>,
    /// The names of the graph's variables that hold recurrent state. The first axis of each is the slot.
    pub states: Vec<String>,
    /// The numbers in one slot of recurrent state, over all layers.
    pub state_len: usize,
    /// The length of the hidden state that a model gives a draft head, or that the head takes. It is 0 if there is none.
    pub hidden_len: usize,
    /// Whether this is a draft head that writes no pages. It reads those of its model's last layer in each pool.
    pub is_borrowed: bool,
}

/// The layers that share a pool of pages, and so a page table.
#[derive(Clone, Debug, Default)]
pub struct PoolLayout {
    /// The names of their keys and values in the graph.
    pub arrays: Vec<String>,
    /// The elements of keys that a token adds, over all of them.
    pub key_len: usize,
    /// The same for values.
    pub value_len: usize,
}

impl CacheLayout {
    /// The size of one slot of recurrent state.
    pub fn state_bytes(&self) -> usize {
        self.state_len * size_of::<f32>()
    }
}
