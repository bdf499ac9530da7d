//! llama.cpp's mixes: which tensors take more bits than the type that a mix is named after.

use std::fmt;
use std::str::FromStr;

use kvern_quant::DType::{self, Q3_K, Q4_K, Q5_K, Q6_K, Q8_0};

/// One row a mix: its name, its `general.file_type` and the type of most of its matrices.
macro_rules! mixes {
    ($($name:ident = $id:literal, $usual:ident;)*) => {
        /// A choice of types for a model's matrices.
        #[allow(non_camel_case_types, missing_docs, reason = "these are the names users know")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Mix {
            $($name = $id,)*
        }

        impl Mix {
            /// Every mix, from the smallest.
            pub const ALL: &[Mix] = &[$(Mix::$name),*];

            /// The type of most matrices.
            pub fn usual(self) -> DType {
                match self {
                    $(Mix::$name => DType::$usual,)*
                }
            }
        }
    };
}

mixes! {
    Q1_0 = 40, Q1_0;
    Q2_0 = 41, Q2_0;
    Q2_K_S = 21, Q2_K;
    Q2_K = 10, Q2_K;
    Q3_K_S = 11, Q3_K;
    Q3_K_M = 12, Q3_K;
    Q3_K_L = 13, Q3_K;
    IQ4_XS = 30, IQ4_XS;
    IQ4_NL = 25, IQ4_NL;
    Q4_0 = 2, Q4_0;
    Q4_K_S = 14, Q4_K;
    Q4_K_M = 15, Q4_K;
    Q4_1 = 3, Q4_1;
    Q5_0 = 8, Q5_0;
    Q5_K_S = 16, Q5_K;
    Q5_K_M = 17, Q5_K;
    Q5_1 = 9, Q5_1;
    Q6_K = 18, Q6_K;
    Q8_0 = 7, Q8_0;
    F16 = 1, F16;
    BF16 = 32, BF16;
    F32 = 0, F32;
}

/// The matrices that some mix favours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It gives the logits, and may be the embeddings too.
    Head,
    /// Embeddings that are not the head.
    Embeddings,
    /// Attention's values, perhaps with its queries and keys: the `index`th of `count` such matrices.
    Values {
        index: usize,
        count: usize,
    },
    Keys,
    AttentionOutput,
    /// The last matmul of a feed-forward block.
    Down {
        layer: usize,
    },
    Other,
}

/// What the mixes ask about a model.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traits {
    pub layers: usize,
    pub experts: usize,
    /// Whether four or more query heads share their values, which makes those cheap to favour.
    pub shares_values: bool,
    /// Whether it has the shape of Llama 70B.
    pub is_70b: bool,
    pub has_importance: bool,
}

impl Mix {
    /// Its `general.file_type`.
    pub fn file_type(self) -> u32 {
        self as u32
    }

    /// The type for a matrix whose rows are this long, before any [`fallback`].
    pub(super) fn choose(self, role: Role, row_len: usize, model: Traits) -> DType {
        let usual = self.usual();
        let favoured = match role {
            _ if !usual.is_quantised() => None,
            Role::Head if usual == Q8_0 || !row_len.is_multiple_of(usual.block_len()) => Some(Q8_0),
            Role::Head => Some(Q6_K),
            // Beside eight experts, attention is a small part of the file.
            Role::Values { .. } | Role::Keys if model.experts == 8 => Some(Q8_0),
            Role::Values { index, count } => match self.for_values(index, count, model).unwrap_or(usual) {
                Q3_K | Q4_K if model.is_70b => Some(Q5_K),
                dtype => Some(dtype),
            },
            Role::AttentionOutput => self.for_attention_output(model),
            Role::Down { layer } => self.for_down(layer, model),
            Role::Embeddings if self == Self::Q2_0 => Some(Q4_K),
            Role::Embeddings | Role::Keys | Role::Other => None,
        };
        favoured.unwrap_or(usual)
    }

    fn for_values(self, index: usize, count: usize, model: Traits) -> Option<DType> {
        Some(match self {
            Self::Q2_K | Self::Q2_K_S if model.shares_values => Q4_K,
            Self::Q2_K => Q3_K,
            Self::Q3_K_M if index >= 2 => Q4_K,
            Self::Q3_K_M | Self::Q3_K_L => Q5_K,
            Self::IQ4_NL | Self::IQ4_XS if model.shares_values => Q5_K,
            Self::Q4_K_S if index < 4 => Q5_K,
            Self::Q4_K_M | Self::Q5_K_M if is_sensitive(index, count) => Q6_K,
            _ => return None,
        })
    }

    fn for_attention_output(self, model: Traits) -> Option<DType> {
        Some(match (self, model.experts) {
            (Self::Q2_K | Self::Q3_K_S | Self::Q3_K_M | Self::Q4_K_S | Self::Q4_K_M, 8) => Q5_K,
            (Self::IQ4_NL | Self::IQ4_XS, 8) => Q5_K,
            (_, 8) => return None,
            (Self::Q2_K, _) => Q3_K,
            (Self::Q3_K_M, _) => Q4_K,
            (Self::Q3_K_L, _) => Q5_K,
            _ => return None,
        })
    }

    fn for_down(self, layer: usize, model: Traits) -> Option<DType> {
        let is_early = layer < model.layers / 8;
        Some(match self {
            Self::Q2_K_S if is_early => Q4_K,
            Self::Q2_K => Q3_K,
            Self::Q3_K_M if layer >= model.layers / 16 => Q4_K,
            Self::Q3_K_M | Self::Q3_K_L => Q5_K,
            Self::IQ4_NL | Self::IQ4_XS if is_early && !model.has_importance => Q5_K,
            Self::Q4_0 if is_early && model.has_importance => DType::Q4_1,
            Self::Q5_0 if is_early && model.has_importance => DType::Q5_1,
            Self::Q4_K_S if is_early => Q5_K,
            Self::Q4_K_M | Self::Q5_K_M if is_sensitive(layer, model.layers) => Q6_K,
            _ => return None,
        })
    }
}

/// The first and last eighth, and every third between them.
fn is_sensitive(index: usize, count: usize) -> bool {
    !(count / 8..7 * count / 8).contains(&index) || (index - count / 8) % 3 == 2
}

/// `wanted` if its blocks fill rows this long. Otherwise a type of shorter blocks and more bits, or else F16.
pub(super) fn fallback(wanted: DType, row_len: usize) -> DType {
    let shorter = match wanted {
        DType::Q1_0 | DType::Q2_0 | DType::Q2_K | Q3_K => DType::Q4_0,
        DType::IQ4_XS => DType::IQ4_NL,
        Q4_K => DType::Q5_0,
        Q5_K => DType::Q5_1,
        Q6_K => Q8_0,
        other => other,
    };
    [wanted, shorter]
        .into_iter()
        .find(|dtype| row_len.is_multiple_of(dtype.block_len()))
        .unwrap_or(DType::F16)
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Takes a name in any case, or a number. `Q4_K` and its kin mean the medium mix.
impl FromStr for Mix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_ascii_uppercase();
        let is_named = |mix: &Mix| {
            [&name, &format!("{name}_M")].contains(&&mix.to_string()) || text.parse() == Ok(mix.file_type())
        };
        Self::ALL.iter().copied().find(is_named).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            format!("kvern writes {}", names.join(", "))
        })
    }
}
