//! The JSON of a table and of an index. It is read straight into its types, and only as far as the limits allow.

use std::fmt;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::limits::{MAX_RANK, MAX_TENSORS};

/// The one key of a table that names no tensor.
pub const METADATA: &str = "__metadata__";

/// What a table says of one tensor.
#[derive(Deserialize)]
pub struct Row {
    pub dtype: String,
    #[serde(deserialize_with = "shape")]
    pub shape: Vec<usize>,
    pub data_offsets: [usize; 2],
}

#[derive(Deserialize)]
pub struct Index {
    /// The name of each tensor's shard.
    pub weight_map: ByTensor<String>,
}

/// An object whose keys are the names of tensors.
pub struct ByTensor<T>(pub IndexMap<String, T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ByTensor<T> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self(IndexMap::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ByTensor<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(name) = object.next_key::<String>()? {
            let refuse =
                |cause: &dyn fmt::Display| Error::custom(format!("tensor {}: {cause}", name.escape_debug()));
            if name == METADATA {
                object.next_value::<IgnoredAny>()?;
            } else if self.0.len() == MAX_TENSORS {
                return Err(Error::custom(format!("there are more than {MAX_TENSORS} tensors")));
            } else if self.0.contains_key(&name) {
                return Err(refuse(&"it is listed twice"));
            } else {
                let value = object.next_value().map_err(|cause| refuse(&cause))?;
                self.0.insert(name, value);
            }
        }
        Ok(self)
    }
}

fn shape<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<usize>, D::Error> {
    struct Dimensions;

    impl<'de> Visitor<'de> for Dimensions {
        type Value = Vec<usize>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of dimensions")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<usize>, A::Error> {
            let mut shape = Vec::new();
            while let Some(dimension) = list.next_element()? {
                if shape.len() == MAX_RANK {
                    return Err(Error::custom(format!("it has more than {MAX_RANK} dimensions")));
                }
                shape.push(dimension);
            }
            Ok(shape)
        }
    }

    json.deserialize_seq(Dimensions)
}
