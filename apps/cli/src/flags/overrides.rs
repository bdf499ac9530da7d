//! The flag that replaces a model's keys.

use std::path::Path;

use clap::Args;
use kvern_models::{KeyOverride, Model, ModelFiles};

use crate::outcome::Result;

#[derive(Args, Default)]
pub struct OverrideFlag {
    /// Replace keys, as KEY=TYPE:VALUE with int, float, bool or str
    #[arg(long, value_name = "KEYS", value_parser = overrides)]
    override_kv: Vec<Overrides>,
}

#[derive(Clone)]
struct Overrides(Vec<KeyOverride>);

impl OverrideFlag {
    /// Whether it leaves the model as it is.
    pub fn is_empty(&self) -> bool {
        self.override_kv.is_empty()
    }

    pub fn files(&self, path: &Path) -> Result<ModelFiles> {
        let mut files = ModelFiles::open(path)?;
        self.override_kv.iter().flat_map(|list| &list.0).for_each(|given| files.override_key(given));
        Ok(files)
    }

    pub fn model(&self, path: &Path) -> Result<Model> {
        Ok(Model::new(self.files(path)?)?)
    }

    /// The model to write another file from.
    pub fn unrounded_model(&self, path: &Path) -> Result<Model> {
        Ok(Model::new(self.files(path)?.unrounded())?)
    }
}

/// A row of CSV: an item that holds a comma is in double quotes, within which a quote is doubled.
fn overrides(row: &str) -> std::result::Result<Overrides, String> {
    let (mut overrides, mut item) = (Vec::new(), String::new());
    for piece in row.split(',') {
        item += piece;
        if item.starts_with('"') && !item.matches('"').count().is_multiple_of(2) {
            item.push(',');
            continue;
        }
        let quoted = item.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        overrides.push(quoted.map_or(item.parse(), |inside| inside.replace("\"\"", "\"").parse())?);
        item.clear();
    }
    if item.is_empty() { Ok(Overrides(overrides)) } else { Err("a quote is never closed".into()) }
}
