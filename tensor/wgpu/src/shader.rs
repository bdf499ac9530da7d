//! Completes a launch's code to a WGSL module, once the plan has said where its values lie.

use kvern_graph::{Graph, ValueId, View};
use kvern_plan::Plan;
use kvern_quant::DType;

use crate::Features;
use crate::launch::{Binding, Launch, Resource};
use crate::len::Len;

/// The workgroups in a row of a dispatch.
pub const DISPATCH_ROW: usize = 1 << 15;

/// A module's text. Its binding 0 holds the counts, and these follow.
pub struct Shader {
    pub source: String,
    pub bindings: Vec<Binding>,
}

/// The size of the list of counts, which has one more than the graph: the splits of attention.
pub fn count_bytes(graph: &Graph) -> usize {
    (graph.counts().len() + 1).next_multiple_of(4) * size_of::<u32>()
}

impl Shader {
    pub fn new(launch: &Launch, plan: &Plan<Vec<Launch>>, features: Features) -> Self {
        let graph = plan.graph();
        let mut shader = Self { source: String::new(), bindings: launch.bindings.clone() };
        let mut lines = vec![
            if launch.code.contains("vec4h") { "enable f16;" } else { "" }.into(),
            if launch.code.contains("coop_mat") { "enable wgpu_cooperative_matrix;" } else { "" }.into(),
            format!("const THREADS = {}u;\nconst DISPATCH_ROW = {DISPATCH_ROW}u;", launch.threads),
            format!("@group(0) @binding(0) var<uniform> counts: array<vec4u, {}>;", count_bytes(graph) / 16),
            format!(
                "fn grid() -> vec3u {{ return vec3u({}); }}",
                launch.grid.each_ref().map(Len::wgsl).join(", ")
            ),
        ];
        for (suffix, result) in &launch.results {
            let Binding { name: array, element, .. } = shader.bind(plan, *result, true);
            let position = position(&View::whole(*result, graph[*result].shape.clone()));
            lines.push(format!("alias Result{suffix} = {element};"));
            lines.push(format!(
                "fn put_result{suffix}(index: u32, value: {element}) {{ {array}[{position}] = value; }}"
            ));
        }
        for (name, view) in &launch.operands {
            let Binding { name: array, element, .. } = shader.bind(plan, view.value, false);
            lines.push(format!(
                "fn {name}(index: u32) -> {element} {{ return {array}[{}]; }}",
                position(view)
            ));
        }
        if features.cuts_loops {
            lines.push(include_str!("shaders/common/loop_limit.wgsl").into());
            let (name, element) = ("faults".into(), "u32".into());
            shader.bindings.push(Binding { name, resource: Resource::Fault, element, is_written: true });
        } else {
            lines.push("fn check_loops() {}".into());
        }
        let is_coherent = features.needs_coherence && launch.code.contains("storageBarrier");
        for (index, Binding { name, element, is_written, .. }) in shader.bindings.iter().enumerate() {
            let access = if *is_written { "read_write" } else { "read" };
            let coherence = if is_coherent && *is_written { "@coherent " } else { "" };
            lines.push(format!(
                "{coherence}@group(0) @binding({}) var<storage, {access}> {name}: array<{element}>;",
                index + 1
            ));
        }
        let entry = if features.subgroups
            && ["workgroup_sum", "coop_mat"].iter().any(|name| launch.code.contains(name))
        {
            include_str!("shaders/common/subgroups.wgsl")
        } else {
            include_str!("shaders/common/threads.wgsl")
        };
        shader.source =
            [&lines.join("\n"), include_str!("shaders/common/prelude.wgsl"), entry, &launch.code].join("\n");
        shader
    }

    /// The array of a value's elements. A buffer that is written cannot be bound again, so all that lie in it share one.
    fn bind(&mut self, plan: &Plan<Vec<Launch>>, value: ValueId, is_written: bool) -> &Binding {
        let is_same = |other: ValueId| {
            other == value || plan.place(other).is_some_and(|place| Some(place) == plan.place(value))
        };
        let found = self.bindings.iter().position(|binding| {
            matches!(&*binding.element, "f32" | "i32")
                && matches!(binding.resource, Resource::Value(other) if is_same(other))
        });
        let index = found.unwrap_or(self.bindings.len());
        if found.is_none() {
            let element = if plan.graph()[value].dtype == DType::I32 { "i32" } else { "f32" };
            let (name, resource) = (format!("data_{index}"), Resource::Value(value));
            self.bindings.push(Binding { name, resource, element: element.into(), is_written });
        }
        &self.bindings[index]
    }
}

/// An expression for the place in its value of a view's element at the row-major `index`.
fn position(view: &View) -> String {
    if view.is_contiguous() && view.shape.is_gapless() {
        return format!("{}u + index", view.offset);
    }
    let axes = (0..view.shape.len()).filter(|&axis| view.strides[axis] != 0 && view.shape[axis].max() > 1);
    axes.fold(format!("{}u", view.offset), |sum, axis| {
        let [inner, own] =
            [&view.shape[axis + 1..], &view.shape[axis..=axis]].map(|dims| Len::from(dims).wgsl());
        let wrap = if axis == 0 { String::new() } else { format!(" % ({own})") };
        format!("{sum} + index / ({inner}){wrap} * {}u", view.strides[axis])
    })
}
