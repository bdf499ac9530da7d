//! The numeric checks. A worker looks only at numbers that it has just written, so they add no race.

use std::sync::Mutex;

use kvern_graph::{Graph, Node, Op, ValueId};
use kvern_plan::{BadNumber, Error};

use crate::pool::{Tile, lock};

/// The first bad number that the workers of a step have found.
pub struct Watch {
    enabled: bool,
    first: Mutex<Option<(ValueId, usize, f32)>>,
}

/// Checks the elements of one result.
#[derive(Clone, Copy)]
pub struct Probe<'a>(Option<(&'a Watch, Op, ValueId)>);

impl Watch {
    pub fn new(enabled: bool) -> Self {
        Self { enabled, first: Mutex::new(None) }
    }

    /// A probe for a node's last result.
    pub fn on(&self, node: &Node) -> Probe<'_> {
        self.on_output(node, node.output())
    }

    pub fn on_output(&self, node: &Node, output: ValueId) -> Probe<'_> {
        Probe(self.enabled.then_some((self, node.op, output)))
    }

    /// Call this between steps.
    pub fn verdict(&self, graph: &Graph) -> Result<(), Error> {
        match self.enabled.then(|| *lock(&self.first)).flatten() {
            Some((value, position, number)) => Err(BadNumber::new(graph, value, position, number).into()),
            None => Ok(()),
        }
    }

    /// Keeps the earliest node's lowest position, so that the report does not depend on the threads.
    #[inline(never)]
    fn scan(&self, op: Op, value: ValueId, start: usize, results: &[f32]) {
        let Some(at) = BadNumber::find(op, results) else { return };
        let mut first = lock(&self.first);
        if first.is_none_or(|(known, position, _)| (value, start + at) < (known, position)) {
            *first = Some((value, start + at, results[at]));
        }
    }
}

impl Probe<'_> {
    pub const OFF: Self = Self(None);

    pub fn is_on(self) -> bool {
        self.0.is_some()
    }

    /// Checks elements that start at this row-major position.
    #[inline]
    pub fn scan(self, start: usize, results: &[f32]) {
        if let Some((watch, op, value)) = self.0 {
            watch.scan(op, value, start, results);
        }
    }

    /// Checks a tile of a matrix that starts with the result's first element.
    #[inline]
    pub fn scan_tile(self, tile: &mut Tile<f32>) {
        if self.is_on() {
            tile.rows().for_each(|row| self.scan(tile.start(row), tile.row(row)));
        }
    }
}
