//! Matmuls by stored weights, with what is fused to them.

mod activations;
mod group;

use activations::{Activations, Form};
pub use group::fuses;
use kvern_graph::{Graph, Value};
use kvern_plan::{Matmuls, Product};
use kvern_quant::DType;

use super::{ALIGNMENT, SIDE, THREADS, Work, cooperative, elements, planes};
use crate::Features;
use crate::launch::{Launch, Resource};
use crate::layout::Layout;
use crate::len::Len;

/// The tokens that the decoding kernel takes at once, if there are several.
const BATCH: usize = 4;
/// Past this many tokens, a kernel for prefill takes over.
const FEW_TOKENS: usize = 3 * BATCH;
/// For experts, that happens past this many tokens for each, on average.
const FEW_TOKENS_AN_EXPERT: usize = 3;
/// But in a step of up to this many, each token must get the same bits as alone.
const REPEATABLE_TOKENS: usize = 8;

struct Multiplier<'g> {
    graph: &'g Graph,
    group: &'g Matmuls<'g>,
    x: Activations<'g>,
    /// A token counts once for each of its experts.
    tokens: Len,
    matrices: usize,
    /// The length of an expert's list of tokens, with their number.
    list_len: usize,
}

pub fn multiply(graph: &Graph, group: &Matmuls, features: Features) -> Work {
    let (shape, weight) = (&group.x.shape, &graph[group.products[0].weight]);
    let multiplier = Multiplier {
        graph,
        group,
        x: Activations::of(graph, group),
        tokens: shape[..shape.len() - 1].into(),
        matrices: if group.picks.is_some() { weight.shape[0].max() } else { 1 },
        list_len: 1 + shape.max_len() / shape.columns().max(),
    };
    let few = match group.picks {
        Some(_) => (FEW_TOKENS_AN_EXPERT * multiplier.matrices).max(REPEATABLE_TOKENS * shape[1].max()),
        None => FEW_TOKENS,
    };
    let for_dots = if weight.dtype.is_quantised() && features.int8 { Form::Digits } else { Form::Floats };
    // In decoding, a launch that only quantised would cost more than it saved.
    let for_decoding = if multiplier.x.is_floats { Form::Floats } else { for_dots };
    let fits_halves = |weight: &Value| weight.dtype.is_quantised() || weight.dtype == DType::F16;
    let matrices = features.matrices.filter(|_| multiplier.weights().all(fits_halves));
    let for_prefill = if matrices.is_some() { Form::Halves } else { for_dots };

    let (mut launches, mut prepared_bytes) = (Vec::new(), 0);
    let mut add = |launch: Launch, range| launches.push(launch.when(multiplier.tokens.clone(), range));
    for (form, range) in [(for_decoding, 1..=few), (for_prefill, few + 1..=usize::MAX)] {
        if let Some((launch, bytes)) = multiplier.x.prepare(form) {
            add(launch, range);
            prepared_bytes = prepared_bytes.max(bytes.next_multiple_of(ALIGNMENT));
        }
    }
    let lists = Resource::Scratch(prepared_bytes);
    if group.picks.is_some() {
        add(multiplier.decoding(for_decoding, 1), 1..=few);
        add(multiplier.listing().writes_array("lists", lists, "u32"), few + 1..=usize::MAX);
    } else {
        add(multiplier.decoding(for_decoding, 1), 1..=1);
        add(multiplier.decoding(for_decoding, BATCH), 2..=few);
    }
    // More tokens share the widening of each weight, if there are so many and the tiles fit.
    let is_tall = matrices.is_some_and(|matrices| matrices.loads_vectors) && multiplier.tokens_each() > SIDE;
    let height = if is_tall { 2 * SIDE } else { SIDE };
    for product in &group.products {
        let kernel = match matrices {
            // A gate that nearly cancels out has its error multiplied by the other matmul.
            Some(matrices) => cooperative(matrices, wgsl!("linear/matrices"), [height / 2, SIDE / 2])
                .sizes([("HEIGHT", height)])
                .rounds(if product.up.is_some() { 1e-2 } else { 2e-3 }),
            // Two slices of floats would not fit workgroup memory.
            None => Launch::new(SIDE * SIDE / 16, wgsl!("linear/tiled"))
                .sizes([("DEPTH", 1 + usize::from(for_prefill == Form::Digits))]),
        };
        add(multiplier.prefill(kernel, height, product, for_prefill, lists), few + 1..=usize::MAX);
    }
    let list_words = group.picks.map_or(0, |_| multiplier.matrices * multiplier.list_len);
    Work { launches, scratch_bytes: prepared_bytes + list_words * size_of::<u32>() }
}

