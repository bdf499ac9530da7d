//! One way to share a graph: the place of each node, and the runs of nodes that become graphs of their own.

use std::borrow::Cow;
use std::ops::Range;

use kvern_graph::{Graph, Node, Op, Origin};

use super::Split;
use super::places::{self, Site};
use crate::Part;

/// What every division of one graph starts from.
pub struct Divider<'a> {
    split: &'a Split,
    graph: &'a Graph,
    spans: Vec<Range<usize>>,
    /// For each node, whether it stays on the host however much memory there is.
    is_pinned: Vec<bool>,
    /// For each node, whether a device could run it with weights that the host holds.
    is_streamable: Vec<bool>,
}

pub struct Division<'a> {
    pub sites: Vec<Site>,
    pub on_host: Share<'a>,
    /// For each device. A part that streams its weights is also the host's.
    pub on_devices: Vec<Share<'a>>,
}

/// The runs of nodes that one back end has.
#[derive(Default)]
pub struct Share<'a> {
    pub parts: Vec<Part<'a>>,
    /// The first node of each.
    pub starts: Vec<usize>,
}

impl<'a> Share<'a> {
    fn push(&mut self, start: usize, graph: Cow<'a, Graph>, is_streamed: bool) {
        self.parts.push(Part { graph, is_streamed });
        self.starts.push(start);
    }
}

impl<'a> Divider<'a> {
    pub fn new(split: &'a Split, graph: &'a Graph) -> Self {
        let (nodes, spans) = (graph.nodes(), places::spans(graph));
        let mut is_pinned = split.placement.as_ref().map_or(vec![false; nodes.len()], |place| place(graph));
        let mut is_streamable = Vec::new();
        for (node, is_pinned) in nodes.iter().zip(&mut is_pinned) {
            let can_run = split.devices[0].can_run(graph, node);
            *is_pinned |= !can_run;
            // Looking rows up is quicker than sending their table.
            is_streamable.push(can_run && !is_lookup(graph, node));
        }
        // State stays where it is.
        spans.iter().for_each(|span| is_streamable[span.clone()].fill(false));
        Self { split, graph, spans, is_pinned, is_streamable }
    }

    /// The host takes the `evicted` nodes too, and the devices have these shares of the rest.
    pub fn divide(&self, shares: &[f64], evicted: &[Range<usize>]) -> Division<'a> {
        let (graph, devices) = (self.graph, &self.split.devices);
        let mut is_on_host = self.is_pinned.clone();
        evicted.iter().for_each(|run| is_on_host[run.clone()].fill(true));
        let mut sites = places::deal(graph, &is_on_host, shares);
        places::keep_together(&self.spans, &mut sites);

        let first_device = sites.iter().find_map(|&site| site);
        let streamer = first_device.filter(|&device| devices[device].streams_weights());
        let streams = |node: usize| streamer.is_some() && sites[node].is_none() && self.is_streamable[node];
        let kinds = Vec::from_iter((0..sites.len()).map(|node| (sites[node], streams(node))));

        let (mut on_host, mut start) = (Share::default(), 0);
        let mut on_devices = Vec::from_iter(devices.iter().map(|_| Share::default()));
        for run in kinds.chunk_by(|a, b| a == b) {
            let is_whole = run.len() == kinds.len();
            let part = if is_whole {
                Cow::Borrowed(graph)
            } else {
                Cow::Owned(graph.part(start..start + run.len()))
            };
            match (run[0], streamer) {
                ((Some(device), _), _) => on_devices[device].push(start, part, false),
                ((None, true), Some(device))
                    if part.nodes().iter().any(|node| node.op.is_weight_matmul()) =>
                {
                    on_devices[device].push(start, part.clone(), true);
                    on_host.push(start, part, false);
                }
                _ => on_host.push(start, part, false),
            }
            start += run.len();
        }
        Division { sites, on_host, on_devices }
    }
}

/// Whether a node reads one row of a weight for each token. Its indices are then `[tokens, 1]`. Those of experts'
/// biases have a further axis, and stay with their matmuls.
fn is_lookup(graph: &Graph, node: &Node) -> bool {
    node.op == Op::Gather
        && graph[node.inputs[0].value].origin == Origin::Weight
        && node.inputs[1].shape.len() == 2
}
