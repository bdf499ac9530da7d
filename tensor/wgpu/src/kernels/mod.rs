//! Maps nodes to launches of the kernels in `shaders`.

/// The text of some files in `shaders`.
macro_rules! wgsl {
    ($($file:literal),+) => { concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/shaders/", $file, ".wgsl"))),+) };
}

mod elements;
mod linear;
mod pages;
mod per_token;
mod planes;
mod recurrent;
mod rows;

use kvern_graph::{Graph, Node, Op, Origin, StateKind, View};
use kvern_plan::{Error, Group, Limits, Lowering, Matmuls, Pattern, Plan};
use kvern_quant::DType;

use crate::formats::Format;
use crate::launch::{Launch, Resource};
use crate::shader::Shader;
use crate::unroll::unroll;
use crate::{Features, Matrices};
pub use pages::{page_bytes, splits};
pub use rows::shortlists;

/// Every adapter accepts a binding that starts at a multiple of this.
const ALIGNMENT: usize = 256;
/// The threads in a workgroup of a kernel that has no reason for another number.
const THREADS: usize = 64;
/// The side of the square of results that a workgroup of a tiled matmul makes.
const SIDE: usize = 64;

/// The launches of one step, and the working memory that they share.
struct Work {
    launches: Vec<Launch>,
    scratch_bytes: usize,
}

impl From<Launch> for Work {
    fn from(launch: Launch) -> Self {
        Self { launches: vec![launch], scratch_bytes: 0 }
    }
}

/// What decides the launches of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Kernels {
    pub features: Features,
    /// The most bytes in a binding.
    pub binding_bytes: usize,
    /// The most bytes in one piece of a weight.
    pub piece_bytes: usize,
}

impl Kernels {
    pub fn plan(&self, graph: &Graph) -> Result<Plan<Vec<Launch>>, Error> {
        if let Some(node) = graph.nodes().iter().find(|node| !can_run(graph, node)) {
            return Err(Error::no_kernel(node));
        }
        Plan::new(self, graph)
    }

    fn lone(&self, graph: &Graph, node: &Node) -> Work {
        match node.op {
            Op::Copy | Op::Gather if planes::is_in_planes(graph, node, &node.inputs[0]) => {
                planes::widen_rows(graph, node).into()
            }
            Op::WriteRows => pages::write_rows(graph, node).into(),
            Op::PagedAttention { .. } => pages::attend(graph, node, self.features),
            Op::SelectBlocks { block_len, kept } => pages::select_blocks(graph, node, block_len, kept),
            Op::CausalConv => recurrent::convolve(node).into(),
            Op::DeltaRule | Op::SelectiveScan => recurrent::delta_rule(node).into(),
            _ => rows::launch(graph, node).unwrap_or_else(|| elements::launch(graph, node)).into(),
        }
    }
}

/// The WGSL modules that would run a graph on an adapter with these features.
pub fn shaders(graph: &Graph, features: Features) -> Result<Vec<String>, Error> {
    let plan =
        Kernels { features, binding_bytes: usize::MAX / 2, piece_bytes: usize::MAX / 2 }.plan(graph)?;
    let lists =
        Vec::from_iter(plan.graph().outputs().iter().filter_map(|&(_, id)| shortlists(plan.graph(), id)));
    let launches = plan.steps().iter().flat_map(|step| &step.kernel).chain(&lists);
    Ok(launches.map(|launch| Shader::new(launch, &plan, features).source).collect())
}

/// The encoders of casts stay on the host, and so do sizes that shaders cannot count or hold.
pub fn can_run(graph: &Graph, node: &Node) -> bool {
    let fits = |view: &View| match &graph[view.value] {
        value if value.state_kind() == Some(StateKind::Pages) => pages::is_supported(value),
        value if planes::is_in_planes(graph, node, view) => Format::of(value.dtype).is_some(),
        value => matches!(value.dtype, DType::F32 | DType::I32) && view.shape.max_len() < 1 << 31,
    };
    let results = node.outputs.iter().map(|&id| View::whole(id, graph[id].shape.clone()));
    node.inputs.iter().cloned().chain(results).all(|view| fits(&view))
}

impl Lowering for Kernels {
    type Kernel = Vec<Launch>;

