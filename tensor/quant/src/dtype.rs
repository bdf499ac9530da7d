//! The table of element types.

use std::fmt;

use crate::fit::Effort;
use crate::formats::{self, Codec};

/// One row a type: its name, its id in GGUF, its codec and its description.
macro_rules! dtypes {
    ($($name:ident = $id:literal, $codec:expr, $doc:literal;)*) => {
        /// How a tensor's elements are stored.
        #[allow(non_camel_case_types, reason = "these are the names users know")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $name = $id,)*
        }

        impl DType {
            /// Every type. Later versions may add more, at any place.
            pub const ALL: &[DType] = &[$(DType::$name),*];

            /// The name that GGUF tools print, such as `Q4_K`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(DType::$name => stringify!($name),)*
                }
            }

            const fn codec(self) -> &'static Codec {
                match self {
                    $(DType::$name => &$codec,)*
                }
            }
        }
    };
}

dtypes! {
    F32 = 0, formats::scalar::F32, "IEEE single precision.";
    F16 = 1, formats::scalar::F16, "IEEE half precision.";
    BF16 = 30, formats::scalar::BF16, "The upper half of an `F32`.";
    I32 = 26, formats::scalar::I32, "Indices and positions.";
    Q8_0 = 8, formats::q8_0::CODEC, "32 signed bytes and a scale.";
    Q4_0 = 2, formats::q4_0::CODEC, "32 four-bit values and a scale.";
    Q4_1 = 3, formats::q4_1::CODEC, "32 four-bit values, a scale and a minimum.";
    Q5_0 = 6, formats::q5_0::CODEC, "32 five-bit values and a scale.";
    Q5_1 = 7, formats::q5_1::CODEC, "32 five-bit values, a scale and a minimum.";
    Q2_K = 10, formats::q2_k::CODEC, "256 two-bit values, with a scale and a minimum for each 16.";
    Q3_K = 11, formats::q3_k::CODEC, "256 three-bit values, with a scale for each 16.";
    Q4_K = 12, formats::q4_k::CODEC, "256 four-bit values, with a scale and a minimum for each 32.";
    Q5_K = 13, formats::q5_k::CODEC, "256 five-bit values, with a scale and a minimum for each 32.";
    Q6_K = 14, formats::q6_k::CODEC, "256 six-bit values, with a scale for each 16.";
    MXFP4 = 39, formats::mxfp4::CODEC, "32 four-bit floats and a power of two.";
    IQ4_NL = 20, formats::iq4_nl::CODEC, "32 unevenly spaced four-bit values and a scale.";
    IQ4_XS = 23, formats::iq4_xs::CODEC, "256 unevenly spaced four-bit values, with a scale for each 32.";
    IQ3_S = 21, formats::codebook::table::IQ3_S_CODEC, "256 values from a grid, at 3.44 bits each.";
    IQ3_XXS = 18, formats::codebook::table::IQ3_XXS_CODEC, "256 values from a grid, at 3.06 bits each.";
    IQ2_S = 22, formats::codebook::table::IQ2_S_CODEC, "256 values from a grid, at 2.56 bits each.";
    IQ2_XS = 17, formats::codebook::table::IQ2_XS_CODEC, "256 values from a grid, at 2.31 bits each.";
    IQ2_XXS = 16, formats::codebook::table::IQ2_XXS_CODEC, "256 values from a grid, at 2.06 bits each.";
    IQ1_M = 29, formats::codebook::table::IQ1_M_CODEC, "256 values from a grid, at 1.75 bits each.";
    IQ1_S = 19, formats::codebook::table::IQ1_S_CODEC, "256 values from a grid, at 1.56 bits each.";
    NVFP4 = 40, formats::nvfp4::CODEC, "64 four-bit floats, with an eight-bit float as the scale of each 16.";
    Q1_0 = 41, formats::q1_0::CODEC, "128 signs and a scale.";
    Q2_0 = 42, formats::q2_0::CODEC, "64 two-bit values and a scale.";
    F8_E4M3 = 43, formats::f8_e4m3::CODEC, "An eight-bit float of up to 448, with three bits of mantissa.";
}

