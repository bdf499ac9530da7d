//! Shares a graph among devices and the host. Each takes runs of whole nodes.

mod parts;
mod places;

use std::ops::Range;
use std::sync::Arc;

use kvern_base::log;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Op, Origin};
use parts::{Parts, Stage};
use places::Place;

use crate::{Backend, Error, Part, Program, Session};

/// Says for each node of a graph whether it is to stay on the host.
pub type Placement = Arc<dyn Fn(&Graph) -> Vec<bool> + Send + Sync>;

/// If a device runs out of memory unforeseen, the host takes this much more of the graph: one part in so many.
const RETRIES: usize = 8;

/// Devices of one kind, and the host that runs whatever those cannot run, cannot hold or are not given.
pub struct Split {
    /// There is at least one.
    pub devices: Vec<Box<dyn Backend>>,
    /// The proportions in which the first devices share the weights. If there are none, the first device takes what it
    /// can hold alone, and otherwise all share by their free memory.
    pub shares: Vec<f64>,
    /// It can run any graph.
    pub host: Box<dyn Backend>,
    /// By default, no node has to stay on the host.
    pub placement: Option<Placement>,
}

/// One way to share a graph.
struct Division {
    places: Vec<Place>,
    /// The runs of nodes that the host has, each by its first.
    on_host: Vec<(usize, Graph)>,
    /// For each device, the same. One that streams its weights is also the host's.
    on_devices: Vec<(Vec<usize>, Vec<Part>)>,
}

impl Backend for Split {
    fn name(&self) -> &str {
        self.devices[0].name()
    }

    fn rounding(&self, graph: &Graph) -> f32 {
        self.devices[0].rounding(graph)
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let mut shares = if self.shares.is_empty() { vec![1.0] } else { self.shares.clone() };
        let mut shortage = self.shortage(&self.divide(graph, &shares, &[]), weights)?;
        if shortage.is_some() && self.shares.is_empty() && self.devices.len() > 1 {
            let free = |device: &dyn Backend| {
                Ok(device.budget(&[], weights)?.map_or(0.0, |budget| budget.free as f64))
            };
            shares = self.devices.iter().map(|device| free(&**device)).collect::<Result<_, Error>>()?;
            shortage = self.shortage(&self.divide(graph, &shares, &[]), weights)?;
        }

        let (evictions, mut taken) = (places::evictions(graph), 0);
        if shortage.is_some() {
            let is_short = |taken: usize| {
                !matches!(self.shortage(&self.divide(graph, &shares, &evictions[..taken]), weights), Ok(None))
            };
            taken = 1 + Vec::from_iter(1..evictions.len()).partition_point(|&taken| is_short(taken));
        }
        loop {
            let division = self.divide(graph, &shares, &evictions[..taken]);
            let kept = places::bytes_on_host(graph, &division.places) >> 20;
            match self.load_division(graph, division, weights) {
                Err(error @ Error::Memory { .. }) if taken < evictions.len() => {
                    taken = evictions.len().min(taken + evictions.len().div_ceil(RETRIES));
                    shortage.get_or_insert(error);
                }
                outcome => {
                    if let Some(error) = shortage.filter(|_| outcome.is_ok()) {
                        let host = self.host.name();
                        log::warn!("{kept} MiB of weights stay on the {host}, as {} {error}", self.name());
                    }
                    return outcome;
                }
            }
        }
    }
}

