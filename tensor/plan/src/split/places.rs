//! Where a graph can be cut, and which nodes go where.

use std::ops::Range;

use kvern_graph::{Graph, Node, Op, Origin};
use kvern_quant::DType;

/// The number of a device, or `None` for the host.
pub type Site = Option<usize>;

/// The runs of nodes that no cut may part: the users of some state, or of a value that could not be an input.
pub fn spans(graph: &Graph) -> Vec<Range<usize>> {
    let mut spans: Vec<Option<Range<usize>>> = vec![None; graph.values().len()];
    for (index, node) in graph.nodes().iter().enumerate() {
        for id in node.values() {
            let value = &graph[id];
            let travels = matches!(value.dtype, DType::F32 | DType::I32) && value.shape.is_gapless();
            if value.state_kind().is_some() || value.origin == Origin::Computed && !travels {
                spans[graph.owner(id).0].get_or_insert(index..index).end = index + 1;
            }
        }
    }
    spans.into_iter().flatten().collect()
}

/// Moves all of each span to the host, if that has any of it, and otherwise to the first of its devices.
pub fn keep_together(spans: &[Range<usize>], sites: &mut [Site]) {
    let is_parted = |sites: &[Site]| sites.iter().any(|&site| site != sites[0]);
    while let Some(span) = spans.iter().find(|&span| is_parted(&sites[span.clone()])) {
        let sites = &mut sites[span.clone()];
        let least = sites.iter().copied().fold(sites[0], Ord::min);
        sites.fill(least);
    }
}

/// What the host takes from devices that are short of memory, in order: the embeddings, which are only looked up; each
/// layer's experts, of which a token reads few; and then all from the first layer on.
pub fn evictions(graph: &Graph) -> Vec<Range<usize>> {
    let nodes = graph.nodes();
    let ends_experts = |node: &Node| node.op == Op::Linear || is_norm(node);
    let (mut experts, mut from) = (Vec::new(), 0);
    while let Some(start) = (from..nodes.len()).find(|&at| nodes[at].op == Op::ExpertLinear) {
        from = (start..nodes.len()).find(|&at| ends_experts(&nodes[at])).unwrap_or(nodes.len());
        experts.push(start..from);
    }
    let mut prefixes = cuts(graph).into_iter().map(|cut| 0..cut);
    let embeddings = prefixes.next().filter(|prefix| prefix.end < nodes.len());
    embeddings
        .into_iter()
        .chain(experts)
        .chain(prefixes.filter(|prefix| prefix.end < nodes.len()))
        .chain(std::iter::once(0..nodes.len()))
        .collect()
}

/// Deals the nodes that are not `on_host` to the devices in order, so that each has its share of their weights.
pub fn deal(graph: &Graph, on_host: &[bool], shares: &[f64]) -> Vec<Site> {
    let bytes = |run: Range<usize>| {
        run.filter(|&at| !on_host[at]).map(|at| bytes_read(graph, &graph.nodes()[at])).sum::<usize>() as f64
    };
    let (unit, mut before) = (shares.iter().sum::<f64>() / bytes(0..on_host.len()).max(1.0), 0.0);
    let mut places = Vec::new();
    for cut in cuts(graph) {
        let (own, mut end) = (bytes(places.len()..cut), 0.0);
        let mut sharers = (0..shares.len()).filter(|&device| shares[device] > 0.0);
        let has_middle = |&device: &usize| {
            end += shares[device];
            (before + own / 2.0) * unit <= end
        };
        let device = sharers.clone().find(has_middle).or(sharers.next_back());
        places.extend(on_host[places.len()..cut].iter().map(|&on_host| device.filter(|_| !on_host)));
        before += own;
    }
    places
}

/// Where few values cross and no fused kernel is lost: before each run of matmuls, and before its norm. The last is
/// the graph's end.
fn cuts(graph: &Graph) -> Vec<usize> {
    let nodes = graph.nodes();
    let before = |at: usize| at.checked_sub(1).map(|earlier| &nodes[earlier]);
    let starts = (0..nodes.len())
        .filter(|&at| nodes[at].op == Op::Linear && before(at).is_none_or(|node| node.op != Op::Linear));
    starts.map(|at| at - usize::from(before(at).is_some_and(is_norm))).chain([nodes.len()]).collect()
}

fn is_norm(node: &Node) -> bool {
    matches!(node.op, Op::RmsNorm { .. } | Op::LayerNorm { .. })
}

/// The bytes of weights that the host's nodes read.
pub fn bytes_on_host(graph: &Graph, places: &[Site]) -> usize {
    graph
        .nodes()
        .iter()
        .zip(places)
        .filter(|(_, place)| place.is_none())
        .map(|(node, _)| bytes_read(graph, node))
        .sum()
}

fn bytes_read(graph: &Graph, node: &Node) -> usize {
    let operands = node.inputs.iter().map(|view| &graph[view.value]);
    operands.filter(|value| value.origin == Origin::Weight).map(|value| value.max_bytes()).sum()
}
