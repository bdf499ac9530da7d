//! A model's keys and values, read with the type that the caller needs.

use indexmap::IndexMap;

use crate::{Array, Strings, Value};

/// GGUF's key-value pairs, in order. Integers are found whatever width they were stored in.
///
/// ```
/// use kvern_files::Metadata;
///
/// let mut metadata = Metadata::default();
/// metadata.insert("llama.block_count", 16_i32);
/// assert_eq!(metadata.require::<usize>("llama.block_count")?, 16);
/// assert_eq!(metadata.get::<f32>("llama.rope.freq_base")?, None);
///
/// let error = metadata.require::<&str>("llama.block_count").unwrap_err();
/// assert_eq!(error.to_string(), "the key llama.block_count is 16, but must be a string");
/// # Ok::<(), kvern_files::KeyError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(IndexMap<String, Value>);

/// A key that is absent or holds the wrong thing.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// A required key is absent.
    #[error("the key {0} is missing")]
    Missing(String),
    /// The value has the wrong type or is out of range.
    #[error("the key {key} is {found}, but must be {expected}")]
    Invalid {
        /// The key.
        key: String,
        /// A summary of its value.
        found: String,
        /// What it should have held.
        expected: String,
    },
}

impl Metadata {
    /// The value of `key` as a `T`, or `None` if the key is absent.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, KeyError> {
        let convert = |value| T::from_value(value).ok_or_else(|| self.invalid(key, T::expected()));
        self.value(key).map(convert).transpose()
    }

    /// The value of `key` as a `T`.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, KeyError> {
        self.get(key)?.ok_or_else(|| KeyError::Missing(key.to_owned()))
    }

    /// The error for a key that fails the caller's own check; `expected` completes "must be ...".
    pub fn invalid(&self, key: &str, expected: impl Into<String>) -> KeyError {
        let key = key.to_owned();
        match self.value(&key) {
            Some(value) => KeyError::Invalid { key, found: value.to_string(), expected: expected.into() },
            None => KeyError::Missing(key),
        }
    }

    /// The value of `key` as it is stored.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// Sets a key and returns its old value. A key that exists keeps its place.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<Value>) -> Option<Value> {
        self.0.insert(key.into(), value.into())
    }

    /// Removes a key and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(key)
    }

    /// The pairs, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }
}

/// A type that metadata can be read as.
pub trait FromValue<'a>: Sized {
    /// What a value must be, for an error message.
    fn expected() -> String;

    /// Converts a value that has a suitable type and fits.
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! integers_from_value {
    ($($integer:ty),*) => {$(
        impl FromValue<'_> for $integer {
            fn expected() -> String {
                concat!("an integer that fits ", stringify!($integer)).into()
            }

            fn from_value(value: &Value) -> Option<Self> {
                value.as_integer()?.try_into().ok()
            }
        }
    )*};
}

integers_from_value!(u8, u32, i32, u64, i64, usize);

macro_rules! floats_from_value {
    ($($float:ty),*) => {$(
        impl FromValue<'_> for $float {
            fn expected() -> String {
                "a number".into()
            }

            fn from_value(value: &Value) -> Option<Self> {
                match *value {
                    Value::F32(x) => Some(x as Self),
                    Value::F64(x) => Some(x as Self),
                    _ => value.as_integer().map(|n| n as Self),
                }
            }
        }
    )*};
}

floats_from_value!(f32, f64);

impl FromValue<'_> for bool {
    fn expected() -> String {
        "true or false".into()
    }

    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Bool(flag) = value { Some(*flag) } else { None }
    }
}

impl<'a> FromValue<'a> for &'a str {
    fn expected() -> String {
        "a string".into()
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::String(text) = value { Some(text) } else { None }
    }
}

impl<'a> FromValue<'a> for &'a Strings {
    fn expected() -> String {
        "an array of strings".into()
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::Array(Array::String(list)) = value { Some(list) } else { None }
    }
}

impl<T: for<'b> FromValue<'b>> FromValue<'_> for Vec<T> {
    fn expected() -> String {
        format!("an array, each element {}", T::expected())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::Array(array) = value else { return None };
        array.iter().map(|element| T::from_value(&element)).collect()
    }
}
