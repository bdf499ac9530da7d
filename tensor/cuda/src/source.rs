//! The text that is compiled: constants from the other crates, and then files from `kernels`.

use std::fmt::{Display, Write};
use std::sync::LazyLock;

use kvern_graph::{GELU_TANH, Slot};
use kvern_quant::DType;
use kvern_quant::formats::codebook::Codebook;
use kvern_quant::formats::{iq4_nl, mxfp4};

/// The rows of activations for which a plain kernel's warp widens a weight's row once.
pub const TOKEN_TILE: usize = 8;

/// Each file by its name, with a first line that lets the compiler name it.
macro_rules! files {
    ($($name:literal)+) => {
        [$(($name, concat!("#line 1 \"", $name, ".cu\"\n", include_str!(concat!("kernels/", $name, ".cu"))))),+]
    };
}

/// Every module has these.
const COMMON: &[(&str, &str)] = &files!("threads" "views" "activations" "formats" "codebooks" "blocks");

const FILES: &[(&str, &str)] = &files!(
    "plain/movement" "plain/elementwise" "plain/rows" "plain/matmuls" "plain/windows" "plain/pages"
    "plain/recurrent" "tuned/ptx" "tuned/blocks" "tuned/tiles" "tuned/packing" "tuned/matmul" "tuned/decode"
    "tuned/staging" "tuned/prefill" "tuned/attention" "tuned/attention_decode" "tuned/attention_prefill"
    "tuned/fused" "tuned/recurrent" "tuned/shortlist" "tuned/floats"
);

/// Kernels that are compiled together, for one choice of types and sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    definitions: String,
    files: Vec<&'static str>,
    ending: String,
}

impl Module {
    pub fn plain(file: &'static str) -> Self {
        Self { files: vec![file], ..Self::default() }
    }

    /// The files come after those that all tuned kernels need.
    pub fn tuned(files: &[&'static str]) -> Self {
        Self { files: [&["tuned/ptx", "tuned/blocks"], files].concat(), ..Self::default() }
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        _ = writeln!(self.definitions, "#define {name} {value}");
        self
    }

    /// Says which types `with_blocks` must read.
    pub fn reading(self, types: impl IntoIterator<Item = DType>) -> Self {
        let mut types = Vec::from_iter(types);
        types.sort();
        types.dedup();
        self.define("EACH_READ_TYPE(X)", each_type(&types))
    }

    pub fn ending_with(self, ending: String) -> Self {
        Self { ending, ..self }
    }

    /// The last of its files.
    pub fn name(&self) -> &str {
        self.files.iter().rfind(|file| file.starts_with("tuned")).unwrap_or(&self.files[0])
    }

    pub fn text(&self) -> String {
        let file = |name: &&str| FILES.iter().find(|file| file.0 == *name).expect("each file is listed").1;
        let reads_any = self.definitions.contains("EACH_READ_TYPE");
        let read_types = if reads_any { "" } else { "#define EACH_READ_TYPE(X) X(F32, 1, 4)\n" };
        let files = COMMON.iter().map(|file| file.1).chain(self.files.iter().map(file));
        [&self.definitions, read_types, &CONSTANTS].into_iter().chain(files).chain([&*self.ending]).collect()
    }
}

static CONSTANTS: LazyLock<String> = LazyLock::new(|| {
    let codebooks = DType::ALL.iter().filter_map(|&dtype| Some((dtype, Codebook::of(dtype)?)));
    let mut lines = vec![
        format!("#define EACH_TYPE(X){}", each_type(DType::ALL)),
        format!("#define EACH_CODEBOOK(X){}", String::from_iter(codebooks.clone().map(described))),
        format!("constexpr int TOKEN_TILE = {TOKEN_TILE};"),
        format!("constexpr int NO_SLOT = {}, EMPTY_SLOT = {};", Slot::NONE, Slot::EMPTY),
        format!("constexpr float GELU_LINEAR = {}, GELU_CUBIC = {};", GELU_TANH[0], GELU_TANH[1]),
        array("signed char MXFP4_VALUES", mxfp4::VALUES),
        array("signed char IQ4_VALUES", iq4_nl::VALUES),
    ];
    for (dtype, book) in codebooks {
        lines.push(array(&format!("unsigned {dtype}_ENTRIES"), book.grid.entries.iter().map(in_order)));
        lines.push(array(&format!("signed char {dtype}_VALUES"), book.values()));
    }
    lines.join("\n") + "\n"
});

/// The number by which kernels know a type.
pub fn type_number(dtype: DType) -> i32 {
    DType::ALL.iter().take_while(|&&earlier| earlier != dtype).count() as i32
}

fn each_type(types: &[DType]) -> String {
    types.iter().map(|dtype| format!(" X({dtype}, {}, {})", dtype.block_len(), dtype.block_bytes())).collect()
}

fn array(declaration: &str, items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("__device__ const {declaration}[] = {{{}}};", items.join(", "))
}

/// A grid's entry has its first four values in the low nibbles of its bytes. Kernels want them side by side.
fn in_order(entry: &u32) -> u32 {
    (0..8).map(|part| (entry >> (part % 4 * 8 + part / 4 * 4) & 7) << (4 * part)).sum()
}

/// The members of a `Codebook` in `codebooks.cu`.
fn described((dtype, book): (DType, &Codebook)) -> String {
    let fields = book.field_arguments().map(|(_, arguments)| format!("{{{arguments}}}")).join(", ");
    format!(" X({dtype}, {}, {}, {}, {fields})", book.grid.width, book.first_word(), book.unit)
}
