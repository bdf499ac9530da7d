//! Reading the metadata keys under an architecture's prefix, each within its range.

use kvern_files::{FromValue, KeyError, Metadata, Value};

/// The keys `ARCHITECTURE.*` of a model.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub metadata: &'a Metadata,
    pub architecture: &'static str,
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

    /// A count for each layer, from a list or from one number for all.
    pub fn counts(
        self,
        key: &str,
        layers: usize,
        max: usize,
        default: Option<usize>,
    ) -> Result<Vec<usize>, KeyError> {
        if !matches!(self.metadata.value(&self.name(key)), Some(Value::Array(_))) {
            return Ok(vec![self.count(key, max, default)?; layers]);
        }
        let counts =
            self.each_layer(key, layers)?.filter(|counts| counts.iter().all(|n| (1..=max).contains(n)));
        counts.ok_or_else(|| self.invalid(key, format!("from 1 to {max} for each layer")))
    }

    /// As [`counts`](Self::counts), for a key in which 0 marks a layer that lacks the block.
    pub fn optional_counts(
        self,
        key: &str,
        layers: usize,
        max: usize,
        default: Option<usize>,
    ) -> Result<Vec<Option<usize>>, KeyError> {
        if !matches!(self.metadata.value(&self.name(key)), Some(Value::Array(_))) {
            return Ok(vec![Some(self.count(key, max, default)?); layers]);
        }
        let counts =
            self.each_layer(key, layers)?.filter(|counts: &Vec<usize>| counts.iter().all(|&n| n <= max));
        let counts = counts.ok_or_else(|| self.invalid(key, format!("from 0 to {max} for each layer")))?;
        Ok(counts.into_iter().map(|count| (count > 0).then_some(count)).collect())
    }

    /// A count up to `max`, for a key that may be absent or 0.
    pub fn optional_count(self, key: &str, max: usize) -> Result<Option<usize>, KeyError> {
        let is_given = self.get(key)?.unwrap_or(0_usize) > 0;
        is_given.then(|| self.count(key, max, None)).transpose()
    }

    /// A count that divides `whole`, which counts `what`.
    pub fn divisor(self, key: &str, whole: usize, what: &str) -> Result<usize, KeyError> {
        let count = self.get(key)?.filter(|&count| count > 0 && whole.is_multiple_of(count));
        count.ok_or_else(|| self.invalid(key, format!("a divisor of the {whole} {what}")))
    }

    /// A list with an entry for each layer. Those for draft layers may follow, and are dropped.
    pub fn each_layer<T: for<'b> FromValue<'b>>(
        self,
        key: &str,
        layers: usize,
    ) -> Result<Option<Vec<T>>, KeyError> {
        match self.get::<Vec<T>>(key)? {
            Some(list) if list.len() < layers => {
                Err(self.invalid(key, format!("a list for {layers} layers")))
            }
            list => Ok(list.map(|list| list.into_iter().take(layers).collect())),
        }
    }

    /// As [`positive`](Self::positive), for a key in which 0 means absent.
    pub fn positive_unless_zero(self, key: &str) -> Result<Option<f32>, KeyError> {
        if self.get(key)? == Some(0.0_f32) { Ok(None) } else { self.positive(key) }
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

/// For each layer, whether it is any but the last of every `period`.
pub(crate) fn all_but_every(period: usize, layers: usize) -> Vec<bool> {
    (1..=layers).map(|number| !number.is_multiple_of(period)).collect()
}