impl Split {
    fn divide(&self, graph: &Graph, shares: &[f64], evicted: &[Range<usize>]) -> Division {
        let (nodes, spans) = (graph.nodes(), places::spans(graph));
        let can_run = |node: &Node| self.devices[0].can_run(graph, node);
        let mut on_host = self.placement.as_ref().map_or(vec![false; nodes.len()], |place| place(graph));
        on_host.iter_mut().zip(nodes).for_each(|(on_host, node)| *on_host |= !can_run(node));
        evicted.iter().for_each(|run| on_host[run.clone()].fill(true));
        let mut places = places::deal(graph, &on_host, shares);
        places::keep_together(&spans, &mut places);

        // State stays where it is, and looking rows up is quicker than sending their table.
        let streamer =
            places.iter().flatten().next().copied().filter(|&device| self.devices[device].streams_weights());
        let looks_up = |node: &Node| {
            node.op == Op::Gather
                && graph[node.inputs[0].value].origin == Origin::Weight
                && node.inputs[1].shape.len() == 1
        };
        let may_stream = |(node, place): (&Node, &Place)| {
            streamer.is_some() && place.is_none() && can_run(node) && !looks_up(node)
        };
        let mut streams: Vec<_> = nodes.iter().zip(&places).map(may_stream).collect();
        spans.iter().for_each(|span| streams[span.clone()].fill(false));

        let (mut on_host, mut start) = (Vec::new(), 0);
        let mut on_devices: Vec<(Vec<_>, Vec<_>)> = self.devices.iter().map(|_| Default::default()).collect();
        let kinds: Vec<_> = places.iter().copied().zip(streams).collect();
        for run in kinds.chunk_by(|a, b| a == b) {
            let ((place, streams), whole) = (run[0], run.len() == nodes.len());
            let part = if whole { graph.clone() } else { graph.part(start..start + run.len()) };
            let is_streamed =
                streams && part.nodes().iter().any(|node| matches!(node.op, Op::Linear | Op::ExpertLinear));
            if let Some(device) = place.or(streamer.filter(|_| is_streamed)) {
                on_devices[device].0.push(start);
                on_devices[device].1.push(Part { graph: part.clone(), is_streamed });
            }
            on_host.extend(place.is_none().then_some((start, part)));
            start += run.len();
        }
        Division { places, on_host, on_devices }
    }

    /// What the first device that knows it has too little memory would need.
    fn shortage(&self, division: &Division, weights: &dyn TensorSource) -> Result<Option<Error>, Error> {
        for (device, (_, parts)) in
            self.devices.iter().zip(&division.on_devices).filter(|(_, (_, parts))| !parts.is_empty())
        {
            if let Some(budget) = device.budget(parts, weights)?.filter(|budget| budget.needed > budget.free)
            {
                let cause = format!("the device has {} bytes free", budget.free);
                return Ok(Some(Error::Memory {
                    bytes: budget.needed,
                    purpose: "the weights and room to work".into(),
                    cause,
                }));
            }
        }
        Ok(None)
    }

    fn load_division(
        &self,
        graph: &Graph,
        division: Division,
        weights: &dyn TensorSource,
    ) -> Result<Box<dyn Program>, Error> {
        let Division { places, on_host, on_devices } = division;
        let (given, all) = (places.iter().flatten().count(), places.len());
        log::debug!(
            "{given} of {all} nodes run on {}, and {} on the {}",
            self.name(),
            all - given,
            self.host.name()
        );
        if places.iter().all(|&place| place == places[0]) {
            return places
                .first()
                .copied()
                .flatten()
                .map_or(&self.host, |device| &self.devices[device])
                .load(graph, weights);
        }
        // The devices' parts load first, so that little work is lost if they do not fit.
        let mut sessions = Vec::new();
        for (device, (starts, parts)) in
            self.devices.iter().zip(on_devices).filter(|(_, (starts, _))| !starts.is_empty())
        {
            let programs = device.load_parts(&parts, weights)?;
            let loaded = starts.into_iter().zip(parts).zip(programs);
            sessions.extend(loaded.map(|((start, part), program)| {
                (start, part.is_streamed, Session::around(part.graph, program))
            }));
        }
        for (start, part) in on_host {
            sessions.push((start, false, Session::new(&*self.host, part, weights)?));
        }
        sessions.sort_by_key(|&(start, is_streamed, _)| (start, is_streamed));
        let mut stages: Vec<Stage> = Vec::new();
        for (_, is_streamed, session) in sessions {
            match stages.last_mut().filter(|_| is_streamed) {
                Some(stage) => stage.streamed = Some(session),
                None => stages.push(Stage { session, streamed: None }),
            }
        }
        Ok(Box::new(Parts::new(graph, stages)))
    }
}
