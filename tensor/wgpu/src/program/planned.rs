//! A graph's plan and shaders, and the memory that it would take, before any is taken.

use std::collections::HashSet;

use kvern_files::TensorSource;
use kvern_graph::{Graph, Origin, ValueId};
use kvern_plan::{Error, Growth, Plan, Shortlist};

use crate::launch::{Launch, Resource};
use crate::shader::Shader;
use crate::{Gpu, kernels, weights};

pub struct Planned {
    pub plan: Plan<Vec<Launch>>,
    pub growth: Growth,
    /// For each launch of each step.
    pub shaders: Vec<Vec<Shader>>,
    /// The outputs that get shortlists, and what makes those.
    pub listings: Vec<(ValueId, Launch, Shader)>,
}

impl Planned {
    pub fn new(gpu: &Gpu, graph: &Graph, weights: &dyn TensorSource) -> Result<Self, Error> {
        let plan = gpu.settings.kernels.plan(graph)?;
        let shader = |launch: &Launch| Shader::new(launch, &plan, gpu.settings.kernels.features);
        let shaders = plan.steps().iter().map(|step| step.kernel.iter().map(shader).collect()).collect();
        let listing = |&(_, output): &(String, ValueId)| {
            kernels::shortlists(plan.graph(), output).map(|launch| (output, launch.clone(), shader(&launch)))
        };
        let listings = plan.graph().outputs().iter().filter_map(listing).collect();
        Ok(Self { growth: Growth::new(plan.graph(), weights, kernels::page_bytes), plan, shaders, listings })
    }

    /// What it takes before its state grows.
    pub fn bytes(&self, gpu: &Gpu, source: &dyn TensorSource) -> usize {
        let graph = self.plan.graph();
        let fixed =
            self.fixed().into_iter().map(|(form, id)| weights::missing_bytes(gpu, source, form, &graph[id]));
        let states = graph.states().map(|(id, _)| self.growth.bytes(graph, id));
        let staged =
            graph.inputs().chain(graph.outputs().iter().map(|&(_, id)| id)).map(|id| graph[id].max_bytes());
        let lists = self.list_bytes().map(|(_, bytes)| 2 * bytes);
        fixed.chain(states).chain(staged).chain(lists).chain(self.plan.buffers().iter().copied()).sum()
    }

    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        self.shaders.iter().flatten().flat_map(|shader| &shader.bindings).map(|binding| binding.resource)
    }

    /// The weights and constants, once for each form in which they are read.
    pub fn fixed(&self) -> Vec<(Resource, ValueId)> {
        let mut seen = HashSet::new();
        let values =
            self.resources().filter(|&resource| seen.insert(resource)).filter_map(
                |resource| match resource {
                    Resource::Value(id) | Resource::Planes(id) => Some((resource, id)),
                    _ => None,
                },
            );
        values
            .filter(|&(_, id)| matches!(self.plan.graph()[id].origin, Origin::Weight | Origin::Constant(_)))
            .collect()
    }

    /// The size of each output's shortlists.
    pub fn list_bytes(&self) -> impl Iterator<Item = (ValueId, usize)> {
        self.listings.iter().map(|&(output, ..)| {
            let shape = &self.plan.graph()[output].shape;
            (output, shape.max_len() / shape.columns().max() * size_of::<Shortlist>())
        })
    }
}
