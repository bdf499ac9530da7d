//! The table of formats: the fields of each one's blocks, and the WGSL that reads them.

use kvern_quant::DType;
use kvern_quant::formats::codebook::Codebook;
use kvern_quant::formats::{iq4_nl, mxfp4};

/// The values that kernels take at a time. Floats are treated as blocks of this many.
pub const SLICE: usize = 32;

pub struct Format {
    /// The name and size of each field of a block, in order.
    pub fields: Vec<(&'static str, usize)>,
    /// It defines `half_of`.
    pub code: String,
    /// Whether the two halves of a slice may have different scales.
    pub scales_halves: bool,
    /// A codebook's entries.
    pub grid: &'static [u32],
}

macro_rules! planes {
    ($($file:literal)+: $($field:ident $bytes:literal),+) => {
        Format {
            fields: vec![$((stringify!($field), $bytes)),+],
            code: concat!($(include_str!(concat!("shaders/formats/", $file, ".wgsl"))),+).into(),
            scales_halves: false,
            grid: &[],
        }
    };
}

impl Format {
    pub fn of(dtype: DType) -> Option<Self> {
        Some(match dtype {
            DType::F32 | DType::I32 => planes!("words": LEVELS 128).with("INTEGERS", dtype == DType::I32),
            DType::F16 | DType::BF16 => planes!("shorts": LEVELS 64).with("TRUNCATED", dtype == DType::BF16),
            DType::F8_E4M3 => planes!("f8_e4m3" "e4m3": CODES 32),
            DType::Q1_0 => planes!("q1_0": SCALE 2, LOW 16),
            DType::Q2_0 => planes!("q2_0": SCALE 2, LOW 16),
            DType::Q8_0 => planes!("q8_0": SCALE 2, LEVELS 32),
            DType::Q4_0 => planes!("q4_0": SCALE 2, LOW 16),
            DType::Q4_1 => planes!("q4_1": SCALES 4, LOW 16),
            DType::Q5_0 => planes!("q5_0": SCALE 2, HIGH 4, LOW 16),
            DType::Q5_1 => planes!("q5_1": SCALES 4, HIGH 4, LOW 16),
            DType::Q2_K => planes!("q2_k": GROUPS 16, LOW 64, SCALES 4).halved(),
            DType::Q3_K => {
                planes!("q3_k": HIGH 32, LOW 64, SUB_SCALES_LOW 8, SUB_SCALES_HIGH 4, SCALE 2).halved()
            }
            DType::Q4_K => planes!("q4_k" "sub_scales": GROUPS 16, LOW 128),
            DType::Q5_K => planes!("q5_k" "sub_scales": GROUPS 16, HIGH 32, LOW 128),
            DType::Q6_K => planes!("q6_k": LOW 128, HIGH 64, SUB_SCALES 16, SCALE 2).halved(),
            DType::MXFP4 => planes!("mxfp4": SCALE 1, CODES 16).with_values(mxfp4::VALUES),
            DType::NVFP4 => planes!("nvfp4" "e4m3": SCALES 4, CODES 32).with_values(mxfp4::VALUES).halved(),
            DType::IQ4_NL => planes!("iq4_nl": SCALE 2, CODES 16).with_values(iq4_nl::VALUES),
            DType::IQ4_XS => planes!("iq4_xs": SCALE 2, SUB_SCALES_HIGH 2, SUB_SCALES_LOW 4, CODES 128)
                .with_values(iq4_nl::VALUES),
            _ => Self::codebook(dtype, Codebook::of(dtype)?),
        })
    }

    /// Each field's name, first byte and size.
    pub fn planes(&self) -> impl Iterator<Item = (&'static str, usize, usize)> {
        self.fields.iter().scan(0, |end, &(name, len)| {
            *end += len;
            Some((name, *end - len, len))
        })
    }

    fn codebook(dtype: DType, book: &Codebook) -> Self {
        let plain = Self {
            fields: vec![("SCALE", book.first_word()), ("WORDS", dtype.block_bytes() - book.first_word())],
            code: include_str!("shaders/formats/codebook.wgsl").into(),
            scales_halves: book.sub_scales.step != 0,
            grid: book.grid.entries,
        };
        let format =
            plain.with_values(book.values()).with("ENTRY_LEN", book.grid.width).with("UNIT", book.unit);
        let fields = book.field_arguments().into_iter();
        fields.fold(format, |format, (name, arguments)| format.with(name, format!("Field({arguments})")))
    }

    fn halved(self) -> Self {
        Self { scales_halves: true, ..self }
    }

    fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.code += &format!("const {name} = {value};\n");
        self
    }

    fn with_values(self, values: [i8; 16]) -> Self {
        let [a, b, c, d]: [u32; 4] = bytemuck::cast(values);
        self.with("VALUES", format!("vec4u({a}, {b}, {c}, {d})"))
    }
}