impl Multiplier<'_> {
    fn weights(&self) -> impl Iterator<Item = &Value> {
        let products = self.group.products.iter();
        products
            .flat_map(|product| [Some(product.weight), product.up.map(|up| up.weight)])
            .flatten()
            .map(|id| &self.graph[id])
    }

    /// One launch for all the products, each of which has a range of the grid.
    fn decoding(&self, form: Form, batch: usize) -> Launch {
        let slices = Layout::of(&self.graph[self.group.products[0].weight]).slices();
        let threads = slices.next_power_of_two().clamp(32, 64);
        let (mut launch, mut calls, mut start) = (Launch::new(threads, ""), String::new(), 0);
        for (index, product) in self.group.products.iter().enumerate() {
            let kernel =
                self.routed(Launch::new(threads, wgsl!("linear/decoding"))).sizes([("TOKENS", batch)]);
            launch = launch.including(self.multiplying(kernel, product, form), &format!("_{index}"));
            let end = start + self.quads(product);
            calls +=
                &format!("if at.x < {end}u {{ run_{index}(at - vec3u({start}u, 0u, 0u), thread); }} else ");
            start = end;
        }
        launch
            .code(&format!("fn run(at: vec3u, thread: u32) {{ {calls}{{}} }}"))
            .grid([start.into(), self.tokens.clone().per(batch)])
    }

    /// Lists the tokens of each expert.
    fn listing(&self) -> Launch {
        self.sized(self.routed(Launch::new(THREADS, wgsl!("linear/group")))).grid([self.matrices.into()])
    }

    /// The most tokens that a matrix gets, if they are spread evenly.
    fn tokens_each(&self) -> usize {
        (self.list_len - 1) / self.matrices
    }

    /// A workgroup of the kernel takes `height` tokens.
    fn prefill(
        &self,
        kernel: Launch,
        height: usize,
        product: &Product,
        form: Form,
        lists: Resource,
    ) -> Launch {
        let kernel = match self.group.picks {
            Some(_) => kernel.code(wgsl!("linear/listed_tokens")).reads_array("lists", lists, "u32"),
            None => kernel.code(wgsl!("linear/all_tokens")),
        };
        // Workgroups that read the same lines run side by side, and so find them in the cache.
        let tiles = [
            self.tokens.clone().per(height * self.matrices),
            Len::from(self.quads(product)).per(SIDE / 4),
            self.matrices.into(),
        ];
        self.multiplying(kernel, product, form).sizes([("SIDE", SIDE)]).grid(tiles)
    }

    /// Gives a kernel a product's lines and result, and the activations in a form.
    fn multiplying(
        &self,
        kernel: Launch,
        &Product { weight, up, addend, result }: &Product,
        form: Form,
    ) -> Launch {
        let (graph, matrix) = (self.graph, &self.graph[weight].shape);
        let scales_halves = |weight| Layout::of(&graph[weight]).format.scales_halves;
        let launch = self.x.read_by(planes::reading(graph, weight, self.sized(kernel)), form);
        let launch = launch
            .code(match form {
                Form::Floats => wgsl!("linear/slices", "linear/float_dots"),
                Form::Digits => wgsl!("linear/slices", "linear/int8_dots"),
                Form::Halves => "",
            })
            .constant("IS_QUANTISED", graph[weight].dtype.is_quantised())
            .constant("SCALES_HALVES", scales_halves(weight) || up.is_some_and(|up| scales_halves(up.weight)))
            .sizes([
                ("ROWS", matrix[matrix.len() - 2].max()),
                ("OUTPUTS", graph[result].shape.columns().max()),
            ])
            .writes(result);
        match (up, addend) {
            (Some(up), _) => launch
                .code(wgsl!("linear/gated_lines"))
                .code(&elements::glu(up.activation))
                .sizes([("UP_START", up.first_row)])
                .including(planes::slices(graph, up.weight), "_up"),
            (None, Some(addend)) => launch.code(wgsl!("linear/plain_lines")).reads(&["addend"], [addend]),
            (None, None) => {
                launch.code(wgsl!("linear/plain_lines")).code("fn addend(index: u32) -> f32 { return 0.0; }")
            }
        }
    }

    fn quads(&self, product: &Product) -> usize {
        let outputs = self.graph[product.result].shape.columns().max();
        outputs.div_ceil(if product.up.is_some() { 2 } else { 4 })
    }

    fn routed(&self, launch: Launch) -> Launch {
        match self.group.picks {
            Some(picks) => launch.reads(&["matrix_of"], [picks]),
            None => launch.code("fn matrix_of(token: u32) -> u32 { return 0u; }"),
        }
    }

    fn sized(&self, launch: Launch) -> Launch {
        launch
            .sizes([("MATRICES", self.matrices), ("LIST_LEN", self.list_len)])
            .len("tokens", self.tokens.clone())
    }
}
