//! The flags that give a model LoRA adapters.

use std::path::{Path, PathBuf};

use clap::Args;
use kvern_models::{Adapter, Model};
use kvern_store::Hub;

use super::download_bars;
use super::values::{finite, split_paths};
use crate::outcome::Result;

#[derive(Args, Default)]
pub struct AdapterFlags {
    /// A LoRA adapter: a GGUF file, PEFT folder or hub name
    #[arg(long, value_name = "NAME")]
    lora: Vec<PathBuf>,
    /// The same, with how much of it applies
    #[arg(long, value_name = "NAME:SCALE", value_parser = scaled, value_delimiter = ',', hide = true)]
    lora_scaled: Vec<(PathBuf, f32)>,
    /// Apply none of them unless a request asks
    #[arg(long, hide = true)]
    lora_init_without_apply: bool,
}

impl AdapterFlags {
    /// Each with what it is called and its scale, after any that `came_with` the model.
    pub fn open(
        &self,
        model: &Model,
        hub: &Hub,
        came_with: Option<&Path>,
    ) -> Result<Vec<(Adapter, String, f32)>> {
        let given = came_with.map(PathBuf::from).into_iter().chain(self.unscaled()).map(|name| (name, 1.0));
        let open = |(name, scale): (PathBuf, f32)| {
            let adapter = Adapter::open(&hub.locate_adapter(&name, &mut download_bars())?, model)?;
            // Clients see the name, and have no business with the folders above it.
            let shown = name.file_name().filter(|_| name.exists()).unwrap_or(name.as_os_str());
            Ok((
                adapter,
                shown.to_string_lossy().into(),
                if self.lora_init_without_apply { 0.0 } else { scale },
            ))
        };
        given.chain(self.lora_scaled.iter().cloned()).map(open).collect()
    }

    /// The paths that they name.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.unscaled().chain(self.lora_scaled.iter().map(|(path, _)| path.clone())).collect()
    }

    fn unscaled(&self) -> impl Iterator<Item = PathBuf> {
        self.lora.iter().flat_map(|list| split_paths(list))
    }
}

fn scaled(text: &str) -> std::result::Result<(PathBuf, f32), String> {
    let parsed = text.rsplit_once(':').and_then(|(name, scale)| Some((name.into(), finite(scale).ok()?)));
    parsed.ok_or_else(|| "expected an adapter and its scale, as in style.gguf:0.5".into())
}
