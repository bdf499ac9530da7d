//! Paged state, laid out so that attention's two matmuls read it as panels.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use kvern_graph::{Graph, Node, Op, StateKind, ValueId};
use kvern_plan::Error;
use kvern_quant::DType;
use memmap2::MmapMut;

use super::mapping;
use crate::formats::PANEL;
use crate::pool::lock;

/// What attention reads a state as, which decides the order inside one head of one page.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// `[panel of slots][dimension][slot]`. Of quantised blocks, the scale and each byte take a dimension's place.
    Keys,
    /// `[panel of dimensions][slot][dimension]`, the last panel padded with zeros.
    Values,
}

pub struct Pages {
    /// `[head][page]`. A sequence's pages tend to follow one another, so a head's are read as one stream.
    pub memory: MmapMut,
    pub role: Role,
    pub dtype: DType,
    pub heads: usize,
    pub pages: usize,
    pub page_len: usize,
    pub head_dim: usize,
    /// The size of one head of one page.
    pub head_bytes: usize,
    /// The size of a panel's width of elements.
    line_bytes: usize,
}

impl Pages {
    /// Every dimension of the keys in one panel of slots.
    pub fn keys(&self, page: usize, head: usize, panel: usize) -> &[u8] {
        self.lines(page, head, panel * self.head_dim..(panel + 1) * self.head_dim)
    }

    /// One panel of dimensions of the values in some slots.
    pub fn values(&self, page: usize, head: usize, panel: usize, slots: Range<usize>) -> &[u8] {
        self.lines(page, head, panel * self.page_len + slots.start..panel * self.page_len + slots.end)
    }

    /// One head of one page.
    pub fn head_mut(&mut self, page: usize, head: usize) -> &mut [u8] {
        &mut self.memory[(head * self.pages + page) * self.head_bytes..][..self.head_bytes]
    }

    fn lines(&self, page: usize, head: usize, lines: Range<usize>) -> &[u8] {
        let start = (head * self.pages + page) * self.head_bytes;
        &self.memory[start + lines.start * self.line_bytes..start + lines.end * self.line_bytes]
    }
}

/// The pages of each state, under the id of its first version. Other programs may have bound them too.
pub struct States(pub HashMap<ValueId, Arc<Mutex<Pages>>>);

impl States {
    /// The pages of any version of a state.
    pub fn of(&self, graph: &Graph, version: ValueId) -> MutexGuard<'_, Pages> {
        lock(&self.0[&graph.owner(version)])
    }

    /// Reserves addresses. A page takes memory once it is written.
    pub fn reserve(graph: &Graph) -> Result<Self, Error> {
        let is_read_as = |state: ValueId, role: Role| {
            graph.nodes().iter().filter_map(|node| read_as(node, role)).any(|read| graph.owner(read) == state)
        };
        let mut states = HashMap::new();
        for (id, _) in graph.states().filter(|&(_, kind)| kind == StateKind::Pages) {
            let value = &graph[id];
            let [pages, heads, page_len, head_dim] = [0, 1, 2, 3].map(|axis| value.shape[axis].max());
            let (role, stored_dim) = match (is_read_as(id, Role::Keys), is_read_as(id, Role::Values)) {
                (true, true) => return Err(Error::Device(format!("{} is both keys and values", value.name))),
                (true, false) => (Role::Keys, head_dim),
                (false, _) => (Role::Values, head_dim.next_multiple_of(PANEL)),
            };
            let line_bytes = PANEL / value.dtype.block_len() * value.dtype.block_bytes();
            let head_bytes = page_len * stored_dim / PANEL * line_bytes;
            let memory = mapping::reserve(pages * heads * head_bytes, &value.name)?;
            let dtype = value.dtype;
            let pages =
                Pages { memory, role, dtype, heads, pages, page_len, head_dim, head_bytes, line_bytes };
            states.insert(id, Arc::new(Mutex::new(pages)));
        }
        Ok(Self(states))
    }
}

/// The pages that a node reads in a role. Values that are a part of the keys keep the keys' order.
fn read_as(node: &Node, role: Role) -> Option<ValueId> {
    let keys = node.op.page_map().map(|_| node.inputs[1].value)?;
    match (role, node.op) {
        (Role::Keys, _) => Some(keys),
        (Role::Values, Op::PagedAttention { .. }) => {
            Some(node.inputs[2].value).filter(|&values| values != keys)
        }
        (Role::Values, _) => None,
    }
}
