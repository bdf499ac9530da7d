//! Reading the metadata keys under an architecture's prefix, each within its range.

use kvern_files::{FromValue, KeyError, Metadata};

/// The keys `ARCHITECTURE.*` of a model.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub metadata: &'a Metadata,
    pub architecture: &'a str,
}

impl<'a> Keys<'a> {
    pub fn name(self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    pub fn get<T: FromValue<'a>>(self, key: &str) -> Result<Option<T>, KeyError> {
        self.metadata.get(&self.name(key))
    }

    /// The error for a key that is absent, or else is not `expected`.
    pub fn invalid(self, key: &str, expected: impl Into<String>) -> KeyError {
        self.metadata.invalid(&self.name(key), expected)
    }

    /// A count from 1 to `max`. Without a default, the key is required.
    pub fn count(self, key: &str, max: usize, default: Option<usize>) -> Result<usize, KeyError> {
        let count = self.get(key)?.or(default).filter(|count| (1..=max).contains(count));
        count.ok_or_else(|| self.invalid(key, format!("from 1 to {max}")))
    }

    /// A finite number above zero, if the key is present.
    pub fn positive(self, key: &str) -> Result<Option<f32>, KeyError> {
        match self.get::<f32>(key)? {
            Some(number) if !(number.is_finite() && number > 0.0) => {
                Err(self.invalid(key, "a positive number"))
            }
            number => Ok(number),
        }
    }
}
