//! Shares a graph among devices and the host. Each takes runs of whole nodes.

mod division;
mod parts;
mod places;

use std::sync::Arc;

use division::{Divider, Division};
use kvern_base::log;
use kvern_files::TensorSource;
use kvern_graph::Graph;
use parts::{Parts, Stage};

use crate::{Backend, Error, Prepared, Program, Session};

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

/// A division, with the parts of each device that has any planned.
struct Proposal<'a> {
    division: Division<'a>,
    prepared: Vec<Option<Prepared<'a>>>,
}

impl Backend for Split {
    fn name(&self) -> &str {
        self.devices[0].name()
    }

    fn rounding(&self, graph: &Graph) -> f32 {
        self.devices[0].rounding(graph)
    }

    fn free_memory(&self) -> Option<u64> {
        self.devices.iter().map(|device| device.free_memory()).sum()
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let (divider, evictions) = (Divider::new(self, graph), places::evictions(graph));
        let propose = |shares: &[f64], evicted: usize| {
            self.plan(divider.divide(shares, &evictions[..evicted]), weights)
        };

        let mut shares = if self.shares.is_empty() { vec![1.0] } else { self.shares.clone() };
        let mut proposal = propose(&shares, 0)?;
        if proposal.shortage().is_some() && self.shares.is_empty() && self.devices.len() > 1 {
            shares = self.free_bytes(weights)?;
            proposal = propose(&shares, 0)?;
        }
        let (mut shortage, mut evicted) = (proposal.shortage(), 0);
        if shortage.is_some() {
            let fits =
                |evicted: usize| propose(&shares, evicted).is_ok_and(|tried| tried.shortage().is_none());
            evicted = 1 + Vec::from_iter(1..evictions.len()).partition_point(|&evicted| !fits(evicted));
            proposal = propose(&shares, evicted)?;
        }
        loop {
            let kept = places::bytes_on_host(graph, &proposal.division.sites) >> 20;
            match self.load_proposal(graph, proposal, weights) {
                Err(error @ Error::Memory { .. }) if evicted < evictions.len() => {
                    evicted = evictions.len().min(evicted + evictions.len().div_ceil(RETRIES));
                    shortage.get_or_insert(error);
                    proposal = propose(&shares, evicted)?;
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
    fn plan<'a>(
        &'a self,
        division: Division<'a>,
        weights: &'a dyn TensorSource,
    ) -> Result<Proposal<'a>, Error> {
        let mut prepared = Vec::new();
        for (device, share) in self.devices.iter().zip(&division.on_devices) {
            prepared
                .push((!share.parts.is_empty()).then(|| device.prepare(&share.parts, weights)).transpose()?);
        }
        Ok(Proposal { division, prepared })
    }

    /// What each device has, or zero if it cannot tell.
    fn free_bytes(&self, weights: &dyn TensorSource) -> Result<Vec<f64>, Error> {
        let free = |prepared: Prepared| prepared.budget.map_or(0.0, |budget| budget.free as f64);
        self.devices.iter().map(|device| device.prepare(&[], weights).map(free)).collect()
    }

    fn load_proposal(
        &self,
        graph: &Graph,
        Proposal { division, prepared }: Proposal,
        weights: &dyn TensorSource,
    ) -> Result<Box<dyn Program>, Error> {
        let Division { sites, on_host, on_devices } = division;
        let (given, all) = (sites.iter().flatten().count(), sites.len());
        log::debug!(
            "{given} of {all} nodes run on {}, and {} on the {}",
            self.name(),
            all - given,
            self.host.name()
        );
        if given == 0 {
            return self.host.load(graph, weights);
        }
        // The devices' parts load first, so that little work is lost if they do not fit.
        let host = (on_host, Some(Prepared::one_by_one(&*self.host, weights)));
        let mut loaded = Vec::new();
        for (share, prepared) in on_devices.into_iter().zip(prepared).chain([host]) {
            let Some(prepared) = prepared else { continue };
            let programs = (prepared.load)(&share.parts)?;
            loaded.extend(share.starts.into_iter().zip(share.parts).zip(programs));
        }
        if loaded.len() == 1 {
            return Ok(loaded.remove(0).1);
        }
        loaded.sort_by_key(|((start, part), _)| (*start, part.is_streamed));
        let mut stages: Vec<Stage> = Vec::new();
        for ((_, part), program) in loaded {
            let session = Session::around(part.graph.into_owned(), program);
            match stages.last_mut().filter(|_| part.is_streamed) {
                Some(stage) => stage.streamed = Some(session),
                None => stages.push(Stage { session, streamed: None }),
            }
        }
        Ok(Box::new(Parts::new(graph, stages)))
    }
}

impl Proposal<'_> {
    /// What the first device that knows it has too little memory would need.
    fn shortage(&self) -> Option<Error> {
        let mut budgets = self.prepared.iter().flatten().filter_map(|prepared| prepared.budget);
        let budget = budgets.find(|budget| budget.needed > budget.free)?;
        Some(Error::Memory {
            bytes: budget.needed,
            purpose: "the weights and room to work".into(),
            cause: format!("the device has {} bytes free", budget.free),
        })
    }
}
