//! The values that metadata keys hold: GGUF's scalars, strings and arrays.

use std::fmt;

use crate::Strings;

/// Defines [`Value`] and [`Array`] from the list of GGUF's scalar types.
macro_rules! values {
    ($($variant:ident($scalar:ty)),*) => {
        /// One metadata value, in the width that its file gave it.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value {
            $(#[doc = concat!("One `", stringify!($scalar), "`.")] $variant($scalar),)*
            /// UTF-8 text.
            String(String),
            /// A list of values of one type.
            Array(Array),
        }

        /// A list of values of one type.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Array {
            $(#[doc = concat!("A list of `", stringify!($scalar), "`.")] $variant(Vec<$scalar>),)*
            /// A list of strings.
            String(Strings),
            /// A list of lists.
            Array(Vec<Array>),
        }

        impl Array {
            /// The name of the elements' type.
            pub fn element_type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($scalar),)*
                    Self::String(_) => "string",
                    Self::Array(_) => "array",
                }
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(list) => list.len(),)*
                    Self::String(list) => list.len(),
                    Self::Array(list) => list.len(),
                }
            }

            /// A copy of one element.
            pub fn get(&self, index: usize) -> Option<Value> {
                match self {
                    $(Self::$variant(list) => list.get(index).copied().map(Value::$variant),)*
                    Self::String(list) => list.get(index).map(Value::from),
                    Self::Array(list) => list.get(index).cloned().map(Value::Array),
                }
            }
        }

        /// A one-line summary: long strings are cut, and arrays show only their type and length.
        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(scalar) => write!(f, "{scalar:?}"),)*
                    Self::String(text) if text.len() <= SUMMARY_BYTES => write!(f, "{text:?}"),
                    Self::String(text) => write!(f, "{:?}...", &text[..text.floor_char_boundary(SUMMARY_BYTES)]),
                    Self::Array(array) => write!(f, "[{}; {}]", array.element_type_name(), array.len()),
                }
            }
        }

        $(
            impl From<$scalar> for Value {
                fn from(scalar: $scalar) -> Self {
                    Self::$variant(scalar)
                }
            }

            impl From<Vec<$scalar>> for Value {
                fn from(list: Vec<$scalar>) -> Self {
                    Self::Array(Array::$variant(list))
                }
            }
        )*
    };
}

#[rustfmt::skip]
values!(U8(u8), I8(i8), U16(u16), I16(i16), U32(u32), I32(i32), U64(u64), I64(i64), F32(f32), F64(f64), Bool(bool));

const SUMMARY_BYTES: usize = 60;

impl Value {
    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(n) => n.into(),
            Self::I8(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U64(n) => n.into(),
            Self::I64(n) => n.into(),
            _ => return None,
        })
    }
}

impl Array {
    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies of the elements, in order.
    pub fn iter(&self) -> impl Iterator<Item = Value> {
        (0..).map_while(|index| self.get(index))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<Strings> for Value {
    fn from(list: Strings) -> Self {
        Self::Array(Array::String(list))
    }
}
