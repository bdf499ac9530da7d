//! The text that is compiled: constants from the other crates, and then the files in `kernels`.

use std::fmt::Display;

use kvern_graph::{GELU_TANH, Slot};
use kvern_quant::DType;
use kvern_quant::formats::codebook::Codebook;
use kvern_quant::formats::{iq4_nl, mxfp4};

/// The rows of activations for which a warp widens a weight's row once.
pub const TOKEN_TILE: usize = 8;

/// The files in order, each after a line that lets the compiler name it.
macro_rules! files {
    ($($name:literal)+) => {
        concat!($("#line 1 \"", $name, ".cu\"\n", include_str!(concat!("kernels/", $name, ".cu"))),+)
    };
}

const KERNELS: &str = files!(
    "threads" "views" "formats" "codebooks" "blocks" "movement" "elementwise" "rows" "products" "windows" "pages"
    "recurrent"
);

pub fn text() -> String {
    let sized = |dtype: &DType| format!(" X({dtype}, {}, {})", dtype.block_len(), dtype.block_bytes());
    let codebooks = DType::ALL.iter().filter_map(|&dtype| Some((dtype, Codebook::of(dtype)?)));
    let mut lines = vec![
        format!("#define EACH_TYPE(X){}", String::from_iter(DType::ALL.iter().map(sized))),
        format!("#define EACH_CODEBOOK(X){}", String::from_iter(codebooks.clone().map(described))),
        format!("constexpr int TOKEN_TILE = {TOKEN_TILE};"),
        format!("constexpr int NO_SLOT = {}, EMPTY_SLOT = {};", Slot::NONE, Slot::EMPTY),
        format!("constexpr float GELU_LINEAR = {}, GELU_CUBIC = {};", GELU_TANH[0], GELU_TANH[1]),
        array("signed char MXFP4_VALUES", &mxfp4::VALUES),
        array("signed char IQ4_VALUES", &iq4_nl::VALUES),
    ];
    for (dtype, book) in codebooks {
        lines.push(array(&format!("unsigned {dtype}_ENTRIES"), book.grid.entries));
        lines.push(array(&format!("signed char {dtype}_VALUES"), &book.values()));
    }
    lines.join("\n") + "\n" + KERNELS
}

/// The number by which kernels know a type.
pub fn type_number(dtype: DType) -> i32 {
    DType::ALL.iter().take_while(|&&earlier| earlier != dtype).count() as i32
}

fn array(declaration: &str, items: &[impl Display]) -> String {
    let items: Vec<String> = items.iter().map(ToString::to_string).collect();
    format!("__device__ const {declaration}[] = {{{}}};", items.join(", "))
}

/// The members of a `Codebook` in `codebooks.cu`, after its tables.
fn described((dtype, book): (DType, &Codebook)) -> String {
    let fields = book.field_arguments().map(|(_, arguments)| format!("{{{arguments}}}")).join(", ");
    format!(" X({dtype}, {}, {}, {}, {fields})", book.grid.width, book.first_word(), book.unit)
}