    fn limits(&self) -> Limits {
        // wgpu orders work by whole buffers, and lets no dispatch both read and write one through separate bindings.
        Limits { alignment: ALIGNMENT, buffer_bytes: self.binding_bytes, reuse: true, shared: false }
    }

    fn has_kernel(&self, op: Op) -> bool {
        matches!(op, Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::Softmax | Op::Rope(_) | Op::Glu(_))
    }

    fn fuses(&self, graph: &Graph, pattern: Pattern, nodes: &[&Node]) -> bool {
        match pattern {
            Pattern::PerToken => per_token::fuses(graph, nodes),
            _ => linear::fuses(graph, pattern, nodes, self.piece_bytes),
        }
    }

    fn lower(&self, graph: &Graph, group: &Group) -> (Vec<Launch>, usize) {
        let nodes = &graph.nodes()[group.nodes.clone()];
        let Work { mut launches, scratch_bytes } = match (Matmuls::of(graph, nodes), nodes) {
            (Some(matmuls), _) => linear::multiply(graph, &matmuls, self.features),
            (None, [node]) => self.lone(graph, node),
            (None, _) => {
                let parts = nodes.iter().flat_map(|node| self.lone(graph, node).launches);
                per_token::join(graph, &nodes[0], parts).into()
            }
        };
        let maxima: Vec<usize> = graph.counts().iter().map(|count| count.max).collect();
        launches.retain(|launch| launch.can_happen(&maxima));
        // Only matmuls of experts pick in a group, and they come first and pick alike.
        launches.splice(..0, index_check(graph, group.nodes.start));
        (launches, scratch_bytes)
    }
}

/// A kernel on cooperative matrices, in which a subgroup makes so many rows and columns: `DOWN` by `ACROSS` matrices.
fn cooperative(Matrices { side, lanes, loads_vectors }: Matrices, code: &str, results: [usize; 2]) -> Launch {
    let [down, across] = results.map(|len| len / side);
    // Matrices stay in registers only if their indices are constants.
    let code = unroll(&unroll(code, "DOWN", down), "ACROSS", across);
    let aliases = [("Left", "f16, A"), ("Right", "f16, B"), ("Sums", "f32, C")];
    let aliases = aliases.map(|(name, kind)| format!("alias {name} = coop_mat{side}x{side}<{kind}>;\n"));
    Launch::new(4 * lanes, &code)
        .code(wgsl!("common/matrices"))
        .code(if loads_vectors { wgsl!("common/quad_cells") } else { wgsl!("common/half_cells") })
        .code(&aliases.concat())
        .sizes([("MATRIX", side), ("DOWN", down), ("ACROSS", across)])
}

/// The threads that share this many elements.
fn team(len: usize) -> usize {
    (len / 4).next_power_of_two().clamp(32, 256)
}

/// Reports indices that are out of range, if the node takes computed ones that may be.
fn index_check(graph: &Graph, index: usize) -> Option<Launch> {
    let (indices, limit) =
        graph.nodes()[index].picks().filter(|(view, _)| graph[view.value].origin == Origin::Computed)?;
    let mut source = indices.value;
    for node in graph.nodes()[..index].iter().rev() {
        match node.op {
            _ if node.output() != source => {}
            Op::Copy if graph[node.inputs[0].value].dtype == DType::I32 => source = node.inputs[0].value,
            Op::TopK if Some(node.inputs[0].shape.columns().max()) <= limit.constant() => return None,
            _ => break,
        }
    }
    let check =
        Launch::new(THREADS, wgsl!("general/stray_index")).sizes([("NODE", index)]).len("limit", limit);
    let check = check.reads(&["indices"], [indices]).writes_array("fault", Resource::Fault, "atomic<u32>");
    Some(check.spread_over(&indices.shape))
}

#[test]
fn buffers_through_which_threads_communicate_are_coherent_where_that_is_needed() {
    let g = kvern_graph::Builder::new();
    let x = g.input("x", DType::F32, (g.count("tokens", 4), 8));
    g.output("y", (x * 2.0).tanh());
    let graph = g.finish().unwrap();
    for needs_coherence in [false, true] {
        let sources = shaders(&graph, Features { needs_coherence, ..Features::default() }).unwrap();
        let fused = sources.iter().find(|source| source.contains("storageBarrier")).unwrap();
        assert_eq!(fused.contains("@coherent"), needs_coherence);
        naga::front::wgsl::parse_str(fused).unwrap();
    }
}
