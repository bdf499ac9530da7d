//! The text and JSON files of a folder, read with errors that name the file and the key.

use std::io;
use std::path::Path;

use kvern_store::file_names::CONFIG;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Fault, invalid};

/// The text of a file, or `None` if it is absent. A link that leads nowhere is an error.
pub(super) fn read_text(folder: &Path, name: &str) -> Result<Option<String>, Fault> {
    let path = folder.join(name);
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        _ if name == CONFIG => Ok(Some(without_infinities(&kvern_files::read_text(path)?))),
        _ => Ok(Some(kvern_files::read_text(path)?)),
    }
}

/// Python writes an infinite number as a bare word, which JSON lacks. This gives the largest finite one in its place.
fn without_infinities(text: &str) -> String {
    let mut is_in_string = false;
    let pieces = text.split_inclusive('"').map(|piece| {
        let changed = if is_in_string { piece.into() } else { piece.replace("Infinity", "1.79e308") };
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_in_string ^= backslashes.is_multiple_of(2);
        changed
    });
    pieces.collect()
}

/// A JSON object, in which `null` means absent.
pub(crate) struct Json {
    /// Where the object is, for messages.
    place: String,
    fields: Map<String, Value>,
}

impl Json {
    pub fn read(folder: &Path, name: &str) -> Result<Option<Self>, Fault> {
        let Some(text) = read_text(folder, name)? else { return Ok(None) };
        match serde_json::from_str(&text) {
            Ok(fields) => Ok(Some(Self { place: name.into(), fields })),
            Err(error) => invalid!("{name} is not a valid JSON object: {error}"),
        }
    }

    /// A configuration that no file holds.
    pub fn of(object: Value) -> Self {
        Self { place: CONFIG.into(), fields: object.as_object().cloned().unwrap_or_default() }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.fields.iter()
    }

    pub fn replace(&mut self, key: &str, value: impl Into<Value>) {
        self.fields.insert(key.into(), value.into());
    }

    /// Gives a value to a key that the file leaves out altogether.
    pub fn assume(&mut self, key: &str, value: impl Into<Value>) {
        self.fields.entry(key).or_insert(value.into());
    }

    /// As [`assume`](Self::assume), for each key of a JSON object in this crate's source.
    pub fn assume_all(&mut self, defaults: &'static str) {
        let defaults: Map<_, _> = serde_json::from_str(defaults).expect("a class's defaults are an object");
        defaults.into_iter().for_each(|(key, value)| self.assume(&key, value));
    }

    /// What stands in for a nested object that is absent.
    pub fn empty(&self) -> Self {
        Self { place: self.place.clone(), fields: Map::new() }
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Fault> {
        let value = self.fields.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value)
            .map_err(|error| Fault::Invalid(format!("{}: {key}: {error}", self.place)))
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T, Fault> {
        self.get(key)?.map_or_else(|| invalid!("{}: the key {key} is missing", self.place), Ok)
    }

    /// A required count from 1 to `max`.
    pub fn count(&self, key: &str, max: usize) -> Result<u32, Fault> {
        match self.require(key)? {
            count if (1..=max).contains(&(count as usize)) => Ok(count),
            count => invalid!("{}: {key} is {count}, but must be from 1 to {max}", self.place),
        }
    }

    /// A nested object, unless it is absent or empty.
    pub fn object(&self, key: &str) -> Result<Option<Self>, Fault> {
        let fields = self.get::<Map<_, _>>(key)?.filter(|fields| !fields.is_empty());
        Ok(fields.map(|fields| Self { place: format!("{}: {key}", self.place), fields }))
    }
}
