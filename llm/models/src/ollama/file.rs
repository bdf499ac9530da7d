//! The edits that a variant needs. Keys are named without their architecture's prefix.

use kvern_files::{FromValue, KeyError, Metadata, Value};

use crate::weights::Weights;

const ARCHITECTURE: &str = "general.architecture";
pub(super) const PRE: &str = "tokenizer.ggml.pre";

pub(super) struct File<'a> {
    pub metadata: &'a mut Metadata,
    pub weights: &'a mut Weights,
    pub architecture: String,
}

impl<'a> File<'a> {
    /// `None` if it names no architecture.
    pub fn new(metadata: &'a mut Metadata, weights: &'a mut Weights) -> Option<Self> {
        let architecture = metadata.require::<&str>(ARCHITECTURE).ok()?.to_owned();
        Some(Self { metadata, weights, architecture })
    }

    pub fn name(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    pub fn has(&self, key: &str) -> bool {
        self.metadata.value(&self.name(key)).is_some()
    }

    pub fn get<'b, T: FromValue<'b>>(&'b self, key: &str) -> Result<Option<T>, KeyError> {
        self.metadata.get(&self.name(key))
    }

    pub fn require(&self, key: &str) -> Result<u32, KeyError> {
        self.metadata.require(&self.name(key))
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(self.name(key), value);
    }

    /// Sets a key that is absent.
    pub fn assume(&mut self, key: &str, value: impl Into<Value>) {
        if !self.has(key) {
            self.set(key, value);
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.metadata.remove(&self.name(key))
    }

    /// A key that has both names keeps the value of the new one.
    pub fn rename_key(&mut self, from: &str, to: &str) {
        self.remove(from).into_iter().for_each(|value| self.assume(to, value));
    }

    /// Sets a key to the length of a tensor's axis, if there is such a tensor.
    pub fn measure(&mut self, key: &str, tensor: &str, axis: usize) {
        let len = self.weights.tensors.get(tensor).and_then(|tensor| tensor.entry.shape.get(axis).copied());
        len.and_then(|len| u32::try_from(len).ok()).into_iter().for_each(|len| self.set(key, len));
    }

    /// Gives it another architecture, and its keys that prefix.
    pub fn rename_architecture(&mut self, architecture: &str) {
        let prefix = self.name("");
        let keys = self.metadata.iter().filter_map(|(key, _)| key.strip_prefix(&prefix)).map(String::from);
        for key in Vec::from_iter(keys) {
            if let Some(value) = self.remove(&key) {
                self.metadata.insert(format!("{architecture}.{key}"), value);
            }
        }
        self.metadata.insert(ARCHITECTURE, architecture);
        self.architecture = architecture.into();
    }

    /// Names the pre-tokenizer, if the file does not.
    pub fn assume_pre_tokenizer(&mut self, name: &str) {
        if matches!(self.metadata.get(PRE), Ok(None | Some("" | "default"))) {
            self.metadata.insert(PRE, name);
        }
    }

    pub fn has_tensor(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        self.weights.tensors.keys().any(|name| is_meant(name))
    }

    /// Replaces the end of each tensor's name that ends so, which must be whole parts between dots.
    pub fn rename_tensors(&mut self, from: &str, to: &str) {
        for (name, tensor) in std::mem::take(&mut self.weights.tensors) {
            let start = name.strip_suffix(from).filter(|start| start.is_empty() || start.ends_with('.'));
            self.weights.insert(&start.map_or(name.clone(), |start| format!("{start}{to}")), tensor);
        }
    }

    /// The same for the weight and the bias of a module.
    pub fn rename_modules(&mut self, from: &str, to: &str) {
        for parameter in ["weight", "bias"] {
            self.rename_tensors(&format!("{from}.{parameter}"), &format!("{to}.{parameter}"));
        }
    }

    pub fn drop_tensors(&mut self, prefix: &str) {
        self.weights.tensors.retain(|name, _| !name.starts_with(prefix));
    }
}