impl DType {
    /// The type with this id in a GGUF tensor table.
    pub fn from_gguf_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.gguf_id() == id)
    }

    /// The type with this name, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name().eq_ignore_ascii_case(name))
    }

    /// The id in a GGUF tensor table.
    pub const fn gguf_id(self) -> u32 {
        self as u32
    }

    /// Elements in a block; 1 for plain numbers.
    pub const fn block_len(self) -> usize {
        self.codec().block_len
    }

    /// Bytes in a block.
    pub const fn block_bytes(self) -> usize {
        self.codec().block_bytes
    }

    /// Whether elements are stored in blocks that share a scale.
    pub const fn is_quantised(self) -> bool {
        self.block_len() > 1
    }

    /// The size of `len` elements, unless they are not whole blocks or the size overflows.
    pub fn bytes_for(self, len: usize) -> Option<usize> {
        let whole = len.is_multiple_of(self.block_len());
        whole.then(|| (len / self.block_len()).checked_mul(self.block_bytes()))?
    }

    /// The largest of `values` in magnitude, if that is not finite or is too large for this type. Encoders
    /// would clip it, or let it spoil its block.
    #[doc(hidden)]
    pub fn out_of_range(self, values: &[f32]) -> Option<f32> {
        let limit = match self {
            Self::F8_E4M3 => formats::f8_e4m3::MAX,
            Self::NVFP4 => formats::nvfp4::MAX,
            // The other block formats keep their scales and minimums in half precision.
            _ if self == Self::F16 || self.is_quantised() => half::f16::MAX.to_f32(),
            _ => f32::MAX,
        };
        // Compared as bits, a NaN is the largest magnitude, and the loop compiles to vector code.
        let largest = values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max);
        (largest > limit.to_bits()).then(|| f32::from_bits(largest))
    }

    /// Decodes whole blocks.
    ///
    /// # Panics
    /// If `bytes` does not hold exactly `values.len()` elements.
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        assert_eq!(self.bytes_for(values.len()), Some(bytes.len()), "{self} data of the wrong size");
        (self.codec().decode)(bytes, values);
    }

    /// Encodes whole blocks, taking each scale from the extremes of its values. A value that is not finite spoils
    /// its whole block, except in `MXFP4`, `NVFP4` and `I32`, which hold only finite numbers.
    ///
    /// # Panics
    /// If `bytes` does not have room for exactly `values.len()` elements.
    pub fn encode(self, values: &[f32], bytes: &mut [u8]) {
        self.encode_with(Effort::Plain, values, bytes);
    }

    /// Encodes whole blocks, searching for the scales that give the least squared error. `importance` says
    /// how much each value's error counts, beside the others of its block; it is finite and not negative.
    ///
    /// ```
    /// # use kvern_quant::DType;
    /// let values: Vec<f32> = (0..32).map(|i| (i as f32).sin()).collect();
    /// let importance: Vec<f32> = (0..32).map(|i| if i == 3 { 1000.0 } else { 1.0 }).collect();
    /// let mut bytes = [0; 18];
    /// DType::Q4_0.quantise(&values, Some(&importance), &mut bytes);
    /// assert!((DType::Q4_0.decode_to_vec(&bytes)[3] - values[3]).abs() < 0.01);
    /// ```
    ///
    /// # Panics
    /// If `importance` or `bytes` is not for exactly `values.len()` elements.
    pub fn quantise(self, values: &[f32], importance: Option<&[f32]>, bytes: &mut [u8]) {
        assert!(importance.is_none_or(|all| all.len() == values.len()), "importance of the wrong size");
        self.encode_with(Effort::Search(importance), values, bytes);
    }

    fn encode_with(self, effort: Effort, values: &[f32], bytes: &mut [u8]) {
        assert_eq!(self.bytes_for(values.len()), Some(bytes.len()), "{self} data of the wrong size");
        bytes.fill(0);
        (self.codec().encode)(values, effort, bytes);
    }

    /// [`decode`](Self::decode) into a new vector.
    ///
    /// # Panics
    /// If `bytes` is not whole blocks.
    pub fn decode_to_vec(self, bytes: &[u8]) -> Vec<f32> {
        let mut values = vec![0.0; bytes.len() / self.block_bytes() * self.block_len()];
        self.decode(bytes, &mut values);
        values
    }

    /// [`encode`](Self::encode) into a new vector.
    ///
    /// # Panics
    /// If `values` is not whole blocks.
    pub fn encode_to_vec(self, values: &[f32]) -> Vec<u8> {
        let mut bytes = vec![0; values.len() / self.block_len() * self.block_bytes()];
        self.encode(values, &mut bytes);
        bytes
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
