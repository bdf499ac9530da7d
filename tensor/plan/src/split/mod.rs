//! Shares a graph between a device and the host. Each takes runs of whole nodes, and values are copied between.

mod places;

use std::sync::Arc;

use bytemuck::cast_slice;
use kvern_base::log;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Origin, ValueId};
use kvern_quant::DType;

use crate::{Backend, Diagnostics, Error, Input, Program, Session, Shortlist};

/// Says for each node of a graph whether it is to stay on the host.
pub type Placement = Arc<dyn Fn(&Graph) -> Vec<bool> + Send + Sync>;

/// Each time that a device is short of memory, the host takes this much more of the weights: one part in so many.
const SHARES: usize = 8;

/// A device, and the host that runs whatever that cannot run, cannot hold or is not given.
pub struct Split {
    /// It runs all that it can.
    pub device: Box<dyn Backend>,
    /// It can run any graph.
    pub host: Box<dyn Backend>,
    /// By default, no node has to stay on the host.
    pub placement: Option<Placement>,
}

impl Backend for Split {
    fn name(&self) -> &str {
        self.device.name()
    }

    fn rounding(&self, graph: &Graph) -> f32 {
        self.device.rounding(graph)
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let nodes = graph.nodes();
        let mut on_host = self.placement.as_ref().map_or(vec![false; nodes.len()], |place| place(graph));
        on_host
            .iter_mut()
            .zip(nodes)
            .for_each(|(on_host, node)| *on_host |= !self.device.can_run(graph, node));
        let (mut shares, mut shortage) = (0, None);
        loop {
            places::keep_together(graph, &mut on_host);
            match self.load_parts(graph, weights, &on_host) {
                Err(error @ Error::Memory { .. }) if shares < SHARES => {
                    shares += 1;
                    shortage.get_or_insert(error);
                    on_host[..places::prefix_with_weights(graph, shares, SHARES)].fill(true);
                }
                outcome => {
                    if let Some(error) = shortage.filter(|_| outcome.is_ok()) {
                        let (host, kept) = (self.host.name(), places::weight_bytes(graph, &on_host) >> 20);
                        log::warn!("{kept} MiB of weights stay on the {host}, as {} {error}", self.name());
                    }
                    return outcome;
                }
            }
        }
    }
}

impl Split {
    fn load_parts(
        &self,
        graph: &Graph,
        weights: &dyn TensorSource,
        on_host: &[bool],
    ) -> Result<Box<dyn Program>, Error> {
        let backend = |on_host: bool| if on_host { &*self.host } else { &*self.device };
        let (kept, all) = (on_host.iter().filter(|&&on_host| on_host).count(), on_host.len());
        log::debug!(
            "{} of {all} nodes run on {}, and {kept} on the {}",
            all - kept,
            self.name(),
            self.host.name()
        );
        if kept == 0 || kept == all {
            return backend(kept == all).load(graph, weights);
        }
        let (mut parts, mut start) = (Vec::new(), 0);
        for run in on_host.chunk_by(|a, b| a == b) {
            parts.push((run[0], start, graph.part(start..start + run.len())));
            start += run.len();
        }
        // The device's parts load first, so that little work is lost if they do not fit.
        parts.sort_by_key(|&(on_host, ..)| on_host);
        let load = |(on_host, start, part)| Ok((start, Session::new(backend(on_host), part, weights)?));
        let mut sessions = parts.into_iter().map(load).collect::<Result<Vec<_>, Error>>()?;
        sessions.sort_by_key(|&(start, _)| start);
        Ok(Box::new(Parts::new(graph, sessions.into_iter().map(|(_, session)| session).collect())))
    }
}

struct Parts {
    sessions: Vec<Session>,
    /// For each input of each part, where it comes from.
    sources: Vec<Vec<Source>>,
    /// For each output and state, the part that has it.
    homes: Vec<usize>,
}

enum Source {
    /// This one of the caller's inputs.
    Caller(usize),
    /// An earlier part's output, and the copy of it.
    Part(ValueId, Vec<f32>),
}

impl Parts {
    fn new(graph: &Graph, sessions: Vec<Session>) -> Self {
        let mut homes = vec![0; graph.values().len()];
        for (index, part) in sessions.iter().map(Session::graph).enumerate() {
            let held = part.outputs().iter().map(|&(_, id)| id).chain(part.states().map(|(id, _)| id));
            held.for_each(|id| homes[id.0] = index);
        }
        let source = |id: ValueId| match graph[id].origin {
            Origin::Input => Source::Caller(graph.inputs().take_while(|&input| input != id).count()),
            _ => Source::Part(id, Vec::new()),
        };
        let sources = sessions.iter().map(|session| session.graph().inputs().map(source).collect()).collect();
        Self { sessions, sources, homes }
    }
}

impl Program for Parts {
    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        for (index, sources) in self.sources.iter_mut().enumerate() {
            let (earlier, [session, ..]) = self.sessions.split_at_mut(index) else { break };
            let mut given = Vec::with_capacity(sources.len());
            for source in sources {
                given.push(match source {
                    Source::Caller(position) => inputs[*position],
                    Source::Part(id, copy) => {
                        let value = &session.graph()[*id];
                        earlier[self.homes[id.0]]
                            .program()
                            .read(*id, value.shape.len_at(counts))?
                            .clone_into(copy);
                        if value.dtype == DType::I32 {
                            Input::I32(cast_slice(copy))
                        } else {
                            Input::F32(copy)
                        }
                    }
                });
            }
            session.diagnostics().clone_from(diagnostics);
            session.submit(counts, &given)?;
        }
        Ok(())
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        self.sessions[self.homes[value.0]].program().read(value, len)
    }

    fn shortlists(&mut self, value: ValueId, rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        self.sessions[self.homes[value.0]].program().shortlists(value, rows)
    }
}
